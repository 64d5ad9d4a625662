//! The stack that the fault handler runs on, and how the handler finds its thread from it.
//!
//! The handler runs on any thread of the process, where a thread-local may be missing or may
//! allocate. So it goes by what the kernel tells it: the address and size of the signal stack.
//!
//! ```text
//! low  ... usable stack | anchor | guard page | signal stack, registered TAG bytes short  high
//! ```
//!
//! The odd size says that there is an anchor. The anchor lies in a page that is in use anyway, so
//! the signal stack costs no memory until a signal comes.

use std::ops::Range;
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::__NR_sigaltstack;

use super::Watch;
use crate::raw::{Errno, Error, Guard, Stack, StackLayout, StackSizes, page_size, syscall};

/// What handlers may use, beyond the kernel's signal frame.
const BUDGET: usize = 64 << 10;
const TAG: usize = 88;

/// The size of the kernel's signal frame, once known. Its address is unique to this copy of the
/// crate, and so marks our anchors.
static FRAME: AtomicUsize = AtomicUsize::new(0);

#[repr(C, align(16))]
struct Anchor {
    owner: *const AtomicUsize,
    watch: *const Watch,
}

/// The signal stack of a mapping that was laid out with [`SignalStack::size`].
#[derive(Clone, Copy)]
pub(crate) struct SignalStack {
    start: usize,
}

impl SignalStack {
    /// The most that the kernel needs to deliver a signal on this processor.
    pub(super) fn frame_size() -> usize {
        const AT_MINSIGSTKSZ: libc::c_ulong = 51;
        if FRAME.load(Relaxed) == 0 {
            // SAFETY: getauxval has no preconditions.
            let size = unsafe { libc::getauxval(AT_MINSIGSTKSZ) } as usize;
            // Kernels that do not say know no processor that needs more.
            FRAME.store(if size == 0 { libc::SIGSTKSZ } else { size }, Relaxed);
        }
        FRAME.load(Relaxed)
    }

    /// The size to ask for.
    pub(crate) fn size() -> usize {
        (Self::frame_size() + BUDGET + TAG).next_multiple_of(page_size())
    }

    /// Maps a signal stack for a thread whose own stack is not ours. Its one usable page holds the
    /// anchor.
    pub(crate) fn map() -> Result<Stack, Error> {
        let sizes = StackSizes::new(0).yellow_zone(0).red_zone(0).signal_stack(Self::size());
        Stack::map(sizes, Guard::Region)
    }

    pub(crate) fn of(mapping: &StackLayout) -> Self {
        debug_assert_eq!(mapping.signal_stack().len(), Self::size());
        Self { start: mapping.signal_stack().start }
    }

    /// The part of a usable stack that the anchor leaves for frames.
    pub(crate) fn frames(stack: &StackLayout) -> Range<usize> {
        stack.usable().start..stack.usable().end - size_of::<Anchor>()
    }

    /// Makes this the calling thread's signal stack, leading to `watch`.
    ///
    /// # Safety
    ///
    /// The mapping is this thread's, and both last until [`uninstall`](Self::uninstall) or its exit.
    pub(super) unsafe fn install(self, watch: &Watch) -> Result<(), Errno> {
        let ss_sp = self.start as *mut libc::c_void;
        // SAFETY: passed on to the caller.
        unsafe {
            self.anchor().write_volatile(Anchor { owner: &FRAME, watch });
            register(&libc::stack_t { ss_sp, ss_flags: 0, ss_size: Self::size() - TAG })
        }
    }

    /// Puts `previous` back. False if the mapping may still be in use as a signal stack.
    ///
    /// # Safety
    ///
    /// This was installed on the calling thread, in place of `previous`.
    pub(crate) unsafe fn uninstall(self, previous: &libc::stack_t) -> bool {
        let current = Self::registered();
        // SAFETY: the mapping is still there. Whoever frees a signal stack first replaces or
        // disables the current one; so if that is still ours, `previous` is still good.
        unsafe {
            self.anchor().write_volatile(Anchor { owner: ptr::null(), watch: ptr::null() });
            if current.ss_sp as usize == self.start {
                register(previous).is_ok()
            } else {
                current.ss_flags & libc::SS_DISABLE != 0
            }
        }
    }

    /// The calling thread's signal stack, whoever made it.
    pub(crate) fn registered() -> libc::stack_t {
        let mut stack = libc::stack_t { ss_sp: ptr::null_mut(), ss_flags: 0, ss_size: 0 };
        // SAFETY: the kernel stores one `stack_t`.
        let _ = unsafe { syscall(__NR_sigaltstack, [0, &raw mut stack as usize]) };
        stack
    }

    /// The watch that a signal context's `stack` leads to, if it is one of ours.
    ///
    /// # Safety
    ///
    /// `stack` is the calling thread's signal stack.
    pub(crate) unsafe fn watch(stack: &libc::stack_t) -> Option<&Watch> {
        if FRAME.load(Relaxed) == 0 || stack.ss_size != Self::size() - TAG {
            return None;
        }
        // SAFETY: only this crate registers that size, and it puts an anchor there first.
        unsafe {
            let anchor = Self { start: stack.ss_sp as usize }.anchor().read_volatile();
            ptr::eq(anchor.owner, &FRAME).then(|| &*anchor.watch)
        }
    }

    fn anchor(self) -> *mut Anchor {
        (self.start - page_size() - size_of::<Anchor>()) as *mut Anchor
    }
}

/// # Safety
///
/// `stack` is memory that the kernel may fill with signal frames.
unsafe fn register(stack: &libc::stack_t) -> Result<(), Errno> {
    // SAFETY: passed on to the caller.
    unsafe { syscall(__NR_sigaltstack, [ptr::from_ref(stack) as usize, 0]) }.map(drop)
}
