//! Counting threads for the summary. It takes no lock, so it is safe inside `malloc` and across a fork.

#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::{depth, settings, stderr};
use crate::host::undisturbed;
use crate::native::Failure;
use crate::process::Chain;
use crate::raw::StackLayout;

/// By the routine's address. A chain is searched from its start, so there are many short ones.
static TALLIES: [Chain<Tally>; 251] = [const { Chain::new() }; 251];
static ALIVE: AtomicUsize = AtomicUsize::new(0);
static GIVEN_UP: AtomicBool = AtomicBool::new(false);
static PEAK: AtomicUsize = AtomicUsize::new(0);
pub(super) static FAILURES: AtomicUsize = AtomicUsize::new(0);

/// Enough for a tally, for the table, or for a message and the files that are read for it.
pub(super) const SMALL_THINGS: usize = 64 << 10;

/// The threads of one start routine. Creators that race may each add one for the same routine.
#[derive(Default)]
pub(super) struct Tally {
    pub(super) routine: usize,
    pub(super) made: AtomicUsize,
    pub(super) largest_stack: AtomicUsize,
    /// 0 if all of them ran on stacks of the program's own, which did not begin as zeroes.
    pub(super) deepest: AtomicUsize,
}

impl Tally {
    /// A creation has succeeded, which [`Counted::new`] gave this number.
    pub(super) fn count_made(&self, alive: usize) {
        PEAK.fetch_max(alive, Relaxed);
    }

    /// Takes back a [`Counted::new`]. A thread that got past `clone` has counted its own end.
    pub(super) fn count_unmade(&self, was_cloned: bool) {
        self.made.fetch_sub(1, Relaxed);
        ALIVE.fetch_sub((!was_cloned).into(), Relaxed);
    }
}

/// One thread's part in the summary.
pub(super) struct Counted {
    tally: &'static Tally,
    /// Empty if it cannot be measured.
    stack: Range<usize>,
}

impl Counted {
    /// Counts a thread before it exists, since it may end the process before its creator runs again.
    /// Also returns how many are alive with it.
    pub(super) fn new(tally: &'static Tally, stack: &StackLayout, is_ours: bool) -> (Self, usize) {
        tally.made.fetch_add(1, Relaxed);
        tally.largest_stack.fetch_max(stack.usable().len() + stack.thread_area().len(), Relaxed);
        let stack = if is_ours { stack.usable() } else { 0..0 };
        (Self { tally, stack }, ALIVE.fetch_add(1, Relaxed) + 1)
    }

    /// # Safety
    ///
    /// The thread's stack stays mapped.
    pub(super) unsafe fn measure(&self) {
        // SAFETY: a stack of ours begins with a page.
        self.tally.deepest.fetch_max(unsafe { depth::measure(self.stack.clone()) }, Relaxed);
    }

    /// # Safety
    ///
    /// The caller is the thread.
    pub(super) unsafe fn end(&self) {
        // SAFETY: we stand on the stack.
        unsafe { self.measure() };
        ALIVE.fetch_sub(1, Relaxed);
    }
}

pub(super) fn is_on() -> bool {
    settings::wants_summary() && !GIVEN_UP.load(Relaxed)
}

/// glibc makes the threads, so we know nothing of them.
pub(super) fn give_up() {
    GIVEN_UP.store(true, Relaxed);
}

/// Whether `bytes` could be allocated just now. Rust ends a process in which an allocation fails.
pub(super) fn heap_has_room(bytes: usize) -> bool {
    let mut trial = Vec::<u8>::new();
    let has_room = trial.try_reserve(bytes).is_ok();
    std::hint::black_box(&trial);
    has_room
}

/// `None` if there is to be no summary, or no memory for one.
pub(super) fn tally_of(routine: *const ()) -> Option<&'static Tally> {
    let routine = is_on().then_some(routine as usize)?;
    let chain = &TALLIES[routine % TALLIES.len()];
    let add = || chain.push(Tally { routine, ..Tally::default() });
    let known = chain.iter().find(|tally| tally.routine == routine);
    known.or_else(|| heap_has_room(SMALL_THINGS).then(add))
}

pub(super) fn tallies() -> impl Iterator<Item = &'static Tally> {
    TALLIES.iter().flat_map(Chain::iter)
}

/// The most threads that have been alive at once.
pub(super) fn peak() -> usize {
    PEAK.load(Relaxed).max(ALIVE.load(Relaxed))
}

/// Says why at once, since many a program aborts next; but not again while it fails in the same way.
pub(super) fn count_failure(failure: &Failure) {
    static LAST: AtomicUsize = AtomicUsize::new(usize::MAX);
    if !is_on() {
        return;
    }
    let way = (failure.step as usize) << 16 | failure.errno.map_or(0, |it| it.code() as usize);
    let (is_first, last) = (FAILURES.fetch_add(1, Relaxed) == 0, LAST.swap(way, Relaxed));
    if is_first || last != way {
        undisturbed(|| match heap_has_room(SMALL_THINGS) {
            true => stderr::say(format_args!("could not make a thread: {}", describe(failure))),
            false => stderr::say(format_args!(
                "could not make a thread: {} failed: its heap is full",
                failure.step
            )),
        });
    }
}

fn describe(failure: &Failure) -> String {
    let errno = failure.errno.map(|errno| io::Error::from_raw_os_error(errno.code()));
    let mut text = format!("{} failed", failure.step);
    text.extend(errno.map(|errno| format!(": {errno}")));
    text.extend(failure.detail().map(|detail| format!(": {detail}")));
    text.extend(failure.likely_limit().map(|limit| format!("; likely limit: {limit}")));
    text
}

/// The child of a fork reports only its own threads.
pub(super) fn start_over(alive: usize) {
    ALIVE.store(alive, Relaxed);
    let of_routines = tallies().flat_map(|it| [&it.made, &it.largest_stack, &it.deepest]);
    of_routines.chain([&PEAK, &FAILURES]).for_each(|count| count.store(0, Relaxed));
}
