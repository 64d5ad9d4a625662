//! What a thread costs in the kernel alone: `clone` on a reused stack, our way of waiting, and as
//! many of a full thread's other system calls as are asked for.

use std::ffi::c_void;

use linux_raw_sys::general::{
    __NR_madvise, __NR_mprotect, __NR_rseq, __NR_set_robust_list, __NR_sigaltstack,
};
use linux_raw_sys::general::{MADV_DONTNEED, MADV_GUARD_REMOVE, PROT_READ, PROT_WRITE};
use rawthread::raw::{self, CloneArgs, CloneFlags, SignalSet, Stack, TidWord, syscall};

use crate::contenders::{Contender, keep_for_reuse, reused_stack};

/// Makes the calls of the first `GROUPS` groups.
pub struct Kernel<const GROUPS: usize>;

pub const MASKS: usize = 1;
pub const REGISTRATIONS: usize = 2;
pub const SIGNAL_STACK: usize = 3;
pub const CLEANING: usize = 4;

/// The least that any thread can cost.
pub type Floor = Kernel<0>;
/// The least that one of ours can: all of its system calls, and none of its code.
pub type AllCalls = Kernel<CLEANING>;

/// What the kernel uses for as long as the thread lives.
#[repr(C, align(32))]
struct Block {
    rseq: [u32; 8],
    robust_list: [usize; 3],
    gone: TidWord,
    usable: std::ops::Range<usize>,
}

impl<const GROUPS: usize> Contender for Kernel<GROUPS> {
    const NAME: &str = [
        "clone alone",
        "+ 4 signal masks",
        "+ rseq, robust list",
        "+ signal stack",
        "+ cleaning the stack",
    ][GROUPS];
    type Handle = Running;

    fn spawn_empty() -> Running {
        let stack = reused_stack();
        let usable = stack.layout().usable();
        let block = Block { rseq: [0; 8], robust_list: [0; 3], gone: TidWord::new(), usable };
        let block = Box::into_raw(Box::new(block));
        let flags = CloneFlags::MINIMAL | CloneFlags::CHILD_CLEARTID;
        let mut args = CloneArgs::new(flags, stack.layout().usable());
        let mask = (GROUPS >= MASKS).then(|| SignalSet::ASYNCHRONOUS.block());
        // SAFETY: the thread uses no thread-local, nothing in the benchmark sends a signal, and
        // `Running` keeps the stack and the block until the thread is gone.
        unsafe {
            // The list is empty when it points at itself.
            (*block).robust_list[0] = &raw const (*block).robust_list as usize;
            args.child_tid = (*block).gone.as_ptr();
            raw::clone(&args, entry::<GROUPS>, block.cast()).unwrap();
            mask.into_iter().for_each(|mask| mask.set_mask());
        }
        Running { stack: Some(stack), block }
    }

    fn join(handle: Running) {
        drop(handle);
    }
}

/// Dropping it joins the thread.
pub struct Running {
    stack: Option<Stack>,
    block: *mut Block,
}

impl Drop for Running {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and the kernel is done with it once the word is clear.
        unsafe {
            (*self.block).gone.wait();
            drop(Box::from_raw(self.block));
        }
        self.stack.take().into_iter().for_each(keep_for_reuse);
    }
}

/// # Safety
///
/// `block` is a [`Block`] that outlives the thread.
unsafe extern "C" fn entry<const GROUPS: usize>(block: *mut c_void) {
    let block = block.cast::<Block>();
    // A call that failed would be too cheap. This thread cannot panic, but it can abort.
    let check = |result: Result<usize, _>| _ = result.map_err(|_| std::process::abort());
    // SAFETY: the kernel gets memory of the sizes given, and no signal comes to use the signal stack.
    unsafe {
        if GROUPS >= REGISTRATIONS {
            check(syscall(__NR_rseq, [&raw mut (*block).rseq as usize, 32, 0, 0]));
            check(syscall(__NR_set_robust_list, [&raw mut (*block).robust_list as usize, 24]));
        }
        if GROUPS >= SIGNAL_STACK {
            let unused =
                libc::stack_t { ss_sp: std::ptr::null_mut(), ss_flags: 0, ss_size: 1 << 16 };
            check(syscall(__NR_sigaltstack, [&raw const unused as usize, 0]));
        }
        if GROUPS >= MASKS {
            SignalSet::EMPTY.set_mask();
            let _ = SignalSet::ASYNCHRONOUS.block();
        }
        if GROUPS >= CLEANING {
            let (start, length) = ((*block).usable.start, (*block).usable.len());
            if raw::guard_regions_work() {
                check(syscall(__NR_madvise, [start, 128 << 10, MADV_GUARD_REMOVE as usize]));
            }
            check(syscall(__NR_mprotect, [start, length, (PROT_READ | PROT_WRITE) as usize]));
            check(syscall(__NR_madvise, [start, length - (64 << 10), MADV_DONTNEED as usize]));
        }
    }
}
