//! From a builder's options and a closure to a native thread.

use std::io;
use std::sync::Arc;

use super::error::SpawnError;
use super::handle::{Initialized, JoinHandle};
use super::options::Options;
use super::owner::{Gated, Started};
use super::packet::pack;
use super::supplied::SuppliedStack;
use crate::host::{Host, Libc};
use crate::native::{self, Attributes, Failure, Launch, Observer, Shape, StackSource};
use crate::overflow::SignalStack;
use crate::runtime::api::Thread;
use crate::runtime::{ScopeData, life};

/// Makes a thread that runs `f` at once.
///
/// # Safety
///
/// What `f` and its result borrow outlives the thread and its handle.
pub(super) unsafe fn spawn<F, T>(
    options: Options,
    scope: Option<Arc<ScopeData>>,
    f: F,
) -> io::Result<JoinHandle<T>>
where
    F: FnOnce() -> T + Send,
    T: Send,
{
    // SAFETY: the thread and the handle are the two halves' only holders.
    let (launch, packet) = unsafe { pack(f, scope.clone()) };
    let (native, thread, stack) = make::<native::Thread>(options, scope, launch)?;
    Ok(JoinHandle { started: Started::new(native, stack), thread, packet })
}

/// Makes a thread that waits at the gate, and returns when it is there.
///
/// # Safety
///
/// As for [`spawn`].
pub(super) unsafe fn create<F, T>(
    options: Options,
    scope: Option<Arc<ScopeData>>,
    f: F,
) -> io::Result<Initialized<T>>
where
    F: FnOnce() -> T + Send,
    T: Send,
{
    // SAFETY: the thread and the handle are the two halves' only holders.
    let (launch, packet) = unsafe { pack(f, scope.clone()) };
    let (native, thread, stack) = make::<native::Initialized>(options, scope, launch)?;
    native.wait_until_initialized();
    Ok(Initialized { gated: Gated { thread: native, stack }, thread, packet })
}

/// The two kinds of native thread that can be made.
trait Made: Sized {
    const IS_STARTED: bool;

    /// Also returns the tid.
    ///
    /// # Safety
    ///
    /// As for [`native::spawn`].
    unsafe fn make(
        attributes: &Attributes<'_>,
        launch: Launch,
        observer: Observer,
    ) -> Result<(Self, u32), Failure>;
}

impl Made for native::Thread {
    const IS_STARTED: bool = true;

    unsafe fn make(
        attributes: &Attributes<'_>,
        launch: Launch,
        observer: Observer,
    ) -> Result<(Self, u32), Failure> {
        // SAFETY: it asks the same as this function.
        let thread = unsafe { native::spawn(attributes, launch, observer) }?;
        let tid = thread.tid();
        Ok((thread, tid))
    }
}

impl Made for native::Initialized {
    const IS_STARTED: bool = false;

    unsafe fn make(
        attributes: &Attributes<'_>,
        launch: Launch,
        observer: Observer,
    ) -> Result<(Self, u32), Failure> {
        // SAFETY: it asks the same as this function.
        let waiting = unsafe { native::create(attributes, launch, observer) }?;
        let tid = waiting.thread().tid();
        Ok((waiting, tid))
    }
}

/// A supplied stack comes back beside the thread, or else in the error.
fn make<N: Made>(
    mut options: Options,
    scope: Option<Arc<ScopeData>>,
    launch: Launch,
) -> Result<(N, Thread, Option<Box<SuppliedStack>>), SpawnError> {
    let steps = || {
        // Check options, check libc, watch stack.
        let shape = options.check()?;
        Host::get()?;
        life::prepare()?;

        let attributes = Attributes {
            stack: stack_source(&mut options, shape)?,
            residence: options.residence(),
            flags: options.clone_flags(),
            schedule: &options.schedule,
            signal_mask: options.signal_mask,
        };
        let thread = Thread::allocated(std::mem::take(&mut options.traits), scope);
        if N::IS_STARTED {
            thread.mark_started();
        }
        // SAFETY: the observer goes to one thread, and a failure leaves none. Our callers keep a
        // supplied stack beside the thread.
        let native =
            unsafe { life::observe(&thread, |observer| N::make(&attributes, launch, observer)) }?;
        Ok((native, thread))
    };
    match steps() {
        Ok((native, thread)) => Ok((native, thread, options.supplied_stack)),
        Err(failure) => Err(SpawnError::new(failure, options.supplied_stack)),
    }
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
