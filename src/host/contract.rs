//! What a thread needs from a libc, in the order of its life.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::NonNull;
use std::time::Duration;

use super::refusal::LibcRefusal;
use super::signals::HeldSignals;
use crate::raw::arch::Unwinding;
use crate::raw::{CloneFlags, Entry, Errno, SignalSet, StackLayout};

/// How many bytes each thread area keeps for the `native` layer's record of the thread.
pub(crate) const RECORD_SIZE: usize = 448;

/// A thread area: the memory that holds one thread's control block and its thread-local storage.
#[derive(Clone, Copy)]
pub(crate) struct Area {
    pub(super) thread_pointer: usize,
}

/// Who mapped a thread's stack, and how.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StackOrigin {
    /// We did, with zones and a signal stack.
    Ours,
    /// We did, just as `pthread_create` does. So the libc's own join may free it.
    #[cfg_attr(not(stand_in), allow(dead_code))]
    LikeLibcs,
    /// The caller did.
    Supplied,
}

/// An ended thread's table of its thread-locals, which glibc calls the DTV, with those that it allocated.
/// It stays with a cached stack, so that the next thread there needs no malloc.
#[cfg_attr(target_env = "musl", allow(dead_code))]
pub(crate) struct Dtv {
    pub(super) entries: NonNull<c_void>,
    /// Whether the thread used the thread-locals of a library that came by `dlopen`.
    pub(crate) holds_thread_locals: bool,
    /// The loader's `_dl_deallocate_tls`. Its `free` is not ours in a plugin that has its own.
    pub(super) deallocate: unsafe extern "C" fn(*const c_void, bool),
}

impl Drop for Dtv {
    fn drop(&mut self) {
        // It reads only the word that leads to the table, which is a thread area's first or second.
        let area = [self.entries; 2];
        // SAFETY: no real area leads to the table, and `false` leaves this one alone.
        unsafe { (self.deallocate)(area.as_ptr().cast(), false) }
    }
}

/// A libc whose threads we know how to build.
///
/// # Safety
///
/// Every `unsafe` method needs a `area` from [`place`](Self::place) whose memory is still mapped,
/// and is called in the order below: by the creator, then the child, then whoever frees the stack.
pub(crate) trait Libc: Sized + Sync + 'static {
    /// An area that is built. Unless it got a thread, dropping it undoes the build.
    type Listed;

    /// What to block while a thread is half built or half gone.
    const HELD_SIGNALS: SignalSet;

    /// The process's libc. The first call checks its layout, and tells it that there are threads.
    fn get() -> Result<&'static Self, LibcRefusal>;

    /// Why the libc's own `pthread_create` makes our threads, if it does.
    fn fallback_reason(&self) -> Option<&str> {
        None
    }

    /// `mask` as the libc would set it: its own signals stay open.
    fn permitted_mask(mask: SignalSet) -> SignalSet;

    /// The bytes that one area needs.
    fn area_size(&self) -> usize;

    /// The area in `memory`, which has room for one.
    fn place(&self, memory: Range<usize>) -> Area;

    /// Where the area has [`RECORD_SIZE`] bytes, aligned to 8. They share a page with what every thread touches anyway.
    fn record_place(&self, area: Area) -> *mut u8;

    /// The `pthread_t` of the area's thread.
    ///
    /// # Safety
    ///
    /// The area was given a thread.
    unsafe fn pthread(&self, area: Area) -> usize;

    /// Creator: fills the area in for a new thread on `stack`, and tells the libc of it.
    ///
    /// # Safety
    ///
    /// No thread uses the area, whatever it holds. It may allocate, so signals are not yet blocked.
    unsafe fn build(
        &'static self,
        area: Area,
        stack: &StackLayout,
        origin: StackOrigin,
        table: Option<Dtv>,
    ) -> Result<Self::Listed, Errno>;

    /// Creator: gives the area its thread, with one `clone`. Returns the tid.
    ///
    /// # Safety
    ///
    /// As for [`raw::clone`](crate::raw::clone). `held` blocks [`HELD_SIGNALS`](Self::HELD_SIGNALS).
    /// `entry` calls [`enter`](Self::enter) and [`run`](Self::run).
    unsafe fn clone_thread(
        &self,
        listed: &mut Self::Listed,
        held: &HeldSignals,
        flags: CloneFlags,
        stack: Range<usize>,
        entry: Entry,
        argument: *mut c_void,
    ) -> Result<u32, Errno>;

    /// Child: does what only the thread can do for itself. Returns its tid.
    ///
    /// # Safety
    ///
    /// This is the thread's first call into the libc.
    unsafe fn enter(&self, area: Area) -> u32;

    /// Child: calls `body`, then `exit`. If `body` ends by `pthread_exit` or is cancelled, the thread
    /// still takes all the steps of [`exit`](Self::exit).
    ///
    /// # Safety
    ///
    /// Both are sound to call with `argument`, and hold nothing that has a destructor. `exit` calls
    /// [`exit`](Self::exit).
    unsafe fn run(&self, area: Area, body: Unwinding, exit: Unwinding, argument: *mut c_void);

    /// Child: runs the destructors, blocks signals, calls `finish`, and leaves the libc. If this
    /// returns, the thread returns from its entry function with no further call into the libc. Where
    /// only the libc can run the destructors, the steps may follow that return.
    ///
    /// # Safety
    ///
    /// `finish` runs none of the program's code and allocates nothing: an allocator would set up
    /// state for the thread that nothing takes down. It may call `free`, as the libc itself does here.
    unsafe fn exit(&self, area: Area, finish: unsafe fn(*mut c_void), argument: *mut c_void);

    /// Says that no one will [`wait`](Self::wait) for the thread.
    ///
    /// # Safety
    ///
    /// As for [`is_gone`](Self::is_gone), and no one else is calling that.
    unsafe fn detach(&self, _: Area) {}

    /// Has the libc's own join and detach unmap `pages`, which hold the stack and the area. False if
    /// it cannot be told to.
    ///
    /// # Safety
    ///
    /// As for [`detach`](Self::detach), and the pages are ours to give.
    unsafe fn lend(&self, _: Area, _pages: Range<usize>) -> bool {
        false
    }

    /// Child: whether the libc's own detach has left it to the thread to free itself. If not, a later
    /// one frees the thread by itself.
    ///
    /// # Safety
    ///
    /// This is called once, from the `finish` of [`exit`](Self::exit).
    unsafe fn was_detached(&self, _: Area) -> bool {
        false
    }

    /// Whether the thread will never touch its stack or its area again.
    ///
    /// # Safety
    ///
    /// The area was given a thread, and has not been released.
    unsafe fn is_gone(&self, area: Area) -> bool;

    /// Waits until the thread [is gone](Self::is_gone). With a timeout, it may return early.
    ///
    /// # Safety
    ///
    /// As for [`is_gone`](Self::is_gone).
    unsafe fn wait(&self, area: Area, timeout: Option<Duration>);

    /// Has the libc forget the thread. What it allocated for the thread is freed, or is in the result.
    ///
    /// # Safety
    ///
    /// The thread is gone, or on glibc is the caller, inside `finish`. This is called once.
    unsafe fn release(&self, area: Area) -> Option<Dtv>;
}
