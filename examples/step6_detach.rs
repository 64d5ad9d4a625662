//! Step 6: a detached thread that frees its own stack.
//!
//! With no joiner, the thread must unmap the memory that it stands on. The control block moves to
//! the top of that memory, where glibc keeps it too, so that one `munmap` frees everything.

use std::error::Error;
use std::ffi::c_void;
use std::path::Path;
use std::time::Duration;

use rawthread::raw::linux::{__NR_msync, MS_ASYNC};
use rawthread::raw::{self, CloneArgs, CloneFlags, Guard, Stack, StackSizes};
use rawthread::raw::{Handshake, TidWord};

#[repr(C, align(16))]
struct ControlBlock {
    itself: *mut ControlBlock,
    handshake: Handshake,
    tid_word: TidWord,
    stack: Stack,
}

unsafe extern "C" fn child(block: *mut c_void) {
    let block = block.cast::<ControlBlock>();
    // SAFETY: once the gate is open, the creator neither reads nor writes the block or the stack. It
    // may yet call FUTEX_WAKE on the gate's word, but a private wake reads no memory.
    unsafe {
        let _ = (*block).handshake.arrive();
        // 1. Block signals: a handler would need a stack.
        // 2. set_tid_address(0): else the kernel would clear the tid word, in freed memory.
        // 3. munmap and exit, in assembly that uses only registers.
        (&raw const (*block).stack).read().unmap_and_exit()
    }
}

fn is_mapped(page: usize) -> bool {
    // SAFETY: on anonymous memory, msync only checks the address.
    unsafe { raw::syscall(__NR_msync, [page, 1, MS_ASYNC as usize]) }.is_ok()
}

fn main() -> Result<(), Box<dyn Error>> {
    let stack = Stack::map(StackSizes::new(256 << 10).yellow_zone(0), Guard::Mprotect)?;
    let usable = stack.layout().usable();
    let block = (usable.end - size_of::<ControlBlock>()) as *mut ControlBlock;
    let (handshake, tid_word) = (Handshake::new(), TidWord::new());
    // SAFETY: the address is aligned, and inside the stack.
    let (handshake, tid_word) = unsafe {
        block.write(ControlBlock { itself: block, handshake, tid_word, stack });
        (&(*block).handshake, (*block).tid_word.as_ptr())
    };

    let mut args = CloneArgs::new(CloneFlags::USABLE, usable.start..block as usize);
    (args.parent_tid, args.child_tid, args.thread_pointer) = (tid_word, tid_word, block.cast());
    // SAFETY: the thread owns its stack, and uses no thread-local.
    let tid = unsafe { raw::clone(&args, child, block.cast()) }?;
    println!("thread {tid} exists;  stack mapped: {}", is_mapped(usable.start));
    // Our last use of the block: it may be gone as soon as the gate is open.
    handshake.start();

    // Only so as to see the result. A real program would just go on.
    while Path::new(&format!("/proc/self/task/{tid}")).exists() {
        std::thread::sleep(Duration::from_millis(1));
    }
    println!("thread {tid} is gone; stack mapped: {}", is_mapped(usable.start));
    Ok(())
}
