//! Carries a closure to its thread, and its result back, in one allocation.
//!
//! It mirrors `Packet` in Rust's `library/std/src/thread`.

#![allow(unsafe_code)]

use std::any::Any;
use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::io::{self, Write};
use std::mem::{self, MaybeUninit};
use std::panic::{AssertUnwindSafe, RefUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::Result;

use crate::native::{Launch, Lost};
use crate::overflow::{self, Watch};
use crate::runtime::{self, ScopeData, hooks};

/// The thread and its handle each hold one. The handle does not know the closure's type.
///
/// It needs no lock. The thread has the cells until it drops its count, and the handle touches them
/// only after a join, or as the last holder.
pub(super) struct Packet<T, Closure: ?Sized = dyn Send> {
    scope: Option<Arc<ScopeData>>,
    outcome: UnsafeCell<Outcome>,
    /// Apart from the outcome, so that a large one is written in place and never moved on the stack.
    value: UnsafeCell<MaybeUninit<T>>,
    /// A `MaybeUninit`, which the launch empties.
    closure: Closure,
}

enum Outcome {
    /// The closure has not ended, or the result has been taken.
    None,
    /// The packet has a value.
    Returned,
    Panicked(Box<dyn Any + Send>),
}

// SAFETY: the closure is `Send`, and the cells have one user at a time.
unsafe impl<T: Send, Closure: ?Sized> Send for Packet<T, Closure> {}
// SAFETY: as above.
unsafe impl<T: Send, Closure: ?Sized> Sync for Packet<T, Closure> {}
// A panic leaves no cell half changed.
impl<T, Closure: ?Sized> RefUnwindSafe for Packet<T, Closure> {}

type Whole<F, T> = Packet<T, MaybeUninit<F>>;

/// Returns the thread's half and the handle's.
///
/// # Safety
///
/// What `f` and `T` borrow outlives both halves.
pub(super) unsafe fn pack<F, T>(f: F, scope: Option<Arc<ScopeData>>) -> (Launch, Arc<Packet<T>>)
where
    F: FnOnce() -> T + Send,
    T: Send,
{
    if let Some(scope) = &scope {
        scope.one_more();
    }
    let mut packet = Arc::<Whole<F, T>>::new_uninit();
    let new = Arc::get_mut(&mut packet).expect("it is new").as_mut_ptr();
    // SAFETY: each field that needs a value gets one. The launch has a count and the closure, both of
    // which `run` and `discard` use up. The handle's half never touches the closure, whose type it lacks.
    unsafe {
        (&raw mut (*new).scope).write(scope);
        (&raw mut (*new).outcome).write(UnsafeCell::new(Outcome::None));
        (&raw mut (*new).closure).cast::<F>().write(f);
        let packet = packet.assume_init();
        let argument = Arc::into_raw(Arc::clone(&packet)).cast_mut().cast();
        let erased: Arc<Packet<T, dyn Send + '_>> = packet;
        (
            Launch::new(run::<F, T>, discard::<F, T>, argument),
            mem::transmute::<Arc<Packet<T, dyn Send + '_>>, Arc<Packet<T>>>(erased),
        )
    }
}

/// All that a thread runs of its owner's code. It catches their panics.
///
/// # Safety
///
/// `packet` is the launch's argument.
unsafe extern "C-unwind" fn run<F: FnOnce() -> T, T>(packet: *mut c_void) {
    // SAFETY: this is the launch's count.
    let packet = unsafe { Arc::from_raw(packet.cast::<Whole<F, T>>()) };
    let (outcome, value) = (packet.outcome.get(), packet.value.get().cast::<T>());
    let mut hooks = hooks::Entered::default();
    let mut entered = false;
    let ran = catch_unwind(AssertUnwindSafe(|| {
        hooks.enter();
        entered = true;
        // SAFETY: the closure is read only here, and the cells are ours.
        __rust_begin_short_backtrace(|| unsafe { value.write(packet.closure.as_ptr().read()()) });
    }));
    // What follows, from hooks to destructors, has nowhere to unwind to.
    Watch::with(Watch::stop_delivery);
    if !entered {
        // SAFETY: a hook panicked before the closure was read.
        or_abort("closure", || unsafe { drop(packet.closure.as_ptr().read()) });
    }
    // SAFETY: the cells are ours, and the value is there if the closure returned.
    unsafe {
        *outcome = match (ran, hooks.leave()) {
            (Ok(()), None) => Outcome::Returned,
            (Ok(()), Some(payload)) => {
                or_abort("result", || value.drop_in_place());
                Outcome::Panicked(payload)
            }
            (Err(payload), second) => {
                or_abort("second panic", || drop(second));
                Outcome::Panicked(payload)
            }
        };
    }
}

/// # Safety
///
/// `packet` is the launch's argument.
unsafe fn discard<F, T>(packet: *mut c_void) {
    // SAFETY: this is the launch's count, and the closure has not been read.
    unsafe {
        let packet = Arc::from_raw(packet.cast::<Whole<F, T>>());
        drop(packet.closure.as_ptr().read());
    }
}

/// A panic's short backtrace ends at a frame of this name.
#[inline(never)]
fn __rust_begin_short_backtrace(f: impl FnOnce()) {
    f();
    // Keeps the call from becoming a jump.
    std::hint::black_box(());
}

/// Drops the thread's `what`, where a panic would have nowhere to go.
fn or_abort(what: &str, drop: impl FnOnce()) {
    // The payload is kept, since dropping it could panic too.
    if let Err(_payload) = catch_unwind(AssertUnwindSafe(|| overflow::contained(drop))) {
        let _ = writeln!(io::stderr(), "fatal: a thread's {what} panicked when it was dropped");
        std::process::abort();
    }
}

impl<T> Packet<T> {
    /// The result of a join.
    ///
    /// # Safety
    ///
    /// `joined` is what joining the packet's thread gave.
    pub(super) unsafe fn take(&self, joined: std::result::Result<(), Lost>) -> Result<T> {
        if joined == Err(Lost::Forked) {
            return Err(Box::new("the thread was made before this process forked"));
        }
        // SAFETY: the thread is gone, so the cells are ours.
        match unsafe { self.outcome.get().replace(Outcome::None) } {
            // SAFETY: the value is there, and the outcome no longer says so.
            Outcome::Returned => Ok(unsafe { self.value.get().cast::<T>().read() }),
            Outcome::Panicked(payload) => Err(payload),
            Outcome::None => panic!("the thread exited without leaving a result"),
        }
    }
}

impl<T, Closure: ?Sized> Drop for Packet<T, Closure> {
    fn drop(&mut self) {
        let outcome = mem::replace(self.outcome.get_mut(), Outcome::None);
        let unseen_panic = matches!(outcome, Outcome::Panicked(_));
        // The scope must not end before what the result borrows is let go, even by unwinding.
        or_abort("result", || match outcome {
            // SAFETY: the value is there, and is not used again.
            Outcome::Returned => unsafe { self.value.get_mut().assume_init_drop() },
            other => drop(other),
        });
        runtime::sweep();
        if let Some(scope) = &self.scope {
            scope.result_dropped(unseen_panic);
        }
    }
}
