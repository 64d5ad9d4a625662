//! What a thread and its fault handler share: the zones, and the word that `checkpoint` polls.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8};

use crate::host::handler_word;
use crate::raw::{Errno, Guard, StackLayout, arch, valgrind};

thread_local! {
    // No destructor: it must outlast the others, which can overflow too.
    static WATCH: Watch = const {
        Watch {
            poll: Poll(AtomicU8::new(0)),
            reported: AtomicBool::new(false),
            protected: AtomicBool::new(false),
            stack: Cell::new(None),
            name: Cell::new(None),
            critical_sections: Cell::new(0),
            catches: Cell::new(0),
            delivery: Cell::new(Delivery::Usual),
        }
    };
}

/// The reasons for a thread to leave `checkpoint`'s fast path.
pub(crate) struct Poll(AtomicU8);

/// The yellow zone is open.
const ZONE_OPEN: u8 = 1 << 0;
/// Another thread wants this one to look at its safepoint word.
const SAFEPOINT: u8 = 1 << 1;

impl Poll {
    #[inline(always)]
    pub(crate) fn is_raised(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    /// The one thing that another thread may do to a watch.
    pub(crate) fn request_safepoint(&self) {
        self.0.fetch_or(SAFEPOINT, Release);
    }

    pub(crate) fn take_safepoint_request(&self) -> bool {
        self.0.fetch_and(!SAFEPOINT, Acquire) & SAFEPOINT != 0
    }
}

/// One thread's watch on its stack.
///
/// ```text
///            fault               poll                 poll, back above the zone
///   closed --------> open -------------> reported -----------------------------> closed
/// ```
pub(crate) struct Watch {
    pub(crate) poll: Poll,
    /// Whether the thread has been told since the zone was opened.
    reported: AtomicBool,
    /// Whether the zone was last closed by `mprotect`, whatever the stack's guard.
    protected: AtomicBool,
    /// This and `name` change only while the handler cannot find the watch.
    stack: Cell<Option<StackLayout>>,
    name: Cell<Option<*const str>>,
    pub(super) critical_sections: Cell<usize>,
    pub(super) catches: Cell<usize>,
    pub(super) delivery: Cell<Delivery>,
}

/// Where the thread stands, as far as unwinding for an overflow goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Delivery {
    /// It unwinds, unless it is unwinding already.
    Usual,
    /// It has nowhere to unwind to, as in a destructor at its end.
    Held,
    /// It is unwinding, but has since entered a `catch`, which would stop a second unwind.
    Nested,
}

impl Watch {
    /// Calls `f` with the calling thread's watch.
    #[inline(always)]
    pub(crate) fn with<T>(f: impl FnOnce(&Self) -> T) -> T {
        WATCH.with(f)
    }

    /// The calling thread's watch, if it has begun. Safe in a signal handler.
    ///
    /// # Safety
    ///
    /// The libc knows the calling thread, and the result is not kept past the handler.
    pub(crate) unsafe fn find<'a>() -> Option<&'a Self> {
        // SAFETY: `show_to_handler` stored the address of this thread's own.
        unsafe { handler_word::get().cast::<Self>().as_ref() }
    }

    /// Begins to watch the calling thread's `stack`.
    ///
    /// # Safety
    ///
    /// The thread runs on `stack`, whose zones are closed. The stack stays until [`end`](Self::end) or the
    /// thread's exit; the name, until [`forget_name`](Self::forget_name).
    pub(crate) unsafe fn begin(stack: StackLayout, name: Option<&str>) {
        Self::with(|watch| {
            watch.stack.set(Some(stack));
            watch.name.set(name.map(|name| &raw const *name));
            // valgrind resumes a fault with stale registers. So there the zone stays open, and each
            // poll looks at the stack pointer.
            if valgrind::is_running() && watch.open_zone(&stack).is_ok() {
                watch.reported.store(true, SeqCst);
            }
        });
    }

    /// Lets the handler [`find`](Self::find) the watch, which has begun. It may allocate.
    pub(crate) fn show_to_handler(&self) -> Result<(), Errno> {
        // SAFETY: the watch lasts as long as the thread.
        unsafe { handler_word::set(ptr::from_ref(self).cast()) }
    }

