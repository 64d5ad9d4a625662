//! From a builder's options and a closure to a native thread: the first stop after `spawn`.
//!
//! It mirrors `spawn_unchecked` in Rust's `library/std/src/thread`.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::{io, mem};

use super::error::SpawnError;
use super::handle::{Initialized, JoinHandle};
use super::options::Options;
use super::owner::{Gated, Started};
use super::packet::pack;
use crate::host::{Host, Libc};
use crate::native::{self, Attributes, Built, Failure, GatedThread, Launch, NativeThread};
use crate::native::{Shape, StackSource};
use crate::overflow::SignalStack;
use crate::runtime::ScopeData;
use crate::runtime::api::Thread;
use crate::runtime::life::{self, Registered};

/// Makes a thread that runs `f` at once.
///
/// # Safety
///
/// What `f` and its result borrow outlives the thread and its handle.
pub(super) unsafe fn spawn<F, T>(
    mut options: Options,
    scope: Option<Arc<ScopeData>>,
    f: F,
) -> io::Result<JoinHandle<T>>
where
    F: FnOnce() -> T + Send,
    T: Send,
{
    // `pack` puts the closure on the heap. The launch is a function that calls it there, and the packet
    // gets its result.
    // SAFETY: only the thread has the launch and only the handle the packet, and a supplied stack stays
    // beside the thread.
    unsafe {
        let (launch, packet) = pack(f, scope.clone());
        match (make_running(&mut options, scope, launch), options.supplied_stack) {
            (Ok((native, thread)), stack) => {
                Ok(JoinHandle { started: Started::new(native, stack), thread, packet })
            }
            (Err(failure), stack) => Err(SpawnError::new(failure, stack).into()),
        }
    }
}

/// Makes a thread that waits at the gate, and returns when it is there.
///
/// # Safety
///
/// As for [`spawn`].
pub(super) unsafe fn create<F, T>(
    mut options: Options,
    scope: Option<Arc<ScopeData>>,
    f: F,
) -> io::Result<Initialized<T>>
where
    F: FnOnce() -> T + Send,
    T: Send,
{
    // SAFETY: as in `spawn`.
    unsafe {
        let (launch, packet) = pack(f, scope.clone());
        match (make_waiting(&mut options, scope, launch), options.supplied_stack) {
            (Ok((native, thread)), stack) => {
                Ok(Initialized { gated: Gated { thread: native, stack }, thread, packet })
            }
            (Err(failure), stack) => Err(SpawnError::new(failure, stack).into()),
        }
    }
}

/// # Safety
///
/// A stack that `options` supplies is kept for as long as the thread runs.
unsafe fn make_running(
    options: &mut Options,
    scope: Option<Arc<ScopeData>>,
    launch: Launch,
) -> Result<(NativeThread, Thread), Failure> {
    let (registered, built) = build(options, scope, launch)?;
    let life = registered.life(built.stack());
    registered.thread().mark_started();
    // SAFETY: the registry keeps `life`, and the caller the stack. A failure leaves no thread.
    let native = unsafe {
        match options.schedule.is_inherited() {
            true => built.spawn(life)?,
            // The schedule must be in force before the closure's first instruction.
            false => built.create(life, &options.schedule)?.start(),
        }
    };
    let thread = registered.made(native.tid());
    Ok((native, thread))
}

/// # Safety
///
/// As for [`make_running`].
unsafe fn make_waiting(
    options: &mut Options,
    scope: Option<Arc<ScopeData>>,
    launch: Launch,
) -> Result<(GatedThread, Thread), Failure> {
    let (registered, built) = build(options, scope, launch)?;
    let life = registered.life(built.stack());
    // SAFETY: the registry keeps `life`, and the caller the stack. A failure leaves no thread.
    let native = unsafe { built.create(life, &options.schedule) }?;
    let thread = registered.made(native.thread().tid());
    native.wait_until_initialized();
    Ok((native, thread))
}

/// All that comes before the `clone`.
fn build(
    options: &mut Options,
    scope: Option<Arc<ScopeData>>,
    launch: Launch,
) -> Result<(Registered, Built), Failure> {
    // Check options. Check and prepare libc. Watch stack, which is to install the fault handler.
    let shape = options.check()?;
    Host::get()?;
    life::prepare()?;

    let attributes = Attributes {
        stack: stack_source(options, shape)?,
        residence: options.residence(),
        flags: options.clone_flags(),
        signal_mask: options.signal_mask,
    };
    let registered = Registered::new(Thread::allocated(mem::take(&mut options.traits), scope));
    Ok((registered, native::build(&attributes, launch)?))
}

/// Each of our threads has a signal stack, for the fault handler to run on.
fn stack_source(options: &mut Options, shape: Shape) -> Result<StackSource, Failure> {
    let signal_stack = SignalStack::size();
    Ok(match &mut options.supplied_stack {
        None => {
            StackSource::Mapped(Shape { sizes: shape.sizes.signal_stack(signal_stack), ..shape })
        }
        Some(stack) => StackSource::Supplied {
            layout: stack.guard(shape.sizes, Host::get()?.area_size(), options.lock_stack)?,
            signal_stack,
        },
    })
}
