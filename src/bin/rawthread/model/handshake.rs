//! Recognises HotSpot's threads, and the futex at which a new thread waits to be started.

use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV};

use super::memory_map::WORD;
use super::record::Record;
use super::{Lane, MemoryMap, StepKind};
use crate::event::{Call, Futex, FutexCommand, MaskChange, Op, Signals};

/// Whether this is the call by which every thread of a JVM, in `hotspot_sigmask`, unblocks the
/// four faults and the signal that suspends it. No other runtime that we know makes it.
pub fn is_hotspot_mask(call: &Call) -> bool {
    let faults = Signals::of(&[SIGILL, SIGSEGV, SIGBUS, SIGFPE]);
    matches!(call.op, Op::Mask(MaskChange::SIG_UNBLOCK, Some(set))
        if set.contains(faults) && set != faults && !set.is_nearly_all())
}

/// The futex word of the thread's handshake, if it had one that came to a system call.
pub fn find_gate(record: &Record) -> Option<u64> {
    let candidates = if let Some(mask) = record.first.iter().position(is_hotspot_mask) {
        // A plain wait, or a wake of one, is the mutex that goes with the condition variable.
        let on_condition =
            |futex: &Futex| futex.command == FutexCommand::FUTEX_WAIT_BITSET || futex.wakes_all();
        let mut futexes = record.first[mask..].iter().filter_map(Call::futex);
        futexes.find(on_condition).into_iter().collect()
    } else {
        // Until it unblocks signals a thread runs only its runtime's code. A libc's lock, which
        // it might also meet there, is waited for with the value 2 and wakes one thread.
        let is_runtime = |call: &&Call| !matches!(call.op, Op::Mask(MaskChange::SIG_SETMASK, _));
        let early = record.first.iter().take_while(is_runtime).filter_map(Call::futex);
        early.filter(|futex| futex.wakes_all() || futex.value != 2).collect::<Vec<_>>()
    };
    let creator_meets = |word: &u64| {
        record.after.iter().filter_map(Call::futex).any(|futex| futex.word.abs_diff(*word) <= WORD)
    };
    candidates.into_iter().map(|futex| futex.word).find(creator_meets)
}

/// The step that `call` is, if it is one at the handshake word.
pub fn step(call: &Call, lane: Lane, map: &MemoryMap) -> Option<StepKind> {
    let futex = call.futex().filter(|futex| map.is_handshake_word(futex.word))?;
    Some(match (lane, futex.waits()) {
        (Lane::Creator, true) => StepKind::AwaitInitialized,
        (Lane::Child, false) => StepKind::AnnounceInitialized,
        (Lane::Child, true) => StepKind::AwaitStart,
        (Lane::Creator, false) => StepKind::Start,
    })
}
