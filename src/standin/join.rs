//! The joins and the detach, with glibc's answers. A thread that is not ours goes to glibc.
//!
//! Cancellation unwinds through a join, so nothing here has a destructor. Like glibc, we do not note
//! who is joining: so there is nothing to undo after a cancellation, a timeout or a fork.
//!
//! It mirrors glibc's `nptl/pthread_join_common.c` and `nptl/pthread_detach.c`.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ptr::null;

use libc::{CLOCK_MONOTONIC, CLOCK_REALTIME, clockid_t, pthread_t, timespec};

use super::next;
use super::pthread::Pthread;
use super::wait::{self, Until};

/// Stands in for `pthread_join`.
pub unsafe fn pthread_join(id: pthread_t, result: *mut *mut c_void) -> c_int {
    // SAFETY: the program vouches for the thread and the pointer.
    unsafe {
        match Pthread::find(id) {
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
        match Pthread::find(id) {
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
        match Pthread::find(id) {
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
        match Pthread::find(id) {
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
        match Pthread::find(id) {
            Some(ours) => ours.detach(),
            None => next::pthread_detach(id),
        }
    }
}

/// Each method needs a thread that has not been freed, and pointers that are null or valid.
impl Pthread {
    /// In the child of a fork, the threads that stayed behind count as ended.
    unsafe fn has_ended(self) -> bool {
        // SAFETY: the thread has not been freed.
        unsafe { self.control_blocks.tid_word(self.id).is_clear() || self.native.is_left_behind() }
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
            if self.control_blocks.is_detached(self.id) {
                return libc::EINVAL;
            }
            if !self.has_ended() {
                wait::test_cancellation();
                if self.id == libc::pthread_self() {
                    return libc::EDEADLK;
                }
                // Before 2.41 an impossible time is as good as none, unless it is before 1970.
                let time = time.as_ref().filter(|time| is_valid(time) || time.tv_sec < 0);
                let until = time.copied().map(|time| Until { clock, time });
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
        // SAFETY: the result is read before the thread is freed. Its frames are C's to lose.
        unsafe {
            let value = self.control_blocks.result(self.id).read();
            let Some(thread) = self.native.take_back() else { return self.error_if_given_up() };
            thread.free();
            if !result.is_null() {
                result.write(value);
            }
        }
        0
    }

    unsafe fn detach(self) -> c_int {
        // SAFETY: once we have the thread back, no one else can free it.
        unsafe {
            if self.control_blocks.is_detached(self.id) {
                return libc::EINVAL;
            }
            let Some(thread) = self.native.take_back() else { return self.error_if_given_up() };
            self.control_blocks.show_as_detached(self.id);
            if self.has_ended() { thread.free() } else { thread.detach(None) }
        }
        0
    }

    /// The answer for a thread that has been joined or detached, while its stack is still there to tell.
    unsafe fn error_if_given_up(self) -> c_int {
        // SAFETY: the stack is still mapped.
        let is_joined = unsafe { self.has_ended() && !self.control_blocks.is_detached(self.id) };
        if is_joined { libc::ESRCH } else { libc::EINVAL }
    }
}
