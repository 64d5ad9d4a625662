//! The program that `explain` watches: it makes threads of one kind, and does nothing else.

use std::os::unix::fs::MetadataExt;
use std::time::Instant;
use std::{fs, io, thread};

use anyhow::Result;
use clap::ValueEnum;
use linux_raw_sys::general::{__NR_nanosleep, __kernel_timespec};
use rawthread::raw;
use serde::{Deserialize, Serialize};

use super::attributes::Attributes;
use super::maker::{Maker, Start};
use crate::model::BOUNDARY;
use crate::report::{Kind, nanoseconds};

/// How many warm spawns a median is taken of.
const ROUNDS: usize = 101;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Purpose {
    /// Make two threads, each between two boundary calls.
    Trace,
    /// Print what is [`Measured`].
    Time,
}

/// What a tracer cannot tell: how long a spawn and join take without one, and where the zones meet.
#[derive(Serialize, Deserialize)]
pub struct Measured {
    pub first_ns: u64,
    pub warm_ns: u64,
    /// Warm, for the kind whose handshake is optional.
    pub handshake_ns: Option<u64>,
    pub red_zone: Option<u64>,
}

pub fn run(kind: Kind, purpose: Purpose, attributes: &Attributes) -> Result<()> {
    let mut maker = Maker::new(kind, attributes)?;
    let outlive = || if attributes.detached { wait_until_alone() } else { Ok(()) };
    match purpose {
        Purpose::Trace => {
            for start in [Start::Later, Start::AtOnce] {
                maker.prepare()?;
                mark_boundary();
                let made = maker.make(nap, start);
                mark_boundary();
                made?;
                outlive()?;
            }
        }
        Purpose::Time => {
            let mut time = |start| -> Result<u64> {
                maker.prepare()?;
                let began = Instant::now();
                maker.make(|| {}, start)?;
                outlive()?;
                Ok(nanoseconds(began.elapsed()))
            };
            let first_ns = time(Start::AtOnce)?;
            let mut median = |start| -> Result<u64> {
                let mut times = (0..ROUNDS).map(|_| time(start)).collect::<Result<Vec<_>>>()?;
                Ok(*times.select_nth_unstable(ROUNDS / 2).1)
            };
            let warm_ns = median(Start::AtOnce)?;
            let handshake_ns =
                (kind == Kind::Rawthread).then(|| median(Start::Later)).transpose()?;
            let measured = Measured { first_ns, warm_ns, handshake_ns, red_zone: maker.red_zone };
            serde_json::to_writer(io::stdout(), &measured)?;
        }
    }
    Ok(())
}

fn mark_boundary() {
    // SAFETY: the call only returns a number.
    let _ = unsafe { raw::syscall(BOUNDARY.id() as u32, []) };
}

/// A thread's function. It shows in the trace, and gives the creator time to begin its join.
fn nap() {
    let time = __kernel_timespec { tv_sec: 0, tv_nsec: 2_000_000 };
    // SAFETY: the kernel only reads the time.
    let _ = unsafe { raw::syscall(__NR_nanosleep, [&raw const time as usize, 0]) };
}

/// A detached thread cannot be waited for, but `/proc` counts it.
fn wait_until_alone() -> io::Result<()> {
    const LINKS_WHEN_ALONE: u64 = 3;
    while fs::metadata("/proc/self/task")?.nlink() > LINKS_WHEN_ALONE {
        thread::yield_now();
    }
    Ok(())
}
