//! Stands in for `raw::futex`: the same names, on loom's atomics.

use std::ops::Deref;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use loom::sync::{Condvar, Mutex};

pub enum Kind {
    Private,
    Shared,
}

/// loom's types cannot be made in a `const fn`, so they are made on first use. That must be before
/// the word is shared.
#[derive(Debug, Default)]
pub struct AtomicU32 {
    initial: u32,
    model: OnceLock<(loom::sync::atomic::AtomicU32, Mutex<()>, Condvar)>,
}

impl AtomicU32 {
    pub const fn new(initial: u32) -> Self {
        Self { initial, model: OnceLock::new() }
    }

    fn model(&self) -> &(loom::sync::atomic::AtomicU32, Mutex<()>, Condvar) {
        self.model.get_or_init(|| (self.initial.into(), Mutex::new(()), Condvar::new()))
    }
}

impl Deref for AtomicU32 {
    type Target = loom::sync::atomic::AtomicU32;

    fn deref(&self) -> &Self::Target {
        &self.model().0
    }
}

/// It never times out, so a lost wake-up shows as a deadlock.
pub fn wait(word: &AtomicU32, expected: u32, _: Kind, _: Option<Duration>) {
    let (value, queue, woken) = word.model();
    let queue = queue.lock().unwrap();
    if value.load(Relaxed) == expected {
        drop(woken.wait(queue));
    }
}

pub fn wake_all(word: &AtomicU32, _: Kind) {
    let (_, queue, woken) = word.model();
    let _queue = queue.lock().unwrap();
    woken.notify_all();
}
