//! Step 1: five flags and nothing else.
//!
//! To the kernel, a thread is a task that shares five things with its creator. One system call
//! makes it; all that it needs from us is a stack.
//!
//! No libc knows this thread, so it may not print, allocate or panic. That holds for every step.

use std::ffi::c_void;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::{hint, process, ptr};

use rawthread::raw::linux::__NR_getpid;
use rawthread::raw::{self, CloneArgs, CloneFlags, Errno};

/// Both threads see this, because of `VM`.
static CHILD_PID: AtomicU32 = AtomicU32::new(0);

extern "C" fn child(_: *mut c_void) {
    // SAFETY: getpid only returns a number.
    if let Ok(pid) = unsafe { raw::syscall(__NR_getpid, []) } {
        CHILD_PID.store(pid as u32, Relaxed);
    }
    // There is no caller to return to: the assembly below this frame calls `exit`.
}

fn main() -> Result<(), Errno> {
    let flags = CloneFlags::VM // memory
        | CloneFlags::FS // working directory, root and umask
        | CloneFlags::FILES // file descriptors
        | CloneFlags::SIGHAND // signal handlers
        | CloneFlags::THREAD; // pid, and the end of the process

    // Any memory will do. We can never free it: nothing tells us when the thread has left it.
    let stack = vec![0u8; 64 << 10].leak().as_mut_ptr_range();
    let args = CloneArgs::new(flags, stack.start as usize..stack.end as usize);

    println!("creator: pid {}, tid {}", process::id(), raw::tid());
    // SAFETY: the stack is the thread's for good, and `child` uses no thread-local.
    let tid = unsafe { raw::clone(&args, child, ptr::null_mut()) }?;

    while CHILD_PID.load(Relaxed) == 0 {
        hint::spin_loop();
    }
    println!("child:   pid {}, tid {tid}", CHILD_PID.load(Relaxed));
    Ok(())
}
