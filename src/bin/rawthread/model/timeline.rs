//! Puts one thread's calls in order, as steps, and adds the steps that make no call.

use std::mem;
use std::time::Duration;

use syscalls::Sysno;

use super::handshake::{find_gate, is_hotspot_mask};
use super::record::Record;
use super::{Keep, Lane, Part, Step, StepKind, Thread, classify};
use crate::event::{Advice, AltStack, Call, CloneFlags, Op};

/// A call, or a step without one, at its time.
struct Moment {
    at: Duration,
    lane: Lane,
    kind: StepKind,
    call: Option<Call>,
}

pub fn build(mut record: Record, keep: Keep) -> Thread {
    let mut own: Vec<_> = record.first.iter().chain(&record.last).cloned().collect();
    own.sort_by_key(|call| call.at);
    let is_hotspot = own.iter().any(is_hotspot_mask);
    complete_map(&mut record, &own, is_hotspot);

    let late =
        |call: &Call| if call.futex().is_some() { StepKind::Join } else { StepKind::FreeStack };
    let windows = [
        (Lane::Creator, classify::before_clone(&record), &record.before),
        (Lane::Creator, vec![Some(StepKind::Clone)], &vec![record.clone.clone()]),
        (Lane::Creator, classify::after_clone(&record), &record.after),
        (Lane::Creator, record.late.iter().map(late).map(Some).collect(), &record.late),
        (Lane::Child, classify::in_child(&record, &own, is_hotspot), &own),
    ];
    let mut moments = Vec::new();
    for (lane, kinds, calls) in windows {
        for (kind, call) in kinds.into_iter().zip(calls) {
            let fallback = || (keep == Keep::Everything).then(|| classify::by_elimination(call));
            if let Some(kind) = kind.or_else(fallback) {
                moments.push(Moment { at: call.at, lane, kind, call: Some(call.clone()) });
            }
        }
    }
    moments.sort_by_key(|moment| moment.at);
    let explained = moments.iter().filter(|moment| moment.lane == Lane::Child).count();
    add_silent_steps(&mut moments, &record);

    Thread {
        tid: record.tid,
        pid: record.pid,
        creator: record.clone.tid,
        name: record.name.or_else(|| own.into_iter().rev().find_map(name_given)),
        request: record.request,
        first_instruction: record.first_instruction,
        map: record.map,
        is_hotspot,
        lifetime: record.ended.map(|ended| ended - record.clone.at),
        steps: group(moments, record.call_count - explained as u64),
    }
}

/// Adds what the thread set up for itself.
fn complete_map(record: &mut Record, own: &[Call], is_hotspot: bool) {
    record.map.handshake_word = find_gate(record);
    let map = &mut record.map;
    map.arena = own.iter().find(|call| classify::reserves_arena(call)).and_then(Call::span);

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
    if record.reuses_stack {
        insert(ReuseStack, Lane::Creator, &cloning);
    }
    if record.request.flags.contains(CloneFlags::CLONE_SETTLS) && record.request.tls != 0 {
        insert(BuildControlBlock, Lane::Creator, &cloning);
    }
    insert(Run, Lane::Child, &|all| {
        let ending = all.iter().position(|m| m.lane == Lane::Child && m.kind.follows_run());
        let prepares = |m: &Moment| m.lane == Lane::Child || m.kind.crosses_lanes();
        Some(all[..ending.unwrap_or(all.len())].iter().rposition(prepares)? + 1)
    });
    if record.map.tid_word.is_some() {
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
fn group(moments: Vec<Moment>, mut omitted: u64) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for Moment { lane, kind, call, .. } in moments {
        match steps.iter_mut().rfind(|step| step.lane == lane) {
            Some(step) if step.kind == kind => step.calls.extend(call),
            _ => {
                let omitted = if kind == StepKind::Run { mem::take(&mut omitted) } else { 0 };
                steps.push(Step { kind, lane, calls: call.into_iter().collect(), omitted });
            }
        }
    }
    steps
}

fn name_given(call: Call) -> Option<String> {
    if let Op::SetName(name) = call.op { Some(name) } else { None }
}
