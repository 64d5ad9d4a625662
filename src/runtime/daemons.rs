//! Waiting for all threads but the daemons.

use std::time::Duration;

use super::away::blocking;
use super::current::current;
use super::identity::Thread;
use super::registry::{Registry, lock};

/// Waits until every other thread has ended, except [daemons](crate::Builder::daemon) and threads
/// that have not been started. This is what a JVM does before it exits.
///
/// Non-daemon threads that call this at the same time do not wait for each other.
pub fn wait_for_non_daemons() {
    let caller = current();
    blocking(|| {
        let mut registry = lock();
        let awaited = |thread: &&Thread| !thread.is_daemon() && thread.inner().is_started();
        if caller.is_daemon() {
            while registry.members().any(|thread| awaited(&thread)) {
                registry = Registry::sleep(registry, Duration::MAX);
            }
            return;
        }
        registry.waiting_for_all.push(caller.id());
        while registry.waiting_for_all.contains(&caller.id()) {
            if registry
                .members()
                .filter(awaited)
                .all(|it| registry.waiting_for_all.contains(&it.id()))
            {
                registry.waiting_for_all.clear();
                registry.announce_change();
            } else {
                registry = Registry::sleep(registry, Duration::MAX);
            }
        }
    });
}
