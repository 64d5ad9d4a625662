//! Says which step a call belongs to, from what it does and to which memory.

use linux_raw_sys::prctl::{PR_GET_SECCOMP, PR_GET_TID_ADDRESS, PR_SET_VMA};
use syscalls::Sysno;

use super::StepKind::{self, *};
use super::handshake::{self, is_hotspot_mask};
use super::record::Record;
use super::{Lane, Maker, MemoryMap, Part};
use crate::event::{
    Advice, AltStack, Call, FutexCommand, Libc, MapFlags, MaskChange, Op, Signals, Span, Tid,
    overlap,
};

/// Whether a call of this kind is ever part of a step, in any program.
pub fn may_matter(op: &Op) -> bool {
    use Sysno::*;
    match op {
        Op::Other(call, _) => matches!(
            call,
            rseq | set_robust_list
                | set_tid_address
                | rt_sigaction
                | gettid
                | prctl
                | sched_getaffinity
                | sched_setaffinity
                | sched_setscheduler
                | setpriority
                | membarrier
                | exit
        ),
        Op::Sleep(_) | Op::Unknown(_) => false,
        _ => true,
    }
}

/// Whether a thread's call is worth keeping however late it comes. A thread that attaches itself
/// to a JVM, as the launcher's does, makes its guard zones long after its start.
pub fn is_landmark(call: &Call, map: &MemoryMap) -> bool {
    let is_on_stack = call.span().is_some_and(|span| map.touches_stack(&span));
    let is_advice = matches!(call.op, Op::Advise(..));
    is_hotspot_mask(call) || matches!(call.op, Op::SetName(_)) || is_on_stack && !is_advice
}

/// The step of each of the creator's calls before the clone.
pub fn before_clone(record: &Record) -> Vec<Option<StepKind>> {
    let map = &record.map;
    let is_on = |musl| record.libc.is_some_and(|libc| (libc == Libc::Musl) == musl);
    let is_glibcs = |set: Signals| is_on(false) && set == Signals::of(&Signals::GLIBCS);
    let is_musls = |set: Signals| is_on(true) && set == Signals::of(&Signals::MUSLS);
    let is_own_clone = |top| record.map.stack_top == Some(top);
    let last_mask = record.before.iter().rposition(|call| matches!(call.op, Op::Mask(..)));
    // What came before the last mapping of a place was about other memory, since unmapped.
    let since_mapped = |place: Option<&Span>| {
        let maps_it =
            |call: &Call| matches!(call.op, Op::Map { .. }) && call.span().as_ref() == place;
        record.before.iter().rposition(maps_it).unwrap_or(0)
    };
    let [stack_from, block_from] =
        [&map.stack_mapping, &map.control_mapping].map(|it| since_mapped(it.as_ref()));
    let step = |(index, call): (usize, &Call)| match (&call.op, call.span()) {
        (_, Some(span)) if index < stack_from && map.touches_stack(&span) => None,
        (Op::Map { .. } | Op::Advise(_, Advice::MADV_NOHUGEPAGE), Some(span))
            if map.touches_stack(&span) && !record.reuses_stack =>
        {
            Some(MapStack)
        }
        (Op::Protect(..) | Op::Advise(_, Advice::MADV_GUARD_INSTALL), Some(span))
            if map.touches_stack(&span) =>
        {
            Some(if map.has_zones { CloseZones } else { GuardStack })
        }
        (_, Some(span)) if index >= block_from && meets(&map.control_mapping, &span) => {
            Some(BuildControlBlock)
        }
        _ if call.turns_on_musls_locks() => Some(PrepareMusl),
        (Op::Advise(span, _), _) if *span == (0..0) => Some(ProbeGuards),
        (Op::Other(Sysno::rt_sigaction, [signal, ..]), _)
            if is_on(false) && Signals::GLIBCS.contains(&(*signal as i32)) =>
        {
            Some(PrepareLibc)
        }
        (Op::Mask(MaskChange::SIG_UNBLOCK, Some(set)), _) if is_glibcs(*set) => Some(PrepareLibc),
        (Op::Mask(MaskChange::SIG_UNBLOCK, Some(set)), _) if is_musls(*set) => Some(PrepareMusl),
        (Op::Other(Sysno::membarrier, [command, ..]), _)
            if is_on(true)
                && *command as i32 == libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED =>
        {
            Some(PrepareMusl)
        }
        (Op::Mask(_, Some(set)), _) if set.is_nearly_all() && Some(index) == last_mask => {
            Some(BlockSignals)
        }
        // A `clone3` that a sandbox refused, which the libc repeats as `clone`.
        (Op::Clone(request), _)
            if is_own_clone(request.stack_top) && call.errno() == Some(libc::ENOSYS) =>
        {
            Some(Clone)
        }
        _ => None,
    };
    record.before.iter().enumerate().map(step).collect()
}

