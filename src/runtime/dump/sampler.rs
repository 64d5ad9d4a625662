//! Gets a sample from each thread, by sending it a signal.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::thread::sleep;
use std::time::Duration;
use std::{fs, ptr};

use libc::{SIGURG, siginfo_t};

use super::report::MissingFrames;
use super::round::{Answer, ROOM, Round};
use super::sample::Sample;
use crate::overflow::{Handler, action, call_handler};
use crate::process::Deadline;
use crate::raw::syscall::signal_thread;
use crate::runtime::identity::Thread;
use crate::runtime::registry;

/// The round that is being answered.
static ROUND: AtomicPtr<Round> = AtomicPtr::new(ptr::null_mut());
/// How many handlers may be using a round. A handler counts itself and then reads `ROUND`; the
/// sampler clears `ROUND` and then reads the count. With `SeqCst`, one of them sees the other.
static ANSWERING: AtomicUsize = AtomicUsize::new(0);
/// The program's own action. Never freed, since a handler may still be reading it.
static PREVIOUS: AtomicPtr<libc::sigaction> = AtomicPtr::new(ptr::null_mut());

/// Any thread blocks the signal for a moment, as it spawns or handles another.
const A_MOMENT: Duration = Duration::from_millis(5);

/// The right to sample, which one dump has at a time.
pub(super) struct Turn {
    /// Rounds that a handler, if it is stuck, may yet write to.
    rounds: Vec<Arc<Round>>,
}

impl Turn {
    pub(super) const fn new() -> Self {
        Self { rounds: Vec::new() }
    }
}

/// Keeps our handler installed.
pub(super) struct Sampler<'a>(&'a mut Turn);

impl<'a> Sampler<'a> {
    pub(super) fn begin(turn: &'a mut Turn) -> Self {
        let current = action(SIGURG);
        let gist = |action: &libc::sigaction| {
            // SAFETY: the kernel's mask is the first word of libc's.
            let mask = unsafe { (&raw const action.sa_mask).cast::<u64>().read() };
            (action.sa_sigaction, action.sa_flags, mask)
        };
        let is_known = |known| gist(known) == gist(&current);
        // Ours is still there in the child of a fork made during a dump.
        if current.sa_sigaction != on_signal as Handler as usize
            && !previous().is_some_and(is_known)
        {
            PREVIOUS.store(Box::into_raw(Box::new(current)), Release);
        }
        let mut ours = current;
        ours.sa_sigaction = on_signal as Handler as usize;
        ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART;
        // SAFETY: `on_signal` is sound on any thread. No other handler may run inside it: one that
        // waited there would keep the sampler waiting.
        unsafe {
            libc::sigfillset(&mut ours.sa_mask);
            libc::sigaction(SIGURG, &ours, ptr::null_mut());
        }
        Self(turn)
    }

    /// Gives `take` the index of each of `threads`, with its sample or the reason that it has none.
    pub(super) fn sample(
        &mut self,
        threads: &[&Thread],
        mut take: impl FnMut(usize, Result<Sample<'_>, MissingFrames>),
    ) {
        // With each, the room that it is known to need.
        let mut left: Vec<_> = (0..threads.len()).map(|index| (index, 0)).collect();
        let mut is_first = true;
        while !left.is_empty() {
            let mut room = ROOM;
            let fits = |(_, words): &mut (_, usize)| {
                room.checked_sub(*words).inspect(|rest| room = *rest).is_some()
            };
            let chosen: Vec<_> = left.extract_if(.., fits).map(|(index, _)| index).collect();
            let round = self.open(Round::new(chosen.iter().map(|&index| threads[index].tid())));
            let asked = ask_all(&round, chosen.iter().map(|&index| threads[index]), is_first);
            is_first = false;
            // A thread that was asked on its way out never answers.
            let is_silent = |thread: &Thread| matches!(round.answer_of(thread.tid()), Answer::None);
            round.wait(|| {
                let mut asked = chosen.iter().zip(&asked).filter(|(_, asked)| asked.is_ok());
                asked.any(|(&index, _)| is_silent(threads[index]) && !has_ended(threads[index]))
            });
            for (index, asked) in chosen.into_iter().zip(asked) {
                match asked.map(|()| round.answer_of(threads[index].tid())) {
                    Ok(Answer::Sample(sample)) => take(index, Ok(sample)),
                    Ok(Answer::NoRoom(words)) => left.push((index, words)),
                    Ok(Answer::None) if has_ended(threads[index]) => {
                        take(index, Err(MissingFrames::Ended));
                    }
                    Ok(Answer::None) => take(index, Err(MissingFrames::NoAnswer)),
                    Err(why) => take(index, Err(why)),
                }
            }
            self.close();
        }
    }

    fn open(&mut self, round: Round) -> Arc<Round> {
        let round = Arc::new(round);
        self.0.rounds.push(Arc::clone(&round));
        ROUND.store(Arc::as_ptr(&round).cast_mut(), SeqCst);
        round
    }

    fn close(&mut self) {
        ROUND.store(ptr::null_mut(), SeqCst);
        if for_a_moment(|| ANSWERING.load(SeqCst) == 0) {
            self.0.rounds.clear();
        }
    }
}

impl Drop for Sampler<'_> {
    fn drop(&mut self) {
        if let Some(previous) =
            previous().filter(|_| action(SIGURG).sa_sigaction == on_signal as Handler as usize)
        {
            // SAFETY: it is the action that the program had.
            unsafe { libc::sigaction(SIGURG, previous, ptr::null_mut()) };
        }
    }
}

