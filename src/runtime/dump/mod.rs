//! A report on every thread, in the manner of `jstack`.

mod objects;
mod report;
mod round;
mod sample;
mod sampler;
mod symbols;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::api::{State, Thread, blocking, threads};
use crate::process::ForkLocal;
use objects::{MOST_FRAMES, Objects};
pub use report::{Dump, Frame, MissingFrames, ThreadDump};
use sampler::{Sampler, Turn};
use symbols::Symbols;

/// One dump at a time.
static TURN: ForkLocal<Turn> = ForkLocal::new(Turn::new(), |unlocked| {
    FORKED_IN_A_DUMP.fetch_or(unlocked.is_none(), Relaxed);
    std::mem::forget(unlocked);
    Turn::new()
});
/// In the child of such a fork, the locks of the loader and of the symboliser may be held for good.
static FORKED_IN_A_DUMP: AtomicBool = AtomicBool::new(false);

/// Describes each of [`threads`]: name, tid, state, stack use and a backtrace. The result can be
/// read as data, or printed.
///
/// ```
/// use rawthread::{Builder, State};
///
/// let worker = Builder::new().name("worker".to_owned()).spawn(|| loop { rawthread::park() })?;
/// while worker.thread().state() != State::Parked {
///     rawthread::yield_now();
/// }
/// let dump = rawthread::dump();
/// let found = dump.threads.iter().find(|it| it.id == worker.thread().id()).unwrap();
/// assert_eq!(found.state, State::Parked);
/// assert!(found.frames.iter().flat_map(|it| &it.function).any(|name| name.contains("park")));
/// println!("{dump}");
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// Threads are sampled wherever they are: at a checkpoint, spinning or in a system call. Each only
/// copies its registers and stack; the caller does the unwinding. Once no answer has come for half a
/// second, the rest are listed without a backtrace. Backtraces cover the innermost 1 MiB of stack, up
/// to 256 frames. The caller needs about 64 KiB of stack.
///
/// # Side effects
///
/// Each thread is sent a `SIGURG`, unless it blocks that signal; where more than 16 MiB of stack are
/// to be copied, some get another. A system call that the kernel never restarts, such as `poll` or
/// `epoll_wait`, fails with `EINTR`, and `sigwait` may receive the signal. Our handler is installed
/// for the length of the call only. It passes other `SIGURG`s on to the program's, which then runs on
/// the signal stack; if there is none, pending ones are discarded.
pub fn dump() -> Dump {
    let threads = threads();
    let mut entries: Vec<_> = threads.iter().map(without_frames).collect();
    // We may wait, for our turn and for answers, and that should keep no stopper waiting.
    blocking(|| {
        let mut turn = TURN.lock();
        if FORKED_IN_A_DUMP.load(Relaxed) {
            entries.iter_mut().for_each(|it| it.missing_frames = Some(MissingFrames::ForkedInDump));
        } else {
            let started = threads.iter().zip(&mut entries);
            let (threads, mut entries): (Vec<_>, Vec<_>) =
                started.filter(|(_, entry)| entry.missing_frames.is_none()).unzip();
            add_frames(&mut turn, &threads, &mut entries);
        }
    });
    let left_out = thread_count().map(|all| all.saturating_sub(entries.len()));
    Dump { threads: entries, left_out }
}

fn thread_count() -> Option<usize> {
    /// The folder itself, and its parent's link to it.
    const OTHER_LINKS: u64 = 2;
    let links = fs::metadata("/proc/self/task").ok()?.nlink();
    Some(links.checked_sub(OTHER_LINKS).filter(|&threads| threads > 0)? as usize)
}

fn without_frames(thread: &Thread) -> ThreadDump {
    let state = thread.state();
    let is_unstarted = matches!(state, State::Allocated | State::Initialized);
    ThreadDump {
        id: thread.id(),
        name: thread.name().map(str::to_owned),
        tid: thread.tid(),
        is_daemon: thread.is_daemon(),
        state,
        stack_size: thread.stack_layout().map(|stack| stack.usable().len()),
        stack_used: None,
        frames: Vec::new(),
        missing_frames: is_unstarted.then_some(MissingFrames::NotStarted),
    }
}

fn add_frames(turn: &mut Turn, threads: &[&Thread], entries: &mut [&mut ThreadDump]) {
    let mut objects = Objects::copy();
    let mut backtraces = Vec::new();
    Sampler::begin(turn).sample(threads, |index, sample| match sample {
        Err(why) => entries[index].missing_frames = Some(why),
        Ok(sample) => {
            entries[index].stack_used = sample.position.used;
            backtraces.push((index, objects.backtrace(&sample)));
        }
    });
    // Names are slow to find, so that waits until the program has its handler back.
    let mut symbols = Symbols::default();
    for (index, addresses) in backtraces {
        let entry = &mut *entries[index];
        entry.missing_frames = match (entry.stack_used, addresses.len()) {
            (None, _) => Some(MissingFrames::OtherStack),
            (_, MOST_FRAMES) => Some(MissingFrames::TooDeep),
            _ => None,
        };
        addresses.into_iter().for_each(|it| entry.frames.extend_from_slice(symbols.frames_at(it)));
    }
}
