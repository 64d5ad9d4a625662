//! Zones, a signal stack and a watch for a thread that someone else made.
//!
//! `attach` and [`catch`](super::catch) both need them, and may overlap in any order, so they share
//! one set.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;

use super::zones::{NoZones, Sizing, Zones};
use super::{SignalStack, Watch, install_handler};
use crate::raw::{Stack, Step};

thread_local! {
    /// No destructor: it must outlast the others, which can overflow too.
    static PARTS: ManuallyDrop<RefCell<Option<Parts>>> = const { ManuallyDrop::new(RefCell::new(None)) };
    static AT_EXIT: KeepSignalStack = const { KeepSignalStack };
}

/// Keeps the calling thread protected, until its last one is dropped.
pub(crate) struct Protection(PhantomData<*const ()>);

impl Protection {
    /// `sizes` counts only if the thread has no protection yet.
    pub(crate) fn new(sizes: Sizing<'_>) -> Result<Self, NoZones> {
        if let Some(shared) = Self::share() {
            return Ok(shared);
        }
        let parts = Parts::new(sizes)?;
        PARTS.with(|it| it.replace(Some(parts)));
        Ok(Self(PhantomData))
    }

    /// One more, if the thread has one.
    pub(super) fn share() -> Option<Self> {
        PARTS.with(|it| it.try_borrow_mut().ok()?.as_mut().map(|parts| parts.users += 1))?;
        Some(Self(PhantomData))
    }

    /// Has [`keep_signal_stack`] run among the destructors of thread-locals: before those that exist
    /// now, and before those of keys.
    pub(crate) fn last_until_exit(&self) {
        let _ = AT_EXIT.try_with(|_| ());
    }
}

impl Drop for Protection {
    fn drop(&mut self) {
        let is_last = |parts: &mut Parts| {
            parts.users -= 1;
            parts.users == 0
        };
        drop(PARTS.with(|it| it.borrow_mut().take_if(is_last)));
    }
}

/// Installs a protected thread's signal stack again, if it has none. When a std thread's closure
/// returns, std turns off whichever is installed.
pub(super) fn keep_signal_stack() {
    PARTS.with(|it| {
        if let Ok(Some(parts)) = it.try_borrow_mut().as_deref_mut() {
            parts.keep_signal_stack();
        }
    });
}

struct KeepSignalStack;

impl Drop for KeepSignalStack {
    fn drop(&mut self) {
        keep_signal_stack();
    }
}

/// Dropping this takes all of them away.
struct Parts {
    users: usize,
    /// Keeps the name that the watch points at.
    thread: std::thread::Thread,
    zones: Option<Zones>,
    signal_mapping: ManuallyDrop<Stack>,
    previous_signal_stack: SignalStack,
}

impl Parts {
    fn new(sizes: Sizing<'_>) -> Result<Self, NoZones> {
        install_handler().map_err(|errno| Step::WatchStack.failed(errno))?;
        let mapping = SignalStack::map()?;
        let zones = Zones::close(sizes)?;
        let stack = zones.stack;
        let parts = Self {
            users: 1,
            thread: std::thread::current(),
            zones: Some(zones),
            signal_mapping: ManuallyDrop::new(mapping),
            previous_signal_stack: SignalStack::current(),
        };
        // SAFETY: the parts keep both stacks and the name, and end the watch when they are dropped.
        let watched = unsafe {
            Watch::begin(stack, parts.thread.name());
            Watch::with(Watch::show_to_handler).and_then(|()| parts.signal_stack().install())
        };
        watched.map_err(|errno| Step::WatchStack.failed(errno))?;
        Ok(parts)
    }

    fn signal_stack(&self) -> SignalStack {
        SignalStack::of(&self.signal_mapping.layout())
    }

    fn keep_signal_stack(&mut self) {
        let current = SignalStack::current();
        if current.is_disabled() {
            // Whoever turned ours off has freed the one that it replaced.
            self.previous_signal_stack = current;
            // SAFETY: the mapping stays until `drop` has seen that it is not in use.
            let _ = unsafe { self.signal_stack().install() };
        }
    }
}

impl Drop for Parts {
    fn drop(&mut self) {
        // We may be inside the yellow zone, or about to be. Once it is open the watch can end.
        self.zones = None;
        Watch::with(Watch::end);
        // SAFETY: `new` installed it on this thread, or failed to, which `uninstall` sees. The field
        // is not used again.
        unsafe {
            if self.signal_stack().uninstall(self.previous_signal_stack) {
                ManuallyDrop::drop(&mut self.signal_mapping);
            }
        }
    }
}