/// The step of each of the creator's calls after the clone.
pub fn after_clone(record: &Record) -> Vec<Option<StepKind>> {
    let first_mask = record.after.iter().position(|call| matches!(call.op, Op::Mask(..)));
    let last_mask = record.before.iter().rfind(|call| matches!(call.op, Op::Mask(..)));
    let had_blocked =
        matches!(last_mask, Some(Call { op: Op::Mask(_, Some(set)), .. }) if set.is_nearly_all());
    let set_up_at = record.set_up_at();
    let step = |(index, call): (usize, &Call)| match call.op {
        Op::Mask(MaskChange::SIG_SETMASK, _) if had_blocked && Some(index) == first_mask => {
            Some(RestoreSignals)
        }
        Op::Futex(ref futex)
            if index == 0
                && !futex.waits()
                && record.libc == Some(Libc::Musl)
                && Some(futex.word) == record.map.tid_word =>
        {
            Some(ListThread)
        }
        _ => setting(call, record.tid)
            .filter(|_| set_up_at.is_none_or(|set_up_at| call.at < set_up_at))
            .or_else(|| handshake::step(call, Lane::Creator, &record.map)),
    };
    record.after.iter().enumerate().map(step).collect()
}

/// The step that `call` is, if it says how the thread `child` is to be scheduled.
pub fn setting(call: &Call, child: Tid) -> Option<StepKind> {
    let (step, tid) = match call.op {
        Op::Other(Sysno::sched_setaffinity, [tid, ..]) => (SetAffinity, tid),
        Op::Other(Sysno::sched_setscheduler, [tid, ..]) => (SetPolicy, tid),
        Op::Other(Sysno::setpriority, [_, tid, ..]) => (SetNice, tid),
        _ => return None,
    };
    (tid as i32 == child || tid == 0 && call.tid == child).then_some(step)
}

/// The step of a call that waits for the thread's end, or frees its stack.
pub fn late(call: &Call, record: &Record) -> StepKind {
    if let Op::Unmap(_) = call.op { FreeStack } else { join(record) }
}

fn join(record: &Record) -> StepKind {
    if record.libc == Some(Libc::Musl) { JoinOnMusl } else { Join }
}

/// The step of each of the thread's own calls, which are in order.
pub fn in_child(record: &Record, calls: &[Call], is_hotspot: bool) -> Vec<Option<StepKind>> {
    let map = &record.map;
    let has_exited = matches!(calls.last(), Some(Call { op: Op::Other(Sysno::exit, _), .. }));
    let farewell = calls.iter().rev().map_while(|call| at_exit(call, map).filter(|_| has_exited));
    let farewell: Vec<_> = farewell.collect();

    let mut steps = Vec::with_capacity(calls.len());
    let mut is_reserving = false;
    for call in &calls[..calls.len() - farewell.len()] {
        // The signal stack may later lie in what malloc trims off a new arena.
        is_reserving = reserves_arena(call) || is_reserving && matches!(call.op, Op::Unmap(_));
        let is_starting = record.at_work.is_none_or(|at_work| call.at < at_work);
        let step = at_any_time(call, map, is_hotspot)
            .filter(|_| !is_reserving)
            .or_else(|| hotspot_mask(call, &steps))
            .or_else(|| at_start(call, record, &steps).filter(|_| is_starting));
        steps.push(step);
    }
    steps.extend(farewell.into_iter().rev().map(Some));
    steps
}

/// Calls that a program might make for reasons of its own, but not as its thread's first.
fn at_start(call: &Call, record: &Record, earlier: &[Option<StepKind>]) -> Option<StepKind> {
    let is_first = |step| !earlier.contains(&Some(step));
    let step = match call.op {
        Op::Other(Sysno::rseq, _) => RegisterRseq,
        Op::Other(Sysno::set_robust_list, _) => RegisterRobustList,
        Op::Other(Sysno::set_tid_address, _) => RegisterTidWord,
        Op::Other(Sysno::gettid, _) => LearnTid,
        Op::Other(Sysno::sched_getaffinity, [tid, ..])
            if tid as i32 == record.tid && record.libc.is_some() =>
        {
            FindStack
        }
        Op::Other(Sysno::prctl, [option, ..]) if option as u32 == PR_SET_VMA => SetName,
        Op::Mask(MaskChange::SIG_SETMASK, _) if is_first(UnblockSignals) => UnblockSignals,
        Op::AltStack(AltStack::Ask) => SetSignalStack,
        _ if call.span().is_some_and(|span| meets(&record.map.arena, &span)) => {
            // Later calls only grow the heap.
            let goes_on = earlier.last() == Some(&Some(CreateArena));
            return (is_first(CreateArena) || goes_on).then_some(CreateArena);
        }
        _ if record.origin.maker == Some(Maker::Rawthread) && is_first(UnblockSignals) => {
            setting(call, record.tid)?
        }
        _ => return None,
    };
    Some(step)
}

/// HotSpot's telling call, and the one after it that leaves SIGQUIT to the VM thread.
fn hotspot_mask(call: &Call, earlier: &[Option<StepKind>]) -> Option<StepKind> {
    let is_quit = matches!(call.op, Op::Mask(_, Some(set)) if set == Signals::of(&[libc::SIGQUIT]));
    let follows = earlier.last() == Some(&Some(SetHotSpotSignals));
    (is_hotspot_mask(call) || is_quit && follows).then_some(SetHotSpotSignals)
}

