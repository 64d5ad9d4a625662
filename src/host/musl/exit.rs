//! Running our last steps after every destructor, inside musl's `pthread_exit`.
//!
//! Only `pthread_exit` can call the destructors of keys, which on musl include those of Rust's and
//! C++'s thread-locals, and it never returns. It makes up to four rounds over the keys. So we have
//! a key too, whose destructor gets a turn in each round, and finishes at the first turn that finds
//! no other value left.
//!
//! That is in `src/thread/pthread_create.c`, and runs the destructors in `pthread_key_create.c`.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use super::layout::{ControlBlock, Head};
use crate::host::{Area, LazyKey};
use crate::raw::SignalSet;

/// musl's signals for timers, for `pthread_cancel`, and for carrying `setuid` to every thread.
pub(super) const SIGTIMER: i32 = 32;
pub(super) const SIGCANCEL: i32 = 33;
pub(super) const SIGSYNCCALL: i32 = 34;

/// Never `SIGSYNCCALL`: its sender holds the list's lock until every listed thread has answered.
pub(super) const HELD_SIGNALS: SignalSet = SignalSet::ASYNCHRONOUS.without(SIGSYNCCALL);

/// Its value is the exiting thread's [`Head`].
pub(super) static KEY: LazyKey = LazyKey::new(Some(take_turn));

/// `PTHREAD_DESTRUCTOR_ITERATIONS`.
const ROUNDS: u32 = 4;

/// # Safety
///
/// The area is the calling thread's, [`KEY`] has been made, and `finish` is as the contract says.
pub(super) unsafe fn exit(area: Area, finish: unsafe fn(*mut c_void), argument: *mut c_void) -> ! {
    let head = Head::of(area);
    // SAFETY: all of this is the thread's own, and no frame that is left has a destructor.
    unsafe {
        (*head).notes.finish = Some(finish);
        (*head).notes.argument = argument;
        // The one that is left would lead here again.
        (*head).control_block.cleanups = null_mut();
        // musl's `pthread_setspecific` cannot fail.
        let _ = KEY.set(head.cast());
        libc::pthread_exit((*head).control_block.result)
    }
}

unsafe extern "C" fn take_turn(head: *mut c_void) {
    let head = head.cast::<Head>();
    // SAFETY: the head is the calling thread's. Others touch its keys only to clear them.
    unsafe {
        let keys = &(*head).keys;
        (*head).notes.turns += 1;
        let turn = (*head).notes.turns;
        if turn == ROUNDS + 2 {
            clear(keys);
        }
        if is_clear(keys) {
            // Once the main thread has called `pthread_exit`, the last to exit ends the process.
            if (*head).control_block.next.load(Relaxed) == ControlBlock::current() {
                libc::exit(0);
            }
            let _ = HELD_SIGNALS.block();
            // A handler that ran just now may have set a value.
            if turn == ROUNDS + 2 || is_clear(keys) {
                clear(keys);
                if let Some(finish) = (*head).notes.finish {
                    finish((*head).notes.argument);
                }
                return;
            }
        }
        let _ = KEY.set(head.cast());
        // The keys before ours have had their last round, and musl would stop after the others'.
        // Starting it over gives those theirs, between our next two turns.
        if turn == ROUNDS {
            if let Ok(own) = KEY.create() {
                clear(&keys[..own as usize]);
            }
            libc::pthread_exit((*head).control_block.result);
        }
    }
}

fn is_clear(keys: &[AtomicPtr<c_void>]) -> bool {
    keys.iter().all(|value| value.load(Relaxed).is_null())
}

fn clear(keys: &[AtomicPtr<c_void>]) {
    keys.iter().for_each(|value| value.store(null_mut(), Relaxed));
}
