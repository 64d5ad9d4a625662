//! Bare threads: a stack, one `clone`, the handshake and a join, and nothing else.
//!
//! They need no libc and work with any. The price is that no libc knows them, so their body may do
//! little: see [`spawn`].
//!
//! ```
//! use core::ffi::c_void;
//! use rawthread::raw::{CloneFlags, Guard, Stack, StackSizes, bare};
//!
//! fn double(argument: *mut c_void) -> usize {
//!     argument.addr().wrapping_mul(2)
//! }
//!
//! let stack = Stack::map(StackSizes::new(64 << 10), Guard::Mprotect)?;
//! // SAFETY: `double` only computes.
//! let thread = unsafe { bare::spawn(stack, CloneFlags::USABLE, double, 21 as *mut c_void) }?;
//! let (result, _stack) = thread.join();
//! assert_eq!(result, 42);
//! # Ok::<(), rawthread::raw::Error>(())
//! ```
//!
//! # With five flags
//!
//! [`CloneFlags::MINIMAL`] is enough for a bare thread. This is what it loses:
//!
//! | Without | Loss |
//! |---|---|
//! | `SETTLS` | It shares its creator's thread pointer, so a stray use of a thread-local corrupts the creator's in place of faulting |
//! | `CHILD_CLEARTID` | The kernel does not know the tid word. The thread makes up for it with one more system call, `set_tid_address` |
//! | `PARENT_SETTID` | The tid word does not hold the tid, where a debugger would look. The handle has it from `clone`'s result |
//! | `SYSVSEM` | Its System V `SEM_UNDO` operations are undone when it exits, not when the process does. qemu-user refuses such a thread |
//!
//! The nearest thing in a libc is musl's `src/thread/pthread_create.c`, without its TLS and its list.

#![allow(unsafe_code)]

use core::ffi::c_void;
use core::mem::ManuallyDrop;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Release};

use linux_raw_sys::general::__NR_set_tid_address;

use super::{
    CloneArgs, CloneCall, CloneFlags, Error, Handshake, Phase, SignalSet, Stack, Step, TidWord,
    Verdict, clone, syscall,
};

/// What a bare thread runs. `join` returns its result.
pub type Body = unsafe fn(argument: *mut c_void) -> usize;

/// What a thread and its handle share. It lies at the top of the stack, so nothing is allocated.
struct Header {
    handshake: Handshake,
    tid_word: TidWord,
    flags: CloneFlags,
    body: Body,
    argument: *mut c_void,
    result: AtomicUsize,
    /// Read out once: by the joiner, or by whoever is second in the race of exit and detach.
    stack: Stack,
}

/// Makes a thread on `stack` that runs `body(argument)`.
///
/// `flags` must include `VM`, `SIGHAND` and `THREAD`, and neither `VFORK` nor `PIDFD`. The thread starts
/// with asynchronous signals blocked. With `SETTLS` its thread pointer is null, so that a stray use of a
/// thread-local faults.
///
/// # Safety
///
/// `body` is sound to call with `argument` on another thread, and what it refers to outlives it.
///
/// It may compute, use memory, atomics and the functions that the compiler emits (`memcpy` and its
/// kin), and call this module's parent, [`raw`](super), except for [`Stack::map`],
/// [`page_size`](super::page_size) and whatever drops a [`Stack`]: those go through the libc in
/// some builds.
///
/// It must not use a thread-local, which rules out allocating, printing, panicking, `errno` and
/// nearly all of `std` and the libc. It must not unblock a signal whose handler does. Nor does the
/// libc reach it: it keeps its privileges when the process calls `setuid`.
pub unsafe fn spawn(
    stack: Stack,
    flags: CloneFlags,
    body: Body,
    argument: *mut c_void,
) -> Result<Thread, Error> {
    // SAFETY: the caller vouches for the body.
    Ok(unsafe { launch(stack, flags, body, argument) }?.start())
}

/// Like [`spawn`], but returns once the thread waits at the gate.
///
/// # Safety
///
/// As for [`spawn`].
pub unsafe fn create(
    stack: Stack,
    flags: CloneFlags,
    body: Body,
    argument: *mut c_void,
) -> Result<Initialized, Error> {
    // SAFETY: the caller vouches for the body.
    let thread = unsafe { launch(stack, flags, body, argument) }?;
    thread.0.header().handshake.wait_until_initialized();
    Ok(thread)
}