fn previous() -> Option<&'static libc::sigaction> {
    // SAFETY: it is null or a leaked box.
    unsafe { PREVIOUS.load(Acquire).as_ref() }
}

/// Asks each of `threads`, or says why not. Those that block the signal share one wait.
fn ask_all<'a>(
    round: &Round,
    threads: impl Iterator<Item = &'a Thread>,
    is_first: bool,
) -> Vec<Result<(), MissingFrames>> {
    const BLOCKS: Result<(), MissingFrames> = Err(MissingFrames::BlocksSignal);
    // In a later round a thread may block it only because it has not left our handler yet.
    let ask = |thread: &Thread| {
        if is_first && blocks_our_signal(thread.tid()) { BLOCKS } else { ask(round, thread) }
    };
    let mut asked: Vec<_> = threads.map(|thread| (thread, ask(thread))).collect();
    let mut blocking: Vec<_> = asked.iter_mut().filter(|(_, asked)| *asked == BLOCKS).collect();
    for_a_moment(|| {
        blocking.retain_mut(|(thread, asked)| {
            *asked = ask(thread);
            *asked == BLOCKS
        });
        blocking.is_empty()
    });
    asked.into_iter().map(|(_, asked)| asked).collect()
}

fn ask(round: &Round, thread: &Thread) -> Result<(), MissingFrames> {
    let send = |tid| round.ask(tid, || signal_thread(tid, SIGURG as u32).is_ok());
    // Under the lock, an attached thread cannot detach.
    let registry = registry::lock();
    let sent = registry.contains(thread.inner()) && thread.with_tid(send) == Some(true);
    sent.then_some(()).ok_or(MissingFrames::Ended)
}

fn has_ended(thread: &Thread) -> bool {
    !registry::lock().contains(thread.inner())
}

fn for_a_moment(done: impl FnMut() -> bool) -> bool {
    Deadline::after(A_MOMENT).wait(done, |left| sleep(left.min(Duration::from_micros(200))))
}

/// Asked first, so that we neither wait for such a thread nor leave a signal pending on it.
fn blocks_our_signal(tid: u32) -> bool {
    let status = fs::read(format!("/proc/self/task/{tid}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let mask = status.lines().find_map(|line| line.strip_prefix("SigBlk:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok())
        .is_some_and(|mask| mask >> (SIGURG - 1) & 1 != 0)
}

unsafe extern "C" fn on_signal(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    ANSWERING.fetch_add(1, SeqCst);
    // SAFETY: a round is not freed while we are counted, and this is a handler with its context.
    let was_asked =
        unsafe { ROUND.load(SeqCst).as_ref().is_some_and(|round| round.answer(&*context.cast())) };
    ANSWERING.fetch_sub(1, SeqCst);
    let previous = previous().filter(|it| it.sa_sigaction > libc::SIG_IGN);
    let Some(previous) = previous.filter(|_| !was_asked) else { return };
    // A handler that was installed during a dump may pass the signal back to us. We know it again
    // by a bit in a field that the kernel leaves 0; each copy of the crate picks its own.
    let mark = 1 << ((&raw const ROUND).addr() / 8 % 31);
    // SAFETY: these are a signal handler's arguments, and the program installed `previous`.
    unsafe {
        let before = (*info).si_errno;
        if before & mark == 0 {
            (*info).si_errno |= mark;
            call_handler(previous, signal, info, context);
            (*info).si_errno = before;
        }
    }
}
