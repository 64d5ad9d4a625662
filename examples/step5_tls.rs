//! Step 5: thread-local storage of its own.
//!
//! A thread-local is memory at a fixed distance from one register, the thread pointer. So far the
//! child has had its creator's, and with it its creator's `errno`. `SETTLS` gives it another.
//!
//! The block here is ours, with an `errno` of our own. The libc's would take far more: see
//! `src/host/glibc/`.

use std::arch::asm;
use std::error::Error;
use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicPtr};
use std::{io, ptr};

use rawthread::raw::linux::{__NR_chdir, __NR_close};
use rawthread::raw::{self, CloneArgs, CloneFlags, Guard, Stack, StackSizes};
use rawthread::raw::{Handshake, TidWord, Verdict};

/// What a thread pointer points at.
#[derive(Default)]
#[repr(C)]
struct ControlBlock {
    /// x86_64 can cheaply read through the thread pointer, but not the pointer itself.
    itself: AtomicPtr<ControlBlock>,
    errno: AtomicI32,
    handshake: Handshake,
    tid_word: TidWord,
}

/// The same instructions on both threads, and no argument says which block to use.
unsafe extern "C" fn child(call: *mut c_void) {
    let block: *const ControlBlock;
    // SAFETY: `main` has pointed the register at a block that lasts for good.
    let block = unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {}, fs:[0]", out(reg) block);
        #[cfg(target_arch = "aarch64")]
        asm!("mrs {}, tpidr_el0", out(reg) block);
        &*block
    };
    if block.handshake.arrive() == Verdict::Run {
        // SAFETY: -1 is neither a descriptor nor an address, so either call only fails.
        if let Err(errno) = unsafe { raw::syscall(call.addr() as u32, [usize::MAX]) } {
            block.errno.store(errno.code(), Relaxed);
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    for (name, call) in [("close", __NR_close), ("chdir", __NR_chdir)] {
        let stack = Stack::map(StackSizes::new(256 << 10).yellow_zone(0), Guard::Mprotect)?;
        let block: &ControlBlock = Box::leak(Box::default());
        let address = ptr::from_ref(block).cast_mut();
        block.itself.store(address, Relaxed);

        // With SETTLS, and SYSVSEM for semaphores, these are all of `pthread_create`'s flags.
        let mut args = CloneArgs::new(CloneFlags::USABLE, stack.layout().usable());
        (args.parent_tid, args.child_tid) = (block.tid_word.as_ptr(), block.tid_word.as_ptr());
        args.thread_pointer = address.cast();

        // SAFETY: the stack lasts until the join, and `child` uses no thread-local of the libc's.
        unsafe { raw::clone(&args, child, ptr::without_provenance_mut(call as usize)) }?;
        block.handshake.start();
        block.tid_word.wait();

        let errno = io::Error::from_raw_os_error(block.errno.load(Relaxed));
        println!("{name}(-1) left in the block at {address:p}: {errno}");
    }
    Ok(())
}
