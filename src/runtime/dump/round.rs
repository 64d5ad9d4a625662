//! Questions to many threads at once, and room for their answers.
//!
//! A busy thread answers only when it next gets a CPU. Asked one by one, each would keep us waiting
//! for a turn of all the others.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::mem::{self, MaybeUninit};
use std::slice;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicUsize};
use std::time::Duration;

use super::sample::{MOST_WORDS, Position, Sample, WORD};
use crate::process::Deadline;
use crate::raw::futex::{self, Kind};
use crate::raw::{self, arch};

/// The most room that a round has for stacks. Only what is used of it is touched.
pub(super) const ROOM: usize = 16 * MOST_WORDS;
/// How long we wait when no more answers come.
const PATIENCE: Duration = Duration::from_millis(500);

pub(super) struct Round {
    /// Sorted by tid.
    questions: Box<[Question]>,
    /// A futex: how many are asked and have not answered.
    open: AtomicU32,
    /// The copies of the stacks. A handler takes its part by raising `taken`.
    room: Box<[MaybeUninit<UnsafeCell<usize>>]>,
    taken: AtomicUsize,
    /// Rises as stacks are copied. Threads that share a CPU may all finish late, and together.
    progress: AtomicUsize,
}

#[derive(Default)]
struct Question {
    tid: u32,
    /// `UNASKED`, `ASKED`, `COPYING`, `ANSWERED`. The handler takes a question up, and the asker
    /// takes back one that could not be sent, by compare-and-swap.
    state: AtomicU8,
    /// The handler's while `COPYING`. With it, where in `room` the stack is, if it fitted.
    answer: UnsafeCell<(Position, Option<usize>)>,
}

const UNASKED: u8 = 0;
const ASKED: u8 = 1;
const COPYING: u8 = 2;
const ANSWERED: u8 = 3;

// SAFETY: `state` says who may use an answer, and `taken` gives each part of the room to one thread.
unsafe impl Sync for Round {}

pub(super) enum Answer<'a> {
    Sample(Sample<'a>),
    /// The stack, of this many words, did not fit. The first of a round always does.
    NoRoom(usize),
    None,
}

impl Round {
    pub(super) fn new(tids: impl Iterator<Item = u32>) -> Self {
        let mut questions: Box<_> =
            tids.map(|tid| Question { tid, ..Default::default() }).collect();
        questions.sort_unstable_by_key(|question| question.tid);
        let room = Box::new_uninit_slice(ROOM.min(questions.len() * MOST_WORDS));
        let (open, taken, progress) = Default::default();
        Self { questions, open, room, taken, progress }
    }

    fn question(&self, tid: u32) -> Option<&Question> {
        let index = self.questions.binary_search_by_key(&tid, |question| question.tid);
        self.questions.get(index.ok()?)
    }

    /// Asker: opens the question to `tid`, and has `send` signal it. Returns whether that worked.
    pub(super) fn ask(&self, tid: u32, send: impl FnOnce() -> bool) -> bool {
        let Some(question) = self.question(tid) else { return false };
        self.open.fetch_add(1, Relaxed);
        question.state.store(ASKED, Release);
        let sent = send();
        if !sent && question.state.compare_exchange(ASKED, UNASKED, Relaxed, Relaxed).is_ok() {
            self.open.fetch_sub(1, Relaxed);
        }
        sent
    }

    /// Asker: waits for as long as some thread is answering, and more answers are `expected`.
    pub(super) fn wait(&self, expected: impl Fn() -> bool) {
        let look = || (self.open.load(Acquire), self.progress.load(Relaxed));
        let (mut seen, mut deadline) = (look(), Deadline::after(PATIENCE));
        while seen.0 != 0 && !deadline.left().is_zero() && expected() {
            // Only the last answer wakes us.
            futex::wait(&self.open, seen.0, Kind::Private, Some(PATIENCE / 50));
            if mem::replace(&mut seen, look()) != seen {
                deadline = Deadline::after(PATIENCE);
            }
        }
    }

    /// Asker: what `tid` has answered by now.
    pub(super) fn answer_of(&self, tid: u32) -> Answer<'_> {
        let answered = self.question(tid).filter(|it| it.state.load(Acquire) == ANSWERED);
        // SAFETY: the handler is done with the answer.
        match answered.map(|question| unsafe { &*question.answer.get() }) {
            Some((position, Some(start))) => {
                let start = self.room[*start..].as_ptr().cast();
                // SAFETY: the handler has filled that many words, which are no other's.
                let words = unsafe { slice::from_raw_parts(start, position.words()) };
                Answer::Sample(Sample { position, words })
            }
            Some((position, None)) => Answer::NoRoom(position.words()),
            None => Answer::None,
        }
    }

    /// Handler: answers the question to the calling thread. False if there is none.
    ///
    /// # Safety
    ///
    /// The caller is a signal handler, and `context` is its argument.
    pub(super) unsafe fn answer(&self, context: &libc::ucontext_t) -> bool {
        let take_up =
            |it: &&Question| it.state.compare_exchange(ASKED, COPYING, Acquire, Relaxed).is_ok();
        let Some(question) = self.question(raw::tid()).filter(take_up) else { return false };
        // SAFETY: only threads in the registry are asked.
        let position = unsafe { Position::of(context) };
        let start = self.taken.fetch_update(Relaxed, Relaxed, |taken| {
            Some(taken + position.words()).filter(|end| *end <= self.room.len())
        });
        if let Ok(start) = start {
            let part = &self.room[start..start + position.words()];
            for (word, address) in part.iter().zip(position.stack.clone().step_by(WORD)) {
                // SAFETY: the address is on this thread's stack, and this part of the room is ours.
                unsafe { UnsafeCell::raw_get(word.as_ptr()).write(arch::peek(address)) };
                if address % 4096 == 0 {
                    self.progress.fetch_add(1, Relaxed);
                }
            }
        }
        // SAFETY: `COPYING` makes the answer ours.
        unsafe { question.answer.get().write((position, start.ok())) };
        question.state.store(ANSWERED, Release);
        if self.open.fetch_sub(1, Release) == 1 {
            futex::wake_all(&self.open, Kind::Private);
        }
        true
    }
}
