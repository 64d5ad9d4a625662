//! The program that `explain` watches: it makes threads of one kind, and does nothing else.

use std::ffi::c_void;
use std::io::{self, Write};
use std::time::{Duration, Instant};
use std::{mem, ptr};

use anyhow::{Context, Result};
use clap::ValueEnum;
use linux_raw_sys::general::{__NR_nanosleep, __kernel_timespec};
use rawthread::raw::{self, CloneFlags, Guard, Stack, StackSizes, bare};

use crate::model::BOUNDARY;
use crate::report::Kind;

/// How many warm spawns the median is taken of.
const ROUNDS: usize = 101;
const BARE_STACK: usize = 2 << 20;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Purpose {
    /// Make two threads, each between two boundary calls.
    Trace,
    /// Print the nanoseconds of the first spawn and join, and of a warm one.
    Time,
}

pub fn run(kind: Kind, purpose: Purpose, stack_size: Option<usize>) -> Result<()> {
    let mut maker = Maker { kind, stack_size, bare_stack: None };
    match purpose {
        Purpose::Trace => {
            for _ in ["first", "warm"] {
                mark_boundary();
                maker.spawn_and_join(nap)?;
                mark_boundary();
            }
        }
        Purpose::Time => {
            let mut time = || -> Result<Duration> {
                let start = Instant::now();
                maker.spawn_and_join(|| {})?;
                Ok(start.elapsed())
            };
            let first = time()?;
            let mut warm = (0..ROUNDS).map(|_| time()).collect::<Result<Vec<_>>>()?;
            warm.sort();
            writeln!(io::stdout(), "{} {}", first.as_nanos(), warm[ROUNDS / 2].as_nanos())?;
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

struct Maker {
    kind: Kind,
    stack_size: Option<usize>,
    /// A bare thread has no cache but its caller.
    bare_stack: Option<Stack>,
}

impl Maker {
    /// `body` keeps to the rules for bare threads.
    fn spawn_and_join(&mut self, body: fn()) -> Result<()> {
        macro_rules! with_builder {
            ($builder:expr) => {{
                let builder =
                    self.stack_size.into_iter().fold($builder, |b, size| b.stack_size(size));
                builder.spawn(body)?.join().ok().context("the thread panicked")
            }};
        }
        match self.kind {
            Kind::Pthread => self.pthread(body),
            Kind::Std => with_builder!(std::thread::Builder::new()),
            Kind::Rawthread => with_builder!(rawthread::Builder::new()),
            Kind::Bare => self.bare(body),
        }
    }

    fn pthread(&self, body: fn()) -> Result<()> {
        extern "C" fn start(body: *mut c_void) -> *mut c_void {
            call(body);
            ptr::null_mut()
        }
        let check =
            |errno| if errno == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(errno)) };
        // SAFETY: the attributes are initialised before use and own no memory, and the thread is
        // joined once.
        unsafe {
            let (mut thread, mut attributes) = mem::zeroed();
            check(libc::pthread_attr_init(&mut attributes))?;
            if let Some(size) = self.stack_size {
                check(libc::pthread_attr_setstacksize(&mut attributes, size))
                    .context("the stack is smaller than PTHREAD_STACK_MIN")?;
            }
            check(libc::pthread_create(&mut thread, &attributes, start, body as *mut c_void))
                .context("pthread_create failed")?;
            Ok(check(libc::pthread_join(thread, ptr::null_mut()))?)
        }
    }

    fn bare(&mut self, body: fn()) -> Result<()> {
        let sizes = StackSizes::new(self.stack_size.unwrap_or(BARE_STACK));
        let stack =
            self.bare_stack.take().map_or_else(|| Stack::map(sizes, Guard::Mprotect), Ok)?;
        // SAFETY: the body is `nap` or empty, so it uses no thread-local.
        let thread = unsafe { bare::create(stack, CloneFlags::USABLE, call, body as *mut c_void) }?;
        self.bare_stack = Some(thread.start().join().1);
        Ok(())
    }
}

fn call(body: *mut c_void) -> usize {
    // SAFETY: both callers, above, made the pointer from a `fn()`.
    let body = unsafe { mem::transmute::<*mut c_void, fn()>(body) };
    body();
    0
}
