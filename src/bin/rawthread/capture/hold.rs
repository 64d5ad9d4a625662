//! Holds some threads still at one moment, and reads each.
//!
//! None goes on before all have stopped, and each goes on as soon as it has been read. That is enough
//! for a cycle of waits to be a true one: its last thread to be read has been held all along, so the
//! one that waits for it has not moved, nor has the one that waits for that.

use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::leave::PATIENCE;
use super::observe::Observer;
use super::observe::position::Wanted;
use super::stop::Stop;
use crate::target::stopped::Stopped;

/// What the last look cost the process.
#[derive(Clone, Copy, Default)]
pub struct Held {
    pub threads: usize,
    /// From the first one's stop to the last one's release.
    pub time: Duration,
}

/// Someone who can stop threads, and has an [`Observer`] that knows them.
pub trait Holder<'a> {
    fn observer(&mut self) -> &mut Observer<'a>;

    /// Asks the thread to stop. `false` if it cannot be.
    fn halt(&mut self, tid: Pid) -> bool;

    /// How it has stopped, or `None` if it never will.
    fn poll(&mut self, tid: Pid) -> Poll<Option<Stop>>;

    fn release(&mut self, tid: Pid, stop: Stop);
}

/// Tells where each living thread is.
pub fn look_at_all<'a>(holder: &mut impl Holder<'a>) -> Held {
    let mut wanted = holder.observer().glance_at_all();
    let tid = |it: &Wanted| Pid::from_raw(it.tid);
    let start = Instant::now();
    let mut awaited: Vec<_> =
        (0..wanted.len()).filter(|&it| holder.halt(tid(&wanted[it]))).collect();
    let mut stops = vec![None; wanted.len()];
    loop {
        awaited
            .retain(|&it| holder.poll(tid(&wanted[it])).map(|stop| stops[it] = stop).is_pending());
        if awaited.is_empty() || start.elapsed() > PATIENCE {
            break;
        }
        thread::sleep(Duration::from_micros(50));
    }
    for (wanted, stop) in wanted.iter_mut().zip(&stops).rev() {
        let Some(stop) = *stop else { continue };
        holder.observer().look_closely(wanted, stop == Stop::Suspended);
        if stop != Stop::Suspended {
            let _ = Stopped(tid(wanted)).restart_interrupted_call();
        }
        holder.release(tid(wanted), stop);
    }
    let held = Held { threads: stops.iter().flatten().count(), time: start.elapsed() };
    for wanted in wanted {
        holder.observer().settle(wanted);
    }
    held
}
