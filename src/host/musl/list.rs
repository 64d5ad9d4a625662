//! musl's ring of all threads, its count of them, and the lock on both.
//!
//! `setuid` signals the threads on the ring, `dlopen` gives them new thread-locals, and
//! `pthread_key_delete` clears their values. An exiting thread takes the lock and dies with it: the
//! kernel unlocks it, as the word that it clears. So the lock is every thread's tid word too.
//!
//! It mirrors `__tl_lock` and its users in musl's `src/thread/pthread_create.c`.

#![allow(unsafe_code)]

use std::mem;
use std::ptr::null_mut;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use linux_raw_sys::general::{__NR_futex, FUTEX_WAKE};

use super::layout::{ControlBlock, Globals};
use crate::host::cancellation;
use crate::raw::syscall;

pub(super) struct ThreadList {
    pub(super) globals: &'static Globals,
    /// The tid of its holder, or 0.
    pub(super) lock: &'static AtomicU32,
}

impl ThreadList {
    /// Takes the lock. The program's signals must be blocked, since a handler may want it. musl's
    /// signal 34 must not be: the holder may be waiting for us to answer it.
    pub(super) fn lock(&self) -> Locked<'_> {
        // SAFETY: the control block is our own, and so is its tid until we exit.
        let tid = unsafe { (*ControlBlock::current()).tid };
        while self.lock.compare_exchange(0, tid, Acquire, Relaxed).is_err() {
            self.wait_for_holder();
        }
        Locked(self)
    }

    pub(super) fn is_held_by(&self, tid: u32) -> bool {
        self.lock.load(Acquire) == tid
    }

    /// Waits until whoever has the lock now has let go. Signals must be blocked as for [`lock`](Self::lock):
    /// each waiter wakes the next, so one that a collector has stopped would leave the others asleep.
    ///
    /// musl wakes only the waiters that it has counted, in a variable that we cannot reach. But this
    /// wait is the last step of `pthread_join`, so we join a thread that has exited and owns nothing.
    pub(super) fn wait_for_holder(&self) {
        // SAFETY: zeroes are such a control block, and the call only reads it.
        cancellation::disabled(|| unsafe {
            let mut exited: ControlBlock = mem::zeroed();
            libc::pthread_join(&raw mut exited as libc::pthread_t, null_mut())
        });
    }
}

/// The list, locked until this is dropped.
pub(super) struct Locked<'a>(&'a ThreadList);

impl Locked<'_> {
    /// Counts a thread that is about to be made. From the first on, malloc takes its locks.
    pub(super) fn count_in(&self) {
        if self.0.globals.other_threads.fetch_add(1, Relaxed) == 0 {
            self.0.globals.needs_locks.store(1, Relaxed);
        }
    }

    /// Takes that back.
    ///
    /// # Safety
    ///
    /// The caller counted a thread in that was never made. Otherwise malloc may drop its locks early.
    pub(super) unsafe fn count_out(&self) {
        if self.0.globals.other_threads.fetch_sub(1, Relaxed) == 1 {
            self.0.globals.needs_locks.store(-1, Relaxed);
        }
    }

    /// Puts `new` on the ring, after the calling thread.
    ///
    /// # Safety
    ///
    /// `new` has a thread, which was counted and is on no ring.
    pub(super) unsafe fn link(&self, new: *mut ControlBlock) {
        let own = ControlBlock::current();
        // SAFETY: no thread can exit while we have the lock, so all three control blocks stay.
        unsafe {
            let next = (*own).next.load(Relaxed);
            (*new).next.store(next, Relaxed);
            (*new).previous.store(own, Relaxed);
            (*next).previous.store(new, Relaxed);
            (*own).next.store(new, Relaxed);
        }
    }

    /// Lets go of the lock while `f` runs.
    pub(super) fn unlocked<T>(&mut self, f: impl FnOnce() -> T) -> T {
        /// Takes the lock again even if `f` panics, since `self` will unlock it.
        struct Relock<'a>(&'a ThreadList);
        impl Drop for Relock<'_> {
            fn drop(&mut self) {
                mem::forget(self.0.lock());
            }
        }
        drop(Self(self.0));
        let _relock = Relock(self.0);
        f()
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        self.0.lock.store(0, SeqCst);
        // We cannot see whether anyone waits. One is enough: each waiter wakes the next.
        // SAFETY: the kernel uses the address only as a key.
        let _ =
            unsafe { syscall(__NR_futex, [self.0.lock.as_ptr() as usize, FUTEX_WAKE as usize, 1]) };
    }
}
