//! Step 2: a guard.
//!
//! The kernel does not know where a thread's stack ends. In step 1, a thread that went too deep
//! would have written over the heap. Here the stack is a mapping whose lowest pages fault.
//!
//! The argument is a depth of recursion. With 1000000 the process dies by SIGSEGV, in the guard.

use std::error::Error;
use std::ffi::c_void;
use std::hint::{black_box, spin_loop};
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, ptr};

use rawthread::raw::{self, CloneArgs, CloneFlags, Guard, Stack, StackSizes};

static DONE: AtomicBool = AtomicBool::new(false);

extern "C" fn child(depth: *mut c_void) {
    descend(depth.addr());
    DONE.store(true, Relaxed);
}

fn descend(depth: usize) {
    if depth > 0 {
        descend(depth - 1);
    }
    // Work after the call keeps the compiler from making a loop of it.
    black_box(depth);
}

fn main() -> Result<(), Box<dyn Error>> {
    let depth = env::args().nth(1).map_or(Ok(100), |depth| depth.parse())?;

    // mmap for all of it, then mprotect(PROT_NONE) for the guard, which `raw` calls the red zone.
    let stack = Stack::map(StackSizes::new(256 << 10).yellow_zone(0), Guard::Mprotect)?;
    // Dropping it would unmap it, and we still cannot tell when that is safe.
    let layout = ManuallyDrop::new(stack).layout();
    println!("stack {:#x?}", layout.usable());
    println!("guard {:#x?}", layout.red_zone());

    let args = CloneArgs::new(CloneFlags::MINIMAL, layout.usable());
    // SAFETY: the stack is the thread's for good, and `child` uses no thread-local. No handler
    // runs after an overflow: the kernel finds no room for its frame, and kills the process.
    unsafe { raw::clone(&args, child, ptr::without_provenance_mut(depth)) }?;

    while !DONE.load(Relaxed) {
        spin_loop();
    }
    println!("{depth} frames fit");
    Ok(())
}
