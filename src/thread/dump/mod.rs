//! A report on every thread, in the manner of `jstack`.

mod sample;
mod unwind;

use std::fmt::{self, Write};

pub(super) use sample::start_again;

use super::control::blocking;
use super::{State, Thread, threads};
use sample::Sampler;
use unwind::Unwinder;

/// Describes each of [`threads`]: name, tid, state, stack use and a backtrace.
///
/// Threads are sampled one after another, wherever they are: at a checkpoint, spinning or in a
/// system call. Each only copies its registers and stack; the caller does the unwinding. A thread
/// that does not answer within half a second is listed without a backtrace. Backtraces cover the
/// innermost 1 MiB of stack, up to 256 frames.
///
/// # Side effects
///
/// Each thread is sent one `SIGURG`, unless it blocks that signal. A system call that the kernel
/// never restarts, such as `poll` or `epoll_wait`, fails with `EINTR`, and `sigwait` may receive the
/// signal. Our handler is installed for the length of the call only, and passes other `SIGURG`s on.
pub fn dump() -> impl fmt::Display + fmt::Debug + Send + Sync + 'static {
    let (threads, mut unwinder) = (threads(), Unwinder::new());
    let states: Vec<_> = threads.iter().map(Thread::state).collect();
    // We may wait, for our turn and for answers, and that should keep no stopper waiting.
    let entries: Vec<_> = blocking(|| {
        let mut sampler = Sampler::begin();
        let take = |(thread, state)| Entry::take(thread, state, &mut sampler, &mut unwinder);
        threads.into_iter().zip(states).map(take).collect()
    });
    let mut text = format!("Threads: {}\n", entries.len());
    entries
        .iter()
        .try_for_each(|entry| write!(text, "\n{entry}"))
        .expect("a String takes any text");
    text
}

struct Entry {
    thread: Thread,
    state: State,
    /// The bytes in use, if the thread was on its own stack.
    used: Option<usize>,
    /// Code addresses, innermost first; or why there are none.
    frames: Result<Vec<usize>, &'static str>,
}

impl Entry {
    fn take(thread: Thread, state: State, sampler: &mut Sampler, unwinder: &mut Unwinder) -> Self {
        let sample = match state {
            State::Allocated | State::Initialized => Err("it has not started"),
            _ => sampler.sample(&thread),
        };
        let used = sample.as_ref().ok().and_then(|sample| sample.used);
        Self { used, frames: sample.map(|sample| unwinder.frames(sample)), thread, state }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let thread = &self.thread;
        write!(f, "{:?} #{}", thread.name().unwrap_or("<unnamed>"), thread.id().number())?;
        write!(f, "{} tid={}", if thread.is_daemon() { " daemon" } else { "" }, thread.tid())?;
        write!(f, " {}", self.state)?;
        if let Some(stack) = thread.stack_layout() {
            let used = self.used.map_or("?".to_owned(), |used| used.div_ceil(1024).to_string());
            write!(f, " stack={used}/{} KiB", stack.usable().len() / 1024)?;
        }
        writeln!(f)?;
        match &self.frames {
            Err(why) => writeln!(f, "    (no backtrace: {why})"),
            Ok(frames) => {
                frames.iter().try_for_each(|&address| write_frame(f, address))?;
                if frames.len() == unwind::MOST_FRAMES { writeln!(f, "    ...") } else { Ok(()) }
            }
        }
    }
}

/// One line for each function at `address`, inlined ones first.
fn write_frame(f: &mut fmt::Formatter<'_>, address: usize) -> fmt::Result {
    let mut lines = Vec::new();
    // `resolve` takes a return address, and looks just before it.
    backtrace::resolve(address.wrapping_add(1) as *mut _, |symbol| {
        let Some(name) = symbol.name() else { return };
        let place = symbol.filename().zip(symbol.lineno());
        let place = place.map(|(file, line)| format!(" ({}:{line})", file.display()));
        lines.push(format!("{name:#}{}", place.unwrap_or_default()));
    });
    if lines.is_empty() {
        lines.push(format!("{address:#x}"));
    }
    lines.iter().try_for_each(|line| writeln!(f, "    at {line}"))
}
