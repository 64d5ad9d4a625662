//! The gate that a new thread waits at, and the race between its end and a detach.
//!
//! The gate mirrors `os::create_thread` and `thread_native_entry` in HotSpot's `os/linux/os_linux.cpp`.

use core::sync::atomic::Ordering::{AcqRel, Acquire};

use super::futex::{self, AtomicU32, Kind};

/// How far a thread has come. The names are HotSpot's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Phase {
    /// It has a stack, but has not yet set itself up.
    Allocated,
    /// It is set up, and waits at the gate.
    Initialized,
    /// It has been let through.
    Runnable,
    /// It will run no more of its owner's code.
    Zombie,
}

/// What a thread learns at the gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[must_use]
pub enum Verdict {
    /// Run the entry function.
    Run,
    /// Exit without running it.
    Stillborn,
}

/// One futex word that a thread and its creator share.
///
/// ```text
/// creator                                child
/// clone ------------------------------>  Allocated
/// wait_until_initialized  <------------  arrive: Initialized, sleeps
/// start, or cancel ------------------->  Runnable, or stillborn
/// detach  . . . . . . race . . . . . .   finish: Zombie
/// ```
///
/// The creator need not wait. If it starts the thread early, the child finds the gate open and
/// neither makes a system call.
#[derive(Debug, Default)]
pub struct Handshake {
    /// Bits are only ever set, each by one `fetch_or`. Of two such writes the later sees the
    /// earlier, so exactly one side learns that it must wake the other, or clean up. Every write
    /// releases and every read acquires: what a side did before its step, the other sees after it.
    word: AtomicU32,
}

// Set by the child.
const INITIALIZED: u32 = 1 << 0;
const ZOMBIE: u32 = 1 << 1;
// Set by the creator.
const WAITING: u32 = 1 << 2;
const STARTED: u32 = 1 << 3;
const CANCELLED: u32 = 1 << 4;
const DETACHED: u32 = 1 << 5;

impl Handshake {
    /// A handshake at [`Phase::Allocated`].
    pub const fn new() -> Self {
        Self { word: AtomicU32::new(0) }
    }

    /// How far the thread has come.
    pub fn phase(&self) -> Phase {
        match self.word.load(Acquire) {
            word if word & ZOMBIE != 0 => Phase::Zombie,
            word if word & INITIALIZED == 0 => Phase::Allocated,
            word if word & STARTED == 0 => Phase::Initialized,
            _ => Phase::Runnable,
        }
    }

    /// Child: announces [`Phase::Initialized`], and sleeps until the creator has decided.
    pub fn arrive(&self) -> Verdict {
        let word = self.set_and_wake(INITIALIZED, WAITING);
        match self.wait_for(STARTED | CANCELLED, word) & STARTED {
            0 => Verdict::Stillborn,
            _ => Verdict::Run,
        }
    }

    /// Creator: sleeps until the child has arrived.
    pub fn wait_until_initialized(&self) {
        self.wait_for(INITIALIZED, self.word.fetch_or(WAITING, AcqRel) | WAITING);
    }

    /// Creator: opens the gate, whether or not the child has arrived.
    pub fn start(&self) {
        self.set_and_wake(STARTED, INITIALIZED);
    }

    /// Creator: in place of [`start`](Self::start), tells the child to exit.
    pub fn cancel(&self) {
        self.set_and_wake(CANCELLED, INITIALIZED);
    }

    /// Child: announces [`Phase::Zombie`]. True if it was detached, and so must clean up.
    #[must_use]
    pub fn finish(&self) -> bool {
        self.word.fetch_or(ZOMBIE, AcqRel) & DETACHED != 0
    }

    /// Creator: gives the thread up. True if it had finished, and so the caller must clean up.
    #[must_use]
    pub fn detach(&self) -> bool {
        self.word.fetch_or(DETACHED, AcqRel) & ZOMBIE != 0
    }

    /// Sets `bit`, and wakes the other side if `asleep` says that it waits. Returns the new word.
    fn set_and_wake(&self, bit: u32, asleep: u32) -> u32 {
        let word = self.word.fetch_or(bit, AcqRel);
        if word & asleep != 0 {
            futex::wake_all(&self.word, Kind::Private);
        }
        word | bit
    }

    /// Sleeps until one of `bits` is set; `word` is the value last seen.
    fn wait_for(&self, bits: u32, mut word: u32) -> u32 {
        while word & bits == 0 {
            futex::wait(&self.word, word, Kind::Private, None);
            word = self.word.load(Acquire);
        }
        word
    }
}
