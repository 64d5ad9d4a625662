//! The program that `explain` watches: it makes threads of one kind, and does nothing else.

#![allow(unsafe_code)]

use std::os::unix::fs::MetadataExt;
use std::time::Instant;
use std::{fs, hint, io, thread};

use anyhow::Result;
use clap::ValueEnum;
use linux_raw_sys::general::{__NR_nanosleep, __kernel_timespec};
use rawthread::raw;
use serde::{Deserialize, Serialize};
use syscalls::Sysno;

use super::attributes::Attributes;
use super::idle;
use super::maker::{Maker, Start};
use crate::model::BOUNDARY;
use crate::report::{Kind, nanoseconds};

/// How many warm spawns a median is taken of.
const ROUNDS: usize = 101;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Purpose {
    /// Make two threads, each between two boundary calls.
    Trace,
    /// Make three in the same way, whose function is empty.
    Count,
    /// Make threads that sleep for good, and print what they cost.
    Idle,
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
    // A large request makes malloc sort what the parsing of our arguments has freed. The first
    // `pthread_create` would else have to, with more instructions than all its own.
    drop(hint::black_box(Vec::<u8>::with_capacity(16 << 10)));
    match purpose {
        Purpose::Trace => {
            for start in [Start::Later, Start::AtOnce] {
                // SAFETY: the body makes one raw system call.
                unsafe { between_boundaries(&mut maker, nap, start) }?;
                outlive()?;
            }
        }
        Purpose::Count => {
            for _ in 0..3 {
                // SAFETY: the body is empty.
                unsafe { between_boundaries(&mut maker, || {}, Start::AtOnce) }?;
                outlive()?;
            }
        }
        Purpose::Idle => {
            maker.leaves_running = true;
            // SAFETY: the idle thread's body makes only raw system calls.
            let make = |body| unsafe { between_boundaries(&mut maker, body, Start::AtOnce) };
            let found = idle::measure(make)?;
            serde_json::to_writer(io::stdout(), &found)?;
        }
        Purpose::Time => {
            let mut time = |start| -> Result<u64> {
                maker.prepare()?;
                let began = Instant::now();
                // SAFETY: the body is empty.
                unsafe { maker.make(|| {}, start) }?;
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

/// # Safety
///
/// As for [`Maker::make`].
unsafe fn between_boundaries(maker: &mut Maker, body: fn(), start: Start) -> Result<()> {
    maker.prepare()?;
    mark_boundary();
    // SAFETY: as the caller promises.
    let made = unsafe { maker.make(body, start) };
    mark_boundary();
    made
}

fn mark_boundary() {
    const { assert!(matches!(BOUNDARY, Sysno::getppid)) };
    // SAFETY: the call only returns a number.
    unsafe { libc::getppid() };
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
