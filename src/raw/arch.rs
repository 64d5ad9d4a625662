//! The routines in `asm/`, chosen once for the architecture.
//!
//! They are naked functions, so their symbols are mangled and two versions of the crate link into
//! one program.

#![cfg_attr(target_env = "musl", allow(dead_code, reason = "some serve only glibc"))]
#![allow(unsafe_code)]

use core::ffi::c_void;
use core::mem::offset_of;

use linux_raw_sys::general::{__NR_clone, __NR_clone3, __NR_exit, __NR_munmap, clone_args};

/// The first function of a new thread. When it returns, the thread exits.
pub type Entry = unsafe extern "C" fn(argument: *mut c_void);

/// A function that `pthread_exit` or a cancellation may leave by unwinding.
pub(crate) type Unwinding = unsafe extern "C-unwind" fn(argument: *mut c_void);

/// The two functions of glibc that [`run_then_exit`] calls.
#[repr(C)]
pub(crate) struct JumpCalls {
    /// `__sigsetjmp`.
    pub(crate) set_jump: usize,
    /// `__pthread_register_cancel`.
    pub(crate) register: usize,
}

/// How many registers a call leaves unchanged, apart from the stack pointer.
pub(crate) const SAVED_REGISTERS: usize = if cfg!(target_arch = "x86_64") { 6 } else { 19 };

/// Where a function stands at a call. All that it keeps across the call is in these registers, or
/// on the stack from there up.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct Position {
    pub(crate) registers: [usize; SAVED_REGISTERS],
    pub(crate) stack_pointer: usize,
}

/// What [`call_with_position`] calls.
pub(crate) type AtPosition = unsafe extern "C-unwind" fn(&Position, argument: *mut c_void);

#[cfg(target_arch = "x86_64")]
macro_rules! source {
    () => {
        include_str!("../../asm/x86_64.s")
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! source {
    () => {
        include_str!("../../asm/aarch64.s")
    };
}

/// Defines each function as the part of the source file that bears its name.
macro_rules! routines {
    (extern $abi:literal: $($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        $(#[$doc])*
        #[unsafe(naked)]
        pub(crate) unsafe extern $abi fn $name($($argument: $type),*) $(-> $result)? {
            core::arch::naked_asm!(
                concat!(".irp routine, ", stringify!($name)),
                source!(),
                ".endr",
                thread_start = sym thread_start,
                MARK = const super::marks::CLONE,
                SYS_CLONE = const __NR_clone,
                SYS_CLONE3 = const __NR_clone3,
                SYS_EXIT = const __NR_exit,
                SYS_MUNMAP = const __NR_munmap,
                CLONE_ARGS_SIZE = const size_of::<clone_args>(),
                FLAGS = const offset_of!(clone_args, flags),
                STACK = const offset_of!(clone_args, stack),
                STACK_SIZE = const offset_of!(clone_args, stack_size),
                PARENT_TID = const offset_of!(clone_args, parent_tid),
                CHILD_TID = const offset_of!(clone_args, child_tid),
                TLS = const offset_of!(clone_args, tls),
            )
        }
    )*};
}

routines! {
    extern "C":
    /// Any system call. Returns the kernel's answer: an error is `-errno`.
    fn syscall(number: usize, arguments: &[usize; 6]) -> isize;
    /// `clone`. Returns in the creator only; the child goes on in `thread_start`.
    fn clone(args: &clone_args, entry: Entry, argument: *mut c_void) -> isize;
    /// The same through `clone3`.
    fn clone3(args: &clone_args, entry: Entry, argument: *mut c_void) -> isize;
    /// Calls the entry function, then exits the thread. Only the two above jump here.
    fn thread_start() -> !;
    /// `munmap`, then `exit`, without touching the stack.
    fn unmap_and_exit(address: usize, length: usize) -> !;
    /// The calling thread's thread pointer. On x86_64 a libc must have set it.
    fn thread_pointer() -> usize;
    /// Takes about 200 cycles, and little of the processor.
    fn idle();
    /// The word at `address`. Unlike a load in Rust, it may be uninitialised or changing.
    fn peek(address: usize) -> usize;
    /// The first 128 bytes from `start` that are not all zero, or `end`. Both are multiples of 128.
    /// It reads as `peek` does.
    fn skip_zeroes(start: usize, end: usize) -> usize;
    /// Gives the calling thread the floating-point state that a process starts with.
    fn reset_float_state();
    /// Turns SME's ZA storage off. On aarch64 the processor must have SME.
    fn stop_matrix_unit();
    /// Whether the processor keeps a second copy of the calling thread's return addresses.
    fn has_shadow_stack() -> bool;
    /// Zeroes the calling thread's stack from `address` up to the stack pointer.
    fn zero_stack_from(address: usize);
    /// Calls `function`, with the stack pointer moved down to `address` if it is above that.
    #[cfg_attr(not(feature = "pthread-fallback"), allow(dead_code))]
    fn call_below(address: usize, function: Entry, argument: *mut c_void);
}

routines! {
    extern "C-unwind":
    /// Calls `body`, then `exit`. A `pthread_exit` in either of them goes on with `exit`.
    fn run_then_exit(calls: &JumpCalls, body: Unwinding, exit: Unwinding, argument: *mut c_void);
    /// Calls `function` with the caller's position, and `argument`.
    fn call_with_position(function: AtPosition, argument: *mut c_void);
}

/// An address in the caller's frame, which is as near the stack pointer as we need.
#[inline(always)]
pub(crate) fn stack_pointer() -> usize {
    let marker = 0u8;
    core::hint::black_box(&raw const marker) as usize
}
