//! Noticing a `fork`.
//!
//! Only the caller of `fork` lives on in the child. So each part that keeps state about threads
//! registers a [`Reset`], which the child runs before it uses that state.
//!
//! glibc forgets its own threads in `reclaim_stacks`, in `sysdeps/nptl/fork.h`.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};
use std::{iter, mem, ptr};

use super::loader;
use crate::raw::Errno;

/// How many forks lie between this process and the first.
static FORKS: AtomicU32 = AtomicU32::new(0);
/// How many threads are inside `fork`. In a child it is not 0 until the resets have run.
static FORKING: AtomicU32 = AtomicU32::new(0);
/// The process that they are in.
static PARENT: AtomicU32 = AtomicU32::new(0);
static RESETS: AtomicPtr<Registration> = AtomicPtr::new(ptr::null_mut());

thread_local! {
    /// The calling thread's share of `FORKING`.
    static OWN_FORKS: Cell<u32> = const { Cell::new(0) };
}

/// State that the child of a fork must put right.
pub(crate) trait Reset: Sync {
    /// It may be called twice for one fork. It must not lock a `ForkLocal` or ask for the current
    /// generation, since both wait for the resets to end.
    ///
    /// # Safety
    ///
    /// The caller is the thread that forked, and no other has used the state since.
    unsafe fn reset(&self, child: Generation);
}

/// Runs a [`Reset`] in the child of every later fork.
pub(crate) struct Registration {
    is_done: AtomicBool,
    /// The two halves of a `&dyn Reset`, which no atomic holds whole.
    state: AtomicPtr<()>,
    reset: AtomicPtr<()>,
    next: AtomicPtr<Self>,
}

type ErasedReset = unsafe fn(*const (), Generation);

impl Registration {
    pub(crate) const fn new() -> Self {
        const fn null<T>() -> AtomicPtr<T> {
            AtomicPtr::new(ptr::null_mut())
        }
        Self { is_done: AtomicBool::new(false), state: null(), reset: null(), next: null() }
    }

    /// Every call must give the same `state`. It takes nothing from Rust's allocator, which may be the caller.
    #[inline]
    pub(crate) fn ensure<R: Reset>(&'static self, state: &'static R) {
        if !self.is_done.load(Acquire) {
            // SAFETY: `in_child` passes the pointer below, and keeps to the rules of a `Reset`.
            let reset: ErasedReset = |state, child| unsafe { (*state.cast::<R>()).reset(child) };
            self.state.store(ptr::from_ref(state).cast_mut().cast(), Relaxed);
            self.reset.store(reset as *mut (), Relaxed);
            self.append();
        }
    }

    /// Racing callers each try, since one that waited for another could wait for ever in the child of a
    /// fork. The later ones find it in the list.
    #[cold]
    fn append(&'static self) {
        // If this fails, so does every spawn, and there are no threads to forget.
        let _ = follow();
        let (own, mut end) = (ptr::from_ref(self).cast_mut(), &RESETS);
        while let Err(other) = end.compare_exchange(ptr::null_mut(), own, AcqRel, Acquire)
            && other != own
        {
            // SAFETY: the list holds only statics.
            end = unsafe { &(*other).next };
        }
        self.is_done.store(true, Release);
    }

    fn all() -> impl Iterator<Item = &'static Self> {
        // SAFETY: the list holds only statics.
        let follow = |link: &AtomicPtr<Self>| unsafe { link.load(Acquire).as_ref() };
        iter::successors(follow(&RESETS), move |it| follow(&it.next))
    }
}

/// Has `fork` call us from now on. Racing callers each do it, which is harmless.
pub(crate) fn follow() -> Result<(), Errno> {
    static DONE: AtomicBool = AtomicBool::new(false);
    extern "C" fn before() {
        // We may be inside another library's handler, in a child that forks again.
        catch_up();
        PARENT.store(std::process::id(), Relaxed);
        OWN_FORKS.set(OWN_FORKS.get() + 1);
        FORKING.fetch_add(1, Release);
    }
    extern "C" fn in_parent() {
        if let Some(rest) = OWN_FORKS.get().checked_sub(1) {
            OWN_FORKS.set(rest);
            FORKING.fetch_sub(1, Relaxed);
        }
    }
    if !DONE.load(Acquire) {
        loader::pin_own_library();
        // SAFETY: the handlers take none of our locks, and never unwind.
        match unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) } {
            0 => DONE.store(true, Release),
            code => return Err(Errno::from_code(code)),
        }
    }
    Ok(())
}

/// Runs the resets, if the caller is the thread that forked and has not done so yet.
///
/// # Safety
///
/// The process is the child of a fork.
unsafe extern "C" fn in_child() {
    if OWN_FORKS.take() != 0 {
        let generation = Generation(FORKS.fetch_add(1, Relaxed) + 1);
        for it in Registration::all() {
            // SAFETY: `ensure` stored both. Any other thread is new, and `catch_up` keeps it from our state.
            unsafe {
                let reset = mem::transmute::<*mut (), ErasedReset>(it.reset.load(Relaxed));
                reset(it.state.load(Relaxed), generation);
            }
        }
        FORKING.store(0, Release);
    }
}

/// Another library's fork handler may run before ours, and spawn. So each use of our state first
/// looks whether it is in a child that has not run its resets.
#[inline]
pub(super) fn catch_up() {
    while FORKING.load(Acquire) != 0 && std::process::id() != PARENT.load(Relaxed) {
        match OWN_FORKS.get() {
            0 => std::thread::yield_now(),
            // SAFETY: the process has another id than the one that forked.
            _ => unsafe { in_child() },
        }
    }
}

/// Tells this process from the one that it was forked from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Generation(pub(crate) u32);

impl Generation {
    pub(crate) fn current() -> Self {
        catch_up();
        Self(FORKS.load(Relaxed))
    }

    pub(crate) fn is_current(self) -> bool {
        self == Self::current()
    }
}
