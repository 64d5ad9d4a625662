//! Waiting for all threads but the daemons.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::away::blocking;
use super::current::current;
use super::identity::Thread;
use super::registry::{self, Registry};

/// Waits until every other thread has ended, except [daemons](crate::Builder::daemon) and threads
/// that have not been started. This is what a JVM does before it exits.
///
/// Non-daemon threads that call this at the same time do not wait for each other.
pub fn wait_for_non_daemons() {
    let caller = current();
    let is_awaited = |thread: &&Thread| !thread.is_daemon() && thread.inner().is_started();
    let waits = |thread: &Thread| thread.inner().waits_for_all.load(Relaxed);
    let is_done = |registry: &Registry| {
        let awaited = || registry.members().filter(is_awaited);
        if caller.is_daemon() {
            return awaited().next().is_none();
        }
        // The non-daemons that are here are let go together.
        if waits(&caller) && awaited().all(waits) {
            awaited().for_each(|thread| thread.inner().waits_for_all.store(false, Relaxed));
            caller.inner().waits_for_all.store(false, Relaxed);
            registry::announce_change();
        }
        !waits(&caller)
    };
    blocking(|| {
        let registry = registry::lock();
        caller.inner().waits_for_all.store(!caller.is_daemon(), Relaxed);
        drop(registry);
        while !registry::done_or_sleep(Duration::MAX, is_done) {}
    });
}
