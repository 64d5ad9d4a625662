//! Puts one thread's calls in order, as steps, and adds the steps that make no call.

use std::mem;
use std::time::Duration;

use syscalls::Sysno;

use super::handshake::{find_gate, find_start_lock, is_hotspot_mask};
use super::record::Record;
use super::timing::time_steps;
use super::{Fate, Keep, Lane, Life, LifeStep, Maker, Part, StepKind, classify};
use crate::event::{Advice, AltStack, Call, Libc, Op};

/// A call, or a step without one, at its time.
struct Moment {
    at: Duration,
    lane: Lane,
    kind: StepKind,
    call: Option<Call>,
}

/// The trace has lasted `length`.
pub fn build(mut record: Record, keep: Keep, length: Duration) -> Life {
    let mut own: Vec<_> = record.first.iter().chain(&record.last).cloned().collect();
    own.sort_by_key(|call| call.at);
    let is_hotspot = record.is_hotspot || own.iter().any(is_hotspot_mask);
    complete_map(&mut record, &own, is_hotspot);

    let late = record.late.iter().map(|call| Some(classify::late(call, &record)));
    let windows = [
        (Lane::Creator, classify::before_clone(&record), &record.before[..]),
        (Lane::Creator, vec![Some(StepKind::Clone)], record.clone.as_slice()),
        (Lane::Creator, classify::after_clone(&record), &record.after),
        (Lane::Creator, late.collect(), &record.late),
        (Lane::Child, classify::in_child(&record, &own, is_hotspot), &own),
    ];
    let mut moments = Vec::new();
    for (lane, kinds, calls) in windows {
        for (kind, call) in kinds.into_iter().zip(calls) {
            let keeps_all = keep == Keep::Everything;
            let fallback = || keeps_all.then(|| classify::by_elimination(call, lane, &record));
            if let Some(kind) = kind.or_else(fallback) {
                moments.push(Moment { at: call.at, lane, kind, call: Some(call.clone()) });
            }
        }
    }
    moments.sort_by_key(|moment| moment.at);
    let explained = moments.iter().filter(|moment| moment.lane == Lane::Child).count();
    add_silent_steps(&mut moments, &record);
    let mut steps = group(moments, record.call_count - explained as u64);
    time_steps(&mut steps, &record, record.ended.unwrap_or(length));

    let fate = match record.has_exited {
        true => record.last_fate(),
        false => Some(Fate::Running),
    };
    // The zones that a program closes in its own stack are gone again by the thread's end.
    let may_have_had_zones = record.was_unwatched && record.has_exited;
    let has_unseen_stack =
        record.has_supplied_stack && (record.lacks_beginning || record.clone.is_none());
    let is_in_doubt = may_have_had_zones || has_unseen_stack;
    let guard_size = record.map.guard_size().filter(|&size| size > 0 || !is_in_doubt);
    Life {
        guard_size: guard_size.filter(|_| !record.is_main()),
        is_watched: !record.lacks_beginning && !record.was_unwatched,
        is_unjoined: record.is_unjoined && !record.is_released && fate.is_none(),
        is_released: record.is_released && fate.is_none(),
        is_on_musl: record.libc == Some(Libc::Musl),
        tid: record.tid,
        pid: record.pid,
        creator: record.creator,
        request: record.request().cloned(),
        name: record.name.or_else(|| own.into_iter().rev().find_map(name_given)),
        origin: record.origin,
        first_instruction: record.first_instruction,
        map: record.map,
        is_hotspot,
        began: record.began,
        ended: record.ended,
        fate,
        stack_used: record.stack_used,
        burst: record.burst,
        cpu: record.cpu,
        position: record.position,
        waits_for: record.waits_for,
        steps,
    }
}