    /// Ends the watch. The zones are left as they are.
    pub(crate) fn end(&self) {
        // SAFETY: the handler passes a null by.
        let _ = unsafe { handler_word::set(ptr::null()) };
        self.stack.set(None);
        self.name.set(None);
        self.poll.0.fetch_and(!ZONE_OPEN, SeqCst);
    }

    /// The watched stack.
    #[inline]
    pub(crate) fn stack(&self) -> Option<StackLayout> {
        self.stack.get()
    }

    /// The part of the watched stack that can be touched now.
    pub(crate) fn open_stack(&self) -> Option<Range<usize>> {
        let stack = self.stack()?;
        let lowest = if self.zone_is_open() { stack.yellow_zone() } else { stack.usable() };
        Some(lowest.start..stack.usable().end)
    }

    pub(super) fn name(&self) -> &str {
        // SAFETY: the caller of `begin` keeps the name for as long as it is set.
        self.name.get().map_or("<unnamed>", |name| unsafe { &*name })
    }

    /// Drops the name, which an ending thread cannot keep alive.
    pub(crate) fn forget_name(&self) {
        self.name.set(None);
    }

    /// From here on, an overflow unwinds only to a `catch` that has yet to begin. The sections of frames
    /// that were abandoned count no more.
    pub(crate) fn stop_delivery(&self) {
        self.critical_sections.set(0);
        self.delivery.set(Delivery::Held);
    }

    #[inline(always)]
    pub(crate) fn zone_is_open(&self) -> bool {
        self.poll.0.load(Relaxed) & ZONE_OPEN != 0
    }

    /// Handler: lets the thread into its yellow zone, and marks it.
    pub(super) fn open_zone(&self, stack: &StackLayout) -> Result<(), Errno> {
        let guard = if self.protected.load(SeqCst) { Guard::Mprotect } else { stack.guard() };
        // SAFETY: the zone is this thread's, and the red one stays closed.
        unsafe { guard.open(stack.yellow_zone()) }?;
        self.reported.store(false, SeqCst);
        self.poll.0.fetch_or(ZONE_OPEN, SeqCst);
        Ok(())
    }

    /// With the zone open: whether to tell the thread now. It is told once in any case, and again
    /// at each poll from inside the zone, where nothing else stands between it and the red one.
    pub(super) fn should_report(&self) -> bool {
        let Some(stack) = self.stack() else { return false };
        let is_news = !self.reported.swap(true, SeqCst);
        self.close_zone();
        is_news || stack.yellow_zone().contains(&arch::stack_pointer())
    }

    /// Closes the yellow zone if the thread is clear of it.
    ///
    /// Always by `mprotect`. A guard region would erase the zone, and frames may live there if the
    /// thread is now on a coroutine whose stack lies inside its own.
    pub(super) fn close_zone(&self) {
        /// Room for the calls below.
        const MARGIN: usize = 4096;
        let Some(stack) = self.stack().filter(|_| self.zone_is_open() && !valgrind::is_running())
        else {
            return;
        };
        if (stack.usable().start + MARGIN..stack.usable().end).contains(&arch::stack_pointer()) {
            // Unmarked first, so that the mark of a fault right after the call is not lost.
            self.protected.store(true, SeqCst);
            self.poll.0.fetch_and(!ZONE_OPEN, SeqCst);
            // SAFETY: the zone is this thread's, and keeps its contents.
            if unsafe { Guard::Mprotect.close(stack.yellow_zone()) }.is_err() {
                self.poll.0.fetch_or(ZONE_OPEN, SeqCst);
            }
        }
    }

    /// Whether the thread has ever been let into its yellow zone.
    pub(crate) fn zone_has_been_open(&self) -> bool {
        self.protected.load(Relaxed) || self.zone_is_open()
    }

    /// Leaves the yellow zone as the thread found it, for the stack's next user.
    ///
    /// # Safety
    ///
    /// The thread is back in its entry function, and on its way out.
    pub(crate) unsafe fn restore_zone(&self) -> Result<(), Errno> {
        let Some(stack) = self.stack() else { return Ok(()) };
        let is_foreign = stack.guard() != Guard::Mprotect && self.protected.load(Relaxed);
        // SAFETY: nothing lives in the zone any more.
        unsafe {
            if is_foreign {
                Guard::Mprotect.open(stack.yellow_zone())?;
            }
            if is_foreign || self.zone_is_open() {
                stack.guard().close(stack.yellow_zone())?;
            }
        }
        Ok(())
    }
}
