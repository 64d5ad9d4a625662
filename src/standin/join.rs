//! The joins and the detach, with glibc's answers. A thread that is not ours goes to glibc.
//!
//! Cancellation unwinds through a join, so nothing here has a destructor. Like glibc, we do not note
//! who is joining: so there is nothing to undo after a cancellation, a timeout or a fork.

use std::ffi::{c_int, c_void};
use std::ptr::{NonNull, null};

use libc::{CLOCK_MONOTONIC, CLOCK_REALTIME, clockid_t, pthread_t, timespec};

use super::pthread::{Fate, Pthread};
use super::wait::{self, Until};
use super::{next, setup};
use crate::host::ControlBlocks;

/// A thread that the stand-in made.
#[derive(Clone, Copy)]
struct Ours {
    control_blocks: &'static ControlBlocks,
    id: pthread_t,
    pthread: NonNull<Pthread>,
}

/// Stands in for `pthread_join`.
pub unsafe fn pthread_join(id: pthread_t, result: *mut *mut c_void) -> c_int {
    // SAFETY: the program vouches for the thread and the pointer.
    unsafe {
        match Ours::find(id) {
            Some(ours) => ours.join(result, CLOCK_REALTIME, null()),
            None => next::pthread_join(id, result),
        }
    }
}

/// Stands in for `pthread_timedjoin_np`.
pub unsafe fn pthread_timedjoin_np(
    id: pthread_t,
    result: *mut *mut c_void,
    until: *const timespec,
) -> c_int {
    // SAFETY: the program vouches for the thread and the pointers.
    unsafe {
        match Ours::find(id) {
            Some(ours) => ours.join(result, CLOCK_REALTIME, until),
            None => next::pthread_timedjoin_np(id, result, until),
        }
    }
}

/// Stands in for `pthread_clockjoin_np`.
pub unsafe fn pthread_clockjoin_np(
    id: pthread_t,
    result: *mut *mut c_void,
    clock: clockid_t,
    until: *const timespec,
) -> c_int {
    // SAFETY: the program vouches for the thread and the pointers.
    unsafe {
        match Ours::find(id) {
            Some(_) if ![CLOCK_REALTIME, CLOCK_MONOTONIC].contains(&clock) => libc::EINVAL,
            Some(ours) => ours.join(result, clock, until),
            None => next::pthread_clockjoin_np(id, result, clock, until),
        }
    }
}

/// Stands in for `pthread_tryjoin_np`.
pub unsafe fn pthread_tryjoin_np(id: pthread_t, result: *mut *mut c_void) -> c_int {
    // SAFETY: the program vouches for the thread and the pointer.
    unsafe {
        match Ours::find(id) {
            Some(ours) if ours.has_ended() => ours.collect(result),
            Some(_) => libc::EBUSY,
            None => next::pthread_tryjoin_np(id, result),
        }
    }
}

/// Stands in for `pthread_detach`.
pub unsafe fn pthread_detach(id: pthread_t) -> c_int {
    // SAFETY: the program vouches for the thread.
    unsafe {
        match Ours::find(id) {
            Some(ours) => ours.detach(),
            None => next::pthread_detach(id),
        }
    }
}

/// Each method needs a thread that has not been freed, and pointers that are null or valid.
impl Ours {
    unsafe fn find(id: pthread_t) -> Option<Self> {
        let control_blocks = setup::prepared().filter(|_| id != 0)?;
        // SAFETY: the thread has not been freed.
        let pthread = NonNull::from(unsafe { Pthread::find(control_blocks, id) }?);
        Some(Self { control_blocks, id, pthread })
    }

    /// In the child of a fork, the threads that stayed behind count as ended.
    unsafe fn has_ended(self) -> bool {
        // SAFETY: the thread has not been freed.
        unsafe {
            self.control_blocks.tid_word(self.id).is_clear()
                || !self.pthread.as_ref().generation.get().is_current()
        }
    }

    unsafe fn join(
        self,
        result: *mut *mut c_void,
        clock: clockid_t,
        time: *const timespec,
    ) -> c_int {
        let rules = self.control_blocks.join_rules();
        // SAFETY: only we may free the thread, and do so last. No frame here has a destructor.
        unsafe {
            if rules.cancels_after_the_end {
                wait::test_cancellation();
            }
            let is_valid = |time: &timespec| (0..1_000_000_000).contains(&time.tv_nsec);
            if rules.checks_the_time && time.as_ref().is_some_and(|time| !is_valid(time)) {
                return libc::EINVAL;
            }
            if let Some(fate) = self.pthread.as_ref().fate() {
                return error_after(fate);
            }
            if !self.has_ended() {
                wait::test_cancellation();
                if self.id == libc::pthread_self() {
                    return libc::EDEADLK;
                }
                let until =
                    time.as_ref().copied().filter(is_valid).map(|time| Until { clock, time });
                if !wait::until_clear(
                    self.control_blocks,
                    self.control_blocks.tid_word(self.id),
                    until,
                ) {
                    return libc::ETIMEDOUT;
                }
            }
            self.collect(result)
        }
    }

    /// Takes the result of a thread that has ended, and frees the thread.
    unsafe fn collect(self, result: *mut *mut c_void) -> c_int {
        // SAFETY: the result is read before the thread is freed.
        unsafe {
            let value = self.control_blocks.result(self.id).read();
            if let Err(fate) = Pthread::give_up(self.pthread, Fate::Joined) {
                return error_after(fate);
            }
            if !result.is_null() {
                result.write(value);
            }
        }
        0
    }

    unsafe fn detach(self) -> c_int {
        // SAFETY: the control block is marked before the thread can be freed.
        unsafe {
            if let Some(fate) = self.pthread.as_ref().fate() {
                return error_after(fate);
            }
            self.control_blocks.show_as_detached(self.id);
            Pthread::give_up(self.pthread, Fate::Detached).map_or_else(error_after, |()| 0)
        }
    }
}

/// The answer for a thread that has been given up, while its stack is still there to tell.
fn error_after(fate: Fate) -> c_int {
    match fate {
        Fate::Joined => libc::ESRCH,
        Fate::Detached => libc::EINVAL,
    }
}