/// The creator's path.
unsafe fn launch(
    stack: Stack,
    flags: CloneFlags,
    body: Body,
    argument: *mut c_void,
) -> Result<Initialized, Error> {
    if !flags.contains(CloneFlags::VM | CloneFlags::SIGHAND | CloneFlags::THREAD) {
        return Err(Step::CheckOptions
            .breaks("a bare thread needs CLONE_VM, CLONE_SIGHAND and CLONE_THREAD"));
    }
    if flags.contains(CloneFlags::VFORK) {
        return Err(Step::CheckOptions.breaks("with CLONE_VFORK, no one could open the gate"));
    }
    if flags.contains(CloneFlags::PIDFD) {
        return Err(Step::CheckOptions.breaks("CLONE_PIDFD would write over the tid word"));
    }
    let usable = stack.layout().usable();
    let header = (usable.end - size_of::<Header>().next_multiple_of(16)) as *mut Header;
    let (handshake, tid_word, result) = (Handshake::new(), TidWord::new(), AtomicUsize::new(0));
    // SAFETY: the address is aligned and inside the stack, which is at least a page and ours.
    unsafe { header.write(Header { handshake, tid_word, flags, body, argument, result, stack }) };

    let mut args = CloneArgs::new(flags, usable.start..header as usize);
    // SAFETY: written just above.
    args.child_tid = unsafe { (*header).tid_word.as_ptr() };
    args.parent_tid = args.child_tid;

    // The child inherits the mask, so it is never without it.
    let mask = SignalSet::ASYNCHRONOUS.block();
    // SAFETY: the header keeps the stack mapped until the tid word is clear.
    let cloned = unsafe { clone(&args, entry, header.cast()) };
    // SAFETY: this is the mask that the caller had.
    unsafe { mask.set_mask() };

    match cloned {
        Ok(tid) => Ok(Initialized(ManuallyDrop::new(Thread { header, tid }))),
        Err(errno) => {
            // SAFETY: there is no thread, so the stack is ours again.
            drop(unsafe { take_stack(header) });
            Err(Error {
                rule: args.broken_rule(CloneCall::Clone, errno),
                ..Step::Clone.failed(errno)
            })
        }
    }
}

/// The child's path.
unsafe extern "C" fn entry(header: *mut c_void) {
    let header = header.cast::<Header>();
    // SAFETY: `launch` wrote it, and it stays until the tid word is clear.
    let shared = unsafe { &*header };
    if !shared.flags.contains(CloneFlags::CHILD_CLEARTID) {
        // SAFETY: the word outlives the thread.
        let _ = unsafe { syscall(__NR_set_tid_address, [shared.tid_word.as_ptr() as usize]) };
    }
    if shared.handshake.arrive() == Verdict::Run {
        // SAFETY: the caller of `spawn` vouched for the body.
        shared.result.store(unsafe { (shared.body)(shared.argument) }, Release);
    }
    if shared.handshake.finish() {
        // SAFETY: the handle is gone, so the stack is this thread's alone.
        unsafe { take_stack(header).unmap_and_exit() }
    }
}

/// # Safety
///
/// Only once, and the header is not used after the stack is dropped.
unsafe fn take_stack(header: *const Header) -> Stack {
    // SAFETY: the header is still mapped, and no one else reads the stack out of it.
    unsafe { (&raw const (*header).stack).read() }
}

/// A bare thread that waits at the gate. Dropped unstarted, it exits without running its body.
#[derive(Debug)]
#[must_use = "a thread that is dropped unstarted never runs"]
pub struct Initialized(ManuallyDrop<Thread>);

impl Initialized {
    /// The thread that waits.
    pub fn thread(&self) -> &Thread {
        &self.0
    }

    /// Lets the thread run.
    pub fn start(self) -> Thread {
        self.0.header().handshake.start();
        // SAFETY: `self` is not dropped, so the handle is taken only here.
        unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).0) }
    }
}

impl Drop for Initialized {
    fn drop(&mut self) {
        self.0.header().handshake.cancel();
        // SAFETY: the field is not used again.
        unsafe { ManuallyDrop::take(&mut self.0) }.join();
    }
}

/// The handle of a bare thread. Dropping it detaches the thread, which then unmaps its own stack.
#[derive(Debug)]
pub struct Thread {
    header: *const Header,
    tid: u32,
}

// SAFETY: the handle touches only atomics until the thread is gone.
unsafe impl Send for Thread {}
// SAFETY: as above.
unsafe impl Sync for Thread {}

impl Thread {
    /// The kernel's id for the thread.
    pub fn tid(&self) -> u32 {
        self.tid
    }

    /// How far the thread has come.
    pub fn phase(&self) -> Phase {
        self.header().handshake.phase()
    }

    /// Waits until the thread is gone. Returns its result, and its stack for another use.
    pub fn join(self) -> (usize, Stack) {
        let this = ManuallyDrop::new(self);
        this.header().tid_word.wait();
        // SAFETY: the thread is gone and was never detached.
        (this.header().result.load(Acquire), unsafe { take_stack(this.header) })
    }

    fn header(&self) -> &Header {
        // SAFETY: the stack stays mapped for as long as there is a handle.
        unsafe { &*self.header }
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        if self.header().handshake.detach() {
            self.header().tid_word.wait();
            // SAFETY: the thread finished before the detach, so it left the stack to us.
            drop(unsafe { take_stack(self.header) });
        }
    }
}
