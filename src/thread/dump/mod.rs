//! A report on every thread, in the manner of `jstack`.

mod sample;
mod tables;
mod unwind;

use std::fmt::{self, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::control::blocking;
use super::fork::ForkLocal;
use super::{State, Thread, threads};
use sample::Sampler;
use tables::Tables;

/// One dump at a time.
static TURN: ForkLocal<Turn> = ForkLocal::new(Turn);
/// In the child of such a fork, the locks of the loader and of the symboliser may be held for good.
static FORKED_IN_A_DUMP: AtomicBool = AtomicBool::new(false);

struct Turn;

/// Describes each of [`threads`]: name, tid, state, stack use and a backtrace.
///
/// Threads are sampled one after another, wherever they are: at a checkpoint, spinning or in a
/// system call. Each only copies its registers and stack; the caller does the unwinding. A thread
/// that does not answer within half a second is listed without a backtrace. Backtraces cover the
/// innermost 1 MiB of stack, up to 256 frames. The caller needs about 64 KiB of stack.
///
/// # Side effects
///
/// Each thread is sent one `SIGURG`, unless it blocks that signal. A system call that the kernel
/// never restarts, such as `poll` or `epoll_wait`, fails with `EINTR`, and `sigwait` may receive the
/// signal. Our handler is installed for the length of the call only. It passes other `SIGURG`s on to
/// the program's, which then runs on the signal stack; if there is none, pending ones are discarded.
pub fn dump() -> impl fmt::Display + fmt::Debug + Send + Sync + 'static {
    let threads = threads();
    let mut entries: Vec<_> = threads.into_iter().map(Entry::new).collect();
    // We may wait, for our turn and for answers, and that should keep no stopper waiting.
    blocking(|| {
        let mut turn = TURN.lock();
        if !FORKED_IN_A_DUMP.load(Relaxed) {
            let (mut sampler, mut tables) = (Sampler::begin(&mut turn), Tables::copy());
            entries.iter_mut().for_each(|entry| entry.sample(&mut sampler, &mut tables));
        }
        let mut text = format!("Threads: {}\n", entries.len());
        entries
            .iter()
            .try_for_each(|entry| write!(text, "\n{entry}"))
            .expect("a String takes any text");
        text
    })
}

/// # Safety
///
/// As for [`ForkLocal::replace`].
pub(super) unsafe fn start_again() {
    FORKED_IN_A_DUMP.fetch_or(TURN.was_locked(), Relaxed);
    // SAFETY: passed on to the caller.
    unsafe { TURN.replace(Turn) }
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
    fn new(thread: Thread) -> Self {
        let frames = Err("this process was forked during a dump");
        Self { state: thread.state(), thread, used: None, frames }
    }

    fn sample(&mut self, sampler: &mut Sampler<'_>, tables: &mut Tables) {
        let sample = match self.state {
            State::Allocated | State::Initialized => Err("it has not started"),
            _ => sampler.sample(&self.thread),
        };
        self.used = sample.ok().and_then(|sample| sample.used);
        self.frames = sample.map(|sample| unwind::frames(sample, tables));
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
                match (self.used, frames.len()) {
                    (None, _) => writeln!(f, "    (no callers: it is not on its own stack)"),
                    (_, unwind::MOST_FRAMES) => writeln!(f, "    ..."),
                    _ => Ok(()),
                }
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
