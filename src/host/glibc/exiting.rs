//! The end of the control block, and the flag there that keeps `pthread_kill` from reaching a thread
//! that took over an ended thread's tid.
//!
//! `pthread_kill` holds a lock in the control block while it sends, and sends nothing once the flag
//! before that lock is set. glibc tells debuggers of neither, so we find them by that behaviour.
//!
//! ```text
//! resolver | signal mask | … | exiting | exit_lock | two buffers | getrandom's, or rseq area | padding
//! ```
//!
//! glibc does tell the size of the whole. One that leaves more room than this has a field that we do not
//! know, and would not fill in.
//!
//! glibc reads the flag in `nptl/pthread_kill.c`.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::atomic::AtomicU32;

use super::control_block::{ControlBlock, Field};
use super::layout::Layout;
use super::library::{Library, Symbols};
use super::lock::Lock;
use super::versions::Version;
use crate::host::refusal::{LibcRefusal, check};

/// The size and the alignment of an rseq area that lies inside the control block.
pub(super) const INNER_RSEQ_AREA: usize = 32;

/// Zeroes, with room for any control block that we accept. Its tid of 0 is no thread's.
#[repr(align(64))]
struct Dummy([u8; 2560]);

/// `exiting` and `exit_lock`.
pub(super) struct Exiting {
    flag: Field<bool>,
    lock: Field<u32>,
}

impl Exiting {
    pub(super) fn find(
        library: &Library,
        version: Version,
        layout: &Layout,
    ) -> Result<Self, LibcRefusal> {
        // SAFETY: that is its type.
        let kill: unsafe extern "C" fn(*mut Dummy, c_int) -> c_int =
            unsafe { library.get(c"pthread_kill") }?;
        let stops_kill = |flag: usize| {
            let mut dummy = Dummy([0; size_of::<Dummy>()]);
            dummy.0[flag] = 1;
            // SAFETY: the dummy is no smaller than a control block, and signal 0 is never sent.
            unsafe { kill(&mut dummy, 0) == 0 }
        };
        Self::choose(version, layout.fields.resolver.end(), layout.control_block_size(), stops_kill)
    }

    /// The places count from the resolver's end, and depend on the size of the signal mask that
    /// follows it. A wrong guess costs a `tgkill`, which a sandbox may refuse, so the likeliest is
    /// first. No place is where any version has the lock, which a wrong guess would jam.
    fn choose(
        version: Version,
        resolver_end: usize,
        size: usize,
        stops_kill: impl Fn(usize) -> bool,
    ) -> Result<Self, LibcRefusal> {
        let places: &[usize] = match version {
            Version(..36) => &[129, 131, 9],
            Version(36) => &[9, 17, 129],
            Version(_) => &[17, 9],
        };
        let candidates = places.iter().map(|place| Self::at(resolver_end + place));
        let mut candidates = candidates.filter(|it| it.accounts_for(size)).peekable();
        check(candidates.peek().is_some(), "size of the control block")?;
        let missing =
            || LibcRefusal("this glibc's flag for an exiting thread was not found".to_owned());
        candidates.find(|it| stops_kill(it.flag.0)).ok_or_else(missing)
    }

    fn at(flag: usize) -> Self {
        Self { flag: Field::at(flag), lock: Field::at((flag + 1).next_multiple_of(4)) }
    }

    /// Whether the fields that we know, and padding, can add up to `size`.
    fn accounts_for(&self, size: usize) -> bool {
        const ALIGNMENT: usize = if cfg!(target_arch = "x86_64") { 64 } else { 16 };
        let with_getrandom = self.end_of_buffers() + size_of::<usize>();
        let with_rseq = with_getrandom.next_multiple_of(INNER_RSEQ_AREA) + INNER_RSEQ_AREA;
        let largest = with_rseq.next_multiple_of(ALIGNMENT).min(size_of::<Dummy>());
        size.is_multiple_of(ALIGNMENT) && (self.end_of_buffers()..=largest).contains(&size)
    }

    /// The offset in the control block just past the lock.
    pub(super) fn end(&self) -> usize {
        self.lock.end()
    }

    /// The offset past the buffers of `strsignal` and `strerror`, the last fields that every version has.
    pub(super) fn end_of_buffers(&self) -> usize {
        self.end() + size_of::<[usize; 2]>()
    }

    /// Waits out a `pthread_kill` in progress, and stops later ones.
    ///
    /// # Safety
    ///
    /// `own` is the calling thread's, which blocks signals: a handler might want the lock.
    pub(super) unsafe fn set(&self, own: ControlBlock, symbols: &Symbols) {
        // SAFETY: `find` saw that both are inside the control block, and the lock guards the flag.
        unsafe {
            let lock = Lock::new(AtomicU32::from_ptr(own.address(self.lock)), symbols);
            let _guard = lock.lock();
            own.set(self.flag, true);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Exiting, Version};

    const X86_64: bool = cfg!(target_arch = "x86_64");
    const RESOLVER_END: usize = if X86_64 { 2288 } else { 1776 };

    /// Each release's flag, and its size on x86_64 and on aarch64.
    const RELEASES: [(u32, usize, usize, usize); 7] = [
        (34, 131, 2496, 1936),
        (34, 129, 2496, 1984),
        (35, 131, 2496, 1984),
        (36, 9, 2368, 1856),
        (37, 17, 2368, 1856),
        (41, 17, 2368, 1824),
        (44, 17, 2368, 1824),
    ];

    #[test]
    fn only_a_known_size_with_a_flag_is_accepted() {
        for (minor, place, on_x86_64, on_aarch64) in RELEASES {
            let (flag, size) = (RESOLVER_END + place, if X86_64 { on_x86_64 } else { on_aarch64 });
            let choose = |size, flag| {
                let chosen = Exiting::choose(Version(minor), RESOLVER_END, size, |it| it == flag);
                chosen.map(|it| it.flag.0).map_err(|refusal| refusal.0)
            };
            assert_eq!(choose(size, flag), Ok(flag), "2.{minor}");
            for other in [size - 64, size + 8, size + 64] {
                assert!(choose(other, flag).is_err(), "2.{minor}, {other} bytes");
            }
            assert!(choose(size, 0).unwrap_err().contains("flag for an exiting thread"));
        }
    }
}
