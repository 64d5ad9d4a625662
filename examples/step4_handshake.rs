//! Step 4: the handshake.
//!
//! A new thread may run before `clone` has returned its tid, but its priority and its CPUs are set
//! by tid. So the child sets up what only it can, says so, and waits at a gate. The creator does
//! its own part and then opens the gate, or, if its part failed, sends the child away.

use std::error::Error;
use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use rawthread::raw::linux::{__NR_getpriority, __NR_prctl, __NR_setpriority, PRIO_PROCESS};
use rawthread::raw::{self, CloneArgs, CloneFlags, Guard, Stack, StackSizes};
use rawthread::raw::{Handshake, TidWord, Verdict};

const PR_SET_NAME: u32 = 15;

static HANDSHAKE: Handshake = Handshake::new();
static TID_WORD: TidWord = TidWord::new();
static NICE_SEEN: AtomicI32 = AtomicI32::new(0);

extern "C" fn child(_: *mut c_void) {
    let name = c"background".as_ptr();
    // SAFETY: the kernel only reads the name.
    let _ = unsafe { raw::syscall(__NR_prctl, [PR_SET_NAME as usize, name as usize]) };

    if HANDSHAKE.arrive() == Verdict::Run {
        // SAFETY: getpriority only returns a number: 20 less the nice value.
        if let Ok(level) = unsafe { raw::syscall(__NR_getpriority, [PRIO_PROCESS as usize, 0]) } {
            NICE_SEEN.store(20 - level as i32, Relaxed);
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let stack = Stack::map(StackSizes::new(256 << 10).yellow_zone(0), Guard::Mprotect)?;
    let flags = CloneFlags::MINIMAL | CloneFlags::PARENT_SETTID | CloneFlags::CHILD_CLEARTID;
    let mut args = CloneArgs::new(flags, stack.layout().usable());
    (args.parent_tid, args.child_tid) = (TID_WORD.as_ptr(), TID_WORD.as_ptr());

    // SAFETY: nothing returns or panics before the join, and `child` uses no thread-local.
    let tid = unsafe { raw::clone(&args, child, ptr::null_mut()) }?;
    HANDSHAKE.wait_until_initialized();
    let at_the_gate = HANDSHAKE.phase();

    // SAFETY: setpriority touches no memory.
    let set = unsafe { raw::syscall(__NR_setpriority, [PRIO_PROCESS as usize, tid as usize, 19]) };
    match set {
        Ok(_) => HANDSHAKE.start(),
        Err(_) => HANDSHAKE.cancel(),
    }
    TID_WORD.wait();
    set?;

    println!("thread {tid} was {at_the_gate:?} when we lowered its priority");
    println!("its work began at nice {}", NICE_SEEN.load(Relaxed));
    Ok(())
}
