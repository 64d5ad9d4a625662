//! Recognises HotSpot's threads, and the futex at which a new thread waits to be started.

use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV};

use super::record::Record;
use super::{Lane, Maker, MemoryMap, StepKind};
use crate::event::{Call, Futex, FutexCommand, MaskChange, Op, Signals, WORD};

/// Whether this is the call by which every thread of a JVM, in `hotspot_sigmask`, unblocks the
/// four faults and the signal that suspends it. No other runtime that we know makes it.
pub fn is_hotspot_mask(call: &Call) -> bool {
    let faults = Signals::of(&[SIGILL, SIGSEGV, SIGBUS, SIGFPE]);
    matches!(call.op, Op::Mask(MaskChange::SIG_UNBLOCK, Some(set))
        if set.contains(faults) && set != faults && !set.is_nearly_all())
}

/// The futex word of the thread's handshake, if it had one that came to a system call.
pub fn find_gate(record: &Record) -> Option<u64> {
    let candidates: Vec<_> = if let Some(mask) = record.first.iter().position(is_hotspot_mask) {
        // A plain wait, or a wake of one, is the mutex that goes with the condition variable.
        let on_condition =
            |futex: &Futex| futex.command == FutexCommand::FUTEX_WAIT_BITSET || futex.wakes_all();
        let mut futexes = record.first[mask..].iter().filter_map(Call::futex);
        futexes.find(on_condition).into_iter().collect()
    } else if record.origin.maker == Some(Maker::Rawthread) {
        // A libc's lock, which it might also meet, is waited for with the value 2 and wakes one.
        early_futexes(record).filter(|futex| futex.wakes_all() || futex.value != 2).collect()
    } else {
        Vec::new()
    };
    let creator_meets = |word: &u64| {
        record.after.iter().filter_map(Call::futex).any(|futex| futex.word.abs_diff(*word) <= WORD)
    };
    candidates.into_iter().map(|futex| futex.word).find(creator_meets)
}

/// The word at which a pthread waited for its attributes: glibc's is in the control block, and musl's
/// on the stack.
pub fn find_start_lock(record: &Record) -> Option<u64> {
    let is_own = |futex: &Futex| record.map.touches_stack(&(futex.word..futex.word + WORD));
    let first = early_futexes(record).next().filter(|futex| futex.waits() && is_own(futex));
    first.filter(|_| record.origin.is_pthread()).map(|futex| futex.word)
}

/// Until it unblocks signals a thread runs only its runtime's code.
fn early_futexes(record: &Record) -> impl Iterator<Item = Futex> {
    let is_runtime = |call: &&Call| !matches!(call.op, Op::Mask(MaskChange::SIG_SETMASK, _));
    record.first.iter().take_while(is_runtime).filter_map(Call::futex)
}

/// The step that `call` is, if it is one at the handshake word or the start lock.
pub fn step(call: &Call, lane: Lane, map: &MemoryMap) -> Option<StepKind> {
    if map.start_lock == Some(call.futex()?.word) {
        let is_child = lane == Lane::Child;
        return Some(if is_child { StepKind::AwaitAttributes } else { StepKind::ReleaseChild });
    }
    let futex = call.futex().filter(|futex| map.is_handshake_word(futex.word))?;
    Some(match (lane, futex.waits()) {
        (Lane::Creator, true) => StepKind::AwaitInitialized,
        (Lane::Child, false) => StepKind::AnnounceInitialized,
        (Lane::Child, true) => StepKind::AwaitStart,
        (Lane::Creator, false) => StepKind::Start,
    })
}