fn at_any_time(call: &Call, map: &MemoryMap, is_hotspot: bool) -> Option<StepKind> {
    let is_on_zones = is_hotspot && touches(call, map, Part::GuardZones);
    match &call.op {
        Op::SetName(_) => Some(SetName),
        Op::AltStack(AltStack::Set(_)) => Some(SetSignalStack),
        Op::AltStack(AltStack::Disable) => Some(DropSignalStack),
        Op::Map { protection, .. } if is_on_zones && protection.is_empty() => {
            Some(RemoveGuardZones)
        }
        Op::Map { .. } | Op::Protect(..) if is_on_zones => Some(CreateGuardZones),
        _ if touches(call, map, Part::SignalStack) || touches(call, map, Part::SignalGuard) => {
            Some(if let Op::Unmap(_) = call.op { DropSignalStack } else { SetSignalStack })
        }
        _ => handshake::step(call, Lane::Child, map),
    }
}

/// Calls that belong to the exit if nothing else comes between them and it.
fn at_exit(call: &Call, map: &MemoryMap) -> Option<StepKind> {
    match &call.op {
        Op::Other(Sysno::exit, _) => Some(Exit),
        Op::Mask(_, Some(set)) if set.is_nearly_all() => Some(ShutOutSignals),
        Op::Advise(span, _) if map.touches_stack(span) => Some(TrimStack),
        Op::Protect(span, _) if map.touches_stack(span) => Some(TrimStack),
        Op::Other(Sysno::prctl, [option, ..]) if *option as u32 == PR_SET_VMA => Some(TrimStack),
        Op::Other(Sysno::set_tid_address, [0, ..]) => Some(FreeStack),
        Op::Other(Sysno::set_robust_list, [0, ..]) => Some(FreeStack),
        Op::Unmap(span) if map.touches_stack(span) => Some(FreeStack),
        Op::Futex(futex) if Some(futex.word) == map.join_word && !futex.waits() => Some(WakeJoiner),
        // musl's tid word is the lock of its thread list.
        Op::Futex(futex) if Some(futex.word) == map.tid_word => Some(Lock),
        _ => None,
    }
}

/// The step of a call that fits no other, in a program that does nothing but make the thread.
pub fn by_elimination(call: &Call, lane: Lane, record: &Record) -> StepKind {
    let is_fault = |signal: u64| [libc::SIGSEGV, libc::SIGBUS].contains(&(signal as i32));
    let is_on_musl = record.libc == Some(Libc::Musl);
    match call.op {
        Op::Sleep(_) => Run,
        // std will not have key 0, and musl blocks signals to delete a key.
        Op::Mask(..) if record.origin.maker == Some(Maker::Musl) => MakeKey,
        Op::Futex(futex) if futex.command == FutexCommand::FUTEX_CMP_REQUEUE => CheckLibc,
        // The test of `pthread_kill`.
        Op::Mask(..) => CheckLibc,
        Op::Other(Sysno::sched_yield, _) if lane == Lane::Creator => join(record),
        Op::Futex(futex) if lane == Lane::Creator && Some(futex.word) == record.map.tid_word => {
            join(record)
        }
        Op::Futex(futex) if futex.private => Lock,
        Op::Other(Sysno::brk, _) => GrowHeap,
        Op::Map { .. } | Op::Protect(..) if is_on_musl => GrowHeap,
        Op::Unmap(_) if is_on_musl => ShrinkHeap,
        // An arena grows by `mprotect`, and calls on the stack have their steps already.
        Op::Protect(..) if lane == Lane::Child => GrowHeap,
        // The kernel drops CPUs that it cannot give, so rawthread reads the set back.
        Op::Other(Sysno::sched_getaffinity, _) => SetAffinity,
        Op::Other(Sysno::prctl, [option, ..]) if option as u32 == PR_GET_SECCOMP => CheckSandbox,
        Op::Other(Sysno::rt_sigaction, [signal, ..]) if is_fault(signal) => WatchStack,
        Op::Other(Sysno::gettid | Sysno::get_robust_list, _) => CheckLibc,
        Op::Other(Sysno::prctl, [option, ..]) if option as u32 == PR_GET_TID_ADDRESS => CheckLibc,
        _ => Other,
    }
}

/// Whether glibc's malloc reserves an arena: 64 MiB, or twice that to find an aligned place.
pub fn reserves_arena(call: &Call) -> bool {
    matches!(call.op, Op::Map { length, protection, flags, .. }
        if [64 << 20, 128 << 20].contains(&length)
            && protection.is_empty()
            && !flags.contains(MapFlags::MAP_STACK))
}

fn touches(call: &Call, map: &MemoryMap, part: Part) -> bool {
    call.span().zip(map.find(part)).is_some_and(|(span, part)| overlap(&span, part) > 0)
}

fn meets(place: &Option<Span>, span: &Span) -> bool {
    place.as_ref().is_some_and(|place| overlap(place, span) > 0)
}