/// Adds what the thread set up for itself.
fn complete_map(record: &mut Record, own: &[Call], is_hotspot: bool) {
    record.map.handshake_word = find_gate(record);
    record.map.start_lock = find_start_lock(record);
    let has_glibcs_malloc = record.libc.is_some_and(|libc| libc != Libc::Musl);
    let map = &mut record.map;
    let arena = own.iter().find(|call| has_glibcs_malloc && classify::reserves_arena(call));
    map.arena = arena.and_then(Call::span);

    let closed_by = |call: &Call| match &call.op {
        Op::Protect(span, protection) if protection.is_empty() => Some(span.clone()),
        Op::Advise(span, Advice::MADV_GUARD_INSTALL) => Some(span.clone()),
        _ => None,
    };
    let mut closed: Vec<_> = own.iter().filter(|c| c.succeeded()).filter_map(closed_by).collect();
    if is_hotspot && let Some(zones) = closed.iter().find(|span| map.touches_stack(span)) {
        map.add(Part::GuardZones, zones.clone());
    }
    closed.extend(mem::take(&mut record.closed_above));

    for call in own.iter().filter(|call| call.succeeded()) {
        match &call.op {
            Op::AltStack(AltStack::Set(stack)) if map.find(Part::SignalStack).is_none() => {
                map.add(Part::SignalStack, stack.clone());
                if let Some(guard) = closed.iter().find(|guard| guard.end == stack.start) {
                    map.add(Part::SignalGuard, guard.clone());
                }
            }
            Op::Other(Sysno::set_tid_address, [word, ..]) if *word != 0 => {
                map.tid_word = Some(*word)
            }
            _ => {}
        }
    }
}

fn add_silent_steps(moments: &mut Vec<Moment>, record: &Record) {
    use StepKind::*;
    let mut insert = |kind, lane, place: &dyn Fn(&[Moment]) -> Option<usize>| {
        if moments.iter().all(|moment| moment.kind != kind)
            && let Some(index) = place(moments)
        {
            moments.insert(index, Moment { at: Duration::ZERO, lane, kind, call: None });
        }
    };
    let cloning = |all: &[Moment]| all.iter().position(|m| matches!(m.kind, BlockSignals | Clone));
    if record.has_supplied_stack {
        insert(UseGivenStack, Lane::Creator, &cloning);
    } else if record.reuses_stack && record.map.stack_mapping.is_some() && !record.lacks_beginning {
        insert(ReuseStack, Lane::Creator, &cloning);
    }
    if record.has_control_block() {
        insert(BuildControlBlock, Lane::Creator, &cloning);
    }
    // rawthread lets signals in just before it calls the function, which it may never do.
    let is_held = record.origin.maker == Some(Maker::Rawthread) && record.has_control_block();
    let has_begun = !is_held || record.clone.is_none() || record.unblocked_at().is_some();
    if has_begun && !record.is_stillborn && record.tid != 0 {
        insert(Run, Lane::Child, &|all| {
            let ending = all.iter().position(|m| m.lane == Lane::Child && m.kind.follows_run());
            let prepares = |m: &Moment| m.lane == Lane::Child || m.kind.crosses_lanes();
            Some(
                all[..ending.unwrap_or(all.len())]
                    .iter()
                    .rposition(prepares)
                    .map_or(0, |at| at + 1),
            )
        });
    }
    if record.libc == Some(Libc::Musl) && !record.is_stillborn {
        insert(UnlockThreadList, Lane::Child, &|all| {
            Some(all.iter().position(|m| m.kind == Exit)? + 1)
        });
    } else if record.map.tid_word.is_some() {
        insert(ClearTidWord, Lane::Child, &|all| {
            // A thread that frees its own stack first tells the kernel to leave the word alone.
            let is_own_free = |m: &Moment| m.lane == Lane::Child && m.kind == FreeStack;
            let exit =
                all.iter().position(|m| m.kind == Exit).filter(|_| !all.iter().any(is_own_free))?;
            Some(all.iter().rposition(|m| m.kind == Join).unwrap_or(0).max(exit) + 1)
        });
    }
}

/// Joins the calls that follow each other in one lane for one purpose.
fn group(moments: Vec<Moment>, mut omitted: u64) -> Vec<LifeStep> {
    let mut steps: Vec<LifeStep> = Vec::new();
    for Moment { lane, kind, call, .. } in moments {
        match steps.iter_mut().rfind(|step| step.lane == lane) {
            Some(step) if step.kind == kind => step.calls.extend(call),
            _ => {
                let omitted = if kind == StepKind::Run { mem::take(&mut omitted) } else { 0 };
                steps.push(LifeStep {
                    kind,
                    lane,
                    calls: call.into_iter().collect(),
                    omitted,
                    began: None,
                    took: None,
                });
            }
        }
    }
    steps
}

fn name_given(call: Call) -> Option<String> {
    if let Op::SetName(name) = call.op { Some(name) } else { None }
}
