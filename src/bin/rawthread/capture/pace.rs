//! Makes a handshake, or a join, show in full.
//!
//! A side that finds the other already there makes no system call, so which calls a handshake takes
//! depends on who is quicker. Holding one thread until the other sleeps picks the order that takes all.

use std::thread;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::event::Event;
use super::stop::Stop;
use crate::event::Op;
use crate::target::proc::Fields;

/// How the tracer lets threads run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    Free,
    /// The first thread and its creator each reach their handshake before the other is ready.
    InTurns,
}

/// The thread that is to sleep, or end, before the other may go on.
enum Turn {
    BeforeClone,
    Creator { creator: Pid, child: Pid },
    Child { creator: Pid, child: Pid },
    Over,
}

pub struct Pacer {
    turn: Turn,
    held: Option<(Pid, Stop)>,
}

impl Pacer {
    pub fn new(pace: Pace) -> Self {
        Self { turn: if pace == Pace::Free { Turn::Over } else { Turn::BeforeClone }, held: None }
    }

    /// Resumes `tid`, which stopped for `event`, now or when its turn comes.
    pub fn resume(&mut self, tid: Pid, stop: Stop, event: &Event) {
        match (&self.turn, event) {
            (Turn::BeforeClone, &Event::Cloned { child, .. }) => {
                self.turn = Turn::Creator { creator: tid, child: Pid::from_raw(child) };
                stop.resume(tid);
            }
            (&Turn::Creator { child: early, .. } | &Turn::Child { creator: early, .. }, _)
                if tid == early =>
            {
                self.held = Some((tid, stop));
            }
            (Turn::Creator { .. } | Turn::Child { .. }, Event::Entered(Op::Futex(futex)))
                if futex.waits() =>
            {
                stop.resume(tid);
                wait_until_asleep(tid);
                self.pass_turn(tid);
            }
            _ => stop.resume(tid),
        }
    }

    /// Says that `tid` sleeps, or has ended.
    pub fn pass_turn(&mut self, tid: Pid) {
        self.turn = match self.turn {
            Turn::Creator { creator, child } if tid == creator => Turn::Child { creator, child },
            Turn::Child { child, .. } if tid == child => Turn::Over,
            _ => return,
        };
        if let Some((other, stop)) = self.held.take() {
            stop.resume(other);
        }
    }
}

/// A thread that has been resumed needs a CPU before it can go to sleep.
fn wait_until_asleep(tid: Pid) {
    const LIMIT: Duration = Duration::from_secs(1);
    let start = Instant::now();
    let runs = || Fields::status(tid.as_raw()).is_some_and(|it| it.word("State") == Some("R"));
    while runs() && start.elapsed() < LIMIT {
        thread::yield_now();
    }
}
