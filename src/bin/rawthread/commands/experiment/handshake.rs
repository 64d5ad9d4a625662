//! A thread that does not wait to be started.

#![allow(unsafe_code)]

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use rawthread::raw::{self, CloneArgs, CloneFlags, Handshake, Phase};

use super::task;
use super::trial::Experiment;
use super::trial::Trial::{With, Without};

pub const NO_HANDSHAKE: Experiment = Experiment {
    name: "no-handshake",
    setup: "A slow creator records the new tid, and the thread looks itself up.",
    trials: &[
        With("a handshake", || look_up(Some(&Handshake::new()))),
        Without("a handshake", || look_up(None)),
    ],
};

fn look_up(handshake: Option<&Handshake>) -> Result<String> {
    let record = AtomicU32::new(0);
    let (mut own, mut found) = (0, 0);
    let body = || {
        let _ = handshake.map(Handshake::arrive);
        (own, found) = (raw::tid(), record.load(Relaxed));
    };
    let set_up = |tid| {
        // As slow as a scheduler may make it: the child gets as far as it can.
        let waits = || handshake.is_some_and(|gate| gate.phase() == Phase::Initialized);
        task::until(|| waits() || task::is_gone(tid));
        record.store(tid, Relaxed);
        if let Some(gate) = handshake {
            gate.start();
        }
    };
    // SAFETY: the body uses only atomics and the raw layer.
    unsafe { task::beside(|stack| CloneArgs::new(CloneFlags::MINIMAL, stack), body, set_up) }?;
    let when = if found == own { "after" } else { "before" };
    Ok(format!("thread {own} finds {found}: it ran {when} it was set up"))
}
