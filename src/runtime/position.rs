//! Taking a thread's registers and stack pointer, and showing them to other threads.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::raw::arch::{self, Position, SAVED_REGISTERS};

/// Calls `f` with the caller's position.
///
/// `f` runs in a frame of its own, below the assembly's. So while it runs, no value moves between the
/// caller's registers and its frame, and a scan of both misses none. Every function on the way here
/// from a public one is inlined, so that the registers are the user's and not ours.
#[inline(always)]
pub(super) fn with_position<F: FnOnce(&Position) -> T, T>(f: F) -> T {
    struct Call<F, T> {
        f: ManuallyDrop<F>,
        result: MaybeUninit<T>,
    }
    unsafe extern "C-unwind" fn run<F: FnOnce(&Position) -> T, T>(
        at: &Position,
        call: *mut c_void,
    ) {
        // SAFETY: it is the `Call` below, and this is its one use.
        let (f, result) = unsafe {
            let call = &mut *call.cast::<Call<F, T>>();
            (ManuallyDrop::take(&mut call.f), &mut call.result)
        };
        result.write(f(at));
    }
    let mut call = Call::<F, T> { f: ManuallyDrop::new(f), result: MaybeUninit::uninit() };
    // SAFETY: `run` gets the type that it expects, and has written the result if it returns.
    unsafe {
        arch::call_with_position(run::<F, T>, (&raw mut call).cast());
        call.result.assume_init()
    }
}

/// A copy of a thread's position at its safepoint; zeroes before its closure and after it.
///
/// The thread writes it before it becomes safe and after it has left, so the safepoint's word orders
/// it for a holder. It is atomic for a reader whose hold someone else lifts meanwhile.
#[derive(Default)]
pub(super) struct SharedPosition {
    registers: [AtomicUsize; SAVED_REGISTERS],
    stack_pointer: AtomicUsize,
}

impl SharedPosition {
    pub(super) fn get(&self) -> Position {
        Position {
            registers: self.registers.each_ref().map(|register| register.load(Relaxed)),
            stack_pointer: self.stack_pointer.load(Relaxed),
        }
    }

    pub(super) fn set(&self, position: &Position) {
        for (register, value) in self.registers.iter().zip(position.registers) {
            register.store(value, Relaxed);
        }
        self.stack_pointer.store(position.stack_pointer, Relaxed);
    }

    /// Returns the one before, which the thread puts back afterwards: it may be in a signal handler
    /// that has interrupted this very step.
    pub(super) fn replace(&self, position: &Position) -> Position {
        let before = self.get();
        self.set(position);
        before
    }
}
