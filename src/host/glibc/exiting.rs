//! The flag that keeps `pthread_kill` from reaching a thread that took over an ended thread's tid.
//!
//! `pthread_kill` holds a lock in the control block while it sends, and sends nothing once the flag
//! before that lock is set. glibc tells debuggers of neither, so we find them by that behaviour.

use std::ffi::c_int;
use std::sync::atomic::AtomicU32;

use super::control_block::{ControlBlock, Field};
use super::layout::Layout;
use super::library::{Library, Symbols};
use super::lock::Lock;
use super::versions::Version;
use crate::host::refusal::{Refusal, check};

/// `exiting` and `exit_lock`.
pub(super) struct Exiting {
    /// `None` in early builds of 2.34, where glibc's own threads have the race too.
    flag: Option<Field<bool>>,
    lock: Field<u32>,
}

impl Exiting {
    pub(super) fn find(
        library: &Library,
        version: Version,
        layout: &Layout,
    ) -> Result<Self, Refusal> {
        // The candidates count from the resolver's end, and depend on the size of the signal mask that
        // follows it. A wrong guess costs a `tgkill`, which a sandbox may refuse, so the likeliest is
        // first. No candidate is where any version has the lock, which a wrong guess would jam.
        let places: &[usize] = match version {
            Version(..36) => &[129, 131, 9],
            Version(36) => &[9, 17, 129],
            Version(_) => &[17, 9],
        };
        let (base, size) = (layout.fields.resolver.end(), layout.control_block_size());
        // SAFETY: that is its type.
        let kill: unsafe extern "C" fn(*mut u64, c_int) -> c_int =
            unsafe { library.get(c"pthread_kill") }?;
        let stops_kill = |&flag: &usize| {
            let mut control_block = vec![0u64; size.div_ceil(8)];
            // SAFETY: the flag is inside this dummy control block, whose tid of 0 is no thread's.
            flag + 8 <= size
                && unsafe {
                    control_block.as_mut_ptr().cast::<u8>().add(flag).write(1);
                    kill(control_block.as_mut_ptr(), 0) == 0
                }
        };
        let flag = places.iter().map(|place| base + place).find(stops_kill);
        check(flag.is_some() || version == Version(34), "flag for an exiting thread")?;
        let lock = Field::at((flag.unwrap_or(base + places[0]) + 1).next_multiple_of(4));
        Ok(Self { flag: flag.map(Field::at), lock })
    }

    /// The offset in the control block just past the lock.
    pub(super) fn end(&self) -> usize {
        self.lock.end()
    }

    /// Waits out a `pthread_kill` in progress, and stops later ones.
    ///
    /// # Safety
    ///
    /// `own` is the calling thread's, which blocks signals: a handler might want the lock.
    pub(super) unsafe fn set(&self, own: ControlBlock, symbols: &Symbols) {
        if let Some(flag) = self.flag {
            // SAFETY: `find` saw that both are inside the control block, and the lock guards the flag.
            unsafe {
                let lock = Lock::new(AtomicU32::from_ptr(own.address(self.lock)), symbols);
                let _guard = lock.lock();
                own.set(flag, true);
            }
        }
    }
}
