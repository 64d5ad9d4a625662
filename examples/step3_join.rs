//! Step 3: join.
//!
//! A thread cannot report that it has left its stack, since it needs the stack to do so. The
//! kernel can: once the thread is gone, it clears a word and wakes whoever sleeps on it.
//! So the creator need not spin, and at last may free the stack.

use std::error::Error;
use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use rawthread::raw::futex::{self, Kind};
use rawthread::raw::{self, CloneArgs, CloneFlags, Guard, Stack, StackSizes};

static RESULT: AtomicU32 = AtomicU32::new(0);

extern "C" fn child(_: *mut c_void) {
    RESULT.store(raw::tid(), Relaxed);
}

/// What [`raw::TidWord`] does in the later steps.
fn join(tid_word: &AtomicU32, tid: u32) {
    loop {
        // Returns at once if the word has changed already. The kernel's wake is of the shared
        // kind: a private wait would sleep through it.
        futex::wait(tid_word, tid, Kind::Shared, None);
        if tid_word.load(Acquire) == 0 {
            break;
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let stack = Stack::map(StackSizes::new(256 << 10).yellow_zone(0), Guard::Mprotect)?;
    let tid_word = AtomicU32::new(0);

    // The kernel stores the tid, too. If we did, after `clone`, we might overwrite its zero.
    let flags = CloneFlags::MINIMAL | CloneFlags::PARENT_SETTID | CloneFlags::CHILD_CLEARTID;
    let mut args = CloneArgs::new(flags, stack.layout().usable());
    args.parent_tid = tid_word.as_ptr();
    args.child_tid = tid_word.as_ptr();

    // SAFETY: the stack and the word last until the join, and `child` uses no thread-local.
    let tid = unsafe { raw::clone(&args, child, ptr::null_mut()) }?;
    join(&tid_word, tid);
    drop(stack);

    println!("thread {tid} returned {}; its stack is unmapped", RESULT.load(Relaxed));
    Ok(())
}
