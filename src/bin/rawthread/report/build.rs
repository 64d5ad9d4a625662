//! Puts what the model found into words and numbers that mean the same on any machine.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;

use super::call::describe;
use super::notes::{RED_ZONE, YELLOW_ZONE, notes};
use super::{CallReport, CrashReport, FailureReport, PartReport, StepReport, Text, ThreadReport};
use crate::event::{self, AltStack, Op};
use crate::model;

/// Keeps one copy of whatever threads have in common.
#[derive(Default)]
pub struct Builder {
    texts: HashSet<Text>,
    lists: HashMap<Vec<String>, Arc<[Text]>>,
}

impl Builder {
    pub fn thread(&mut self, thread: &model::Life) -> ThreadReport {
        let (origin, first) = (&thread.origin, thread.first_instruction.as_ref());
        let (start_frame, position) = (origin.start_routine.clone(), thread.position.as_deref());
        let flags = thread.request.as_ref().map(|request| request.flags.names());
        let parts = thread.map.parts().iter().map(|(part, span)| PartReport {
            name: self.text(part.name()),
            start: span.start,
            size: span.end - span.start,
            notes: self.list(notes(thread, *part)),
            zones: Box::default(),
        });
        ThreadReport {
            memory: parts.collect(),
            kind: None,
            spawn: None,
            untraced_ns: None,
            untraced_handshake_ns: None,
            instructions: None,
            inside: None,
            tid: thread.tid,
            pid: thread.pid,
            creator: thread.creator,
            name: thread.name.as_deref().map(|name| self.text(name)),
            program: origin.program.clone(),
            made_by: origin.maker,
            runtime: thread.is_hotspot.then(|| self.text("hotspot")),
            start_routine: start_frame.as_ref().and_then(|frame| frame.function.clone()),
            start_frame,
            created_at: origin.created_at.clone(),
            fate: thread.fate,
            flags: self.list(flags.unwrap_or_default()),
            stack_size: thread.map.size(model::Part::Stack),
            unjoined: thread.is_unjoined,
            released: thread.is_released,
            watched: thread.is_watched,
            stack_used: thread.stack_used.map(|used| used.bytes),
            stack_used_bound: thread.stack_used.and_then(|used| used.bound),
            guard_size: thread.guard_size,
            time_ns: Some(nanoseconds(thread.began)),
            lifetime_ns: thread.ended.map(|ended| nanoseconds(ended - thread.began)),
            stack_pointer: first.map(|first| first.stack_pointer),
            thread_pointer: first.map(|first| first.thread_pointer),
            creator_thread_pointer: first.map(|first| first.creator_thread_pointer),
            burst: thread.burst,
            cpu_ns: thread.cpu.time().map(nanoseconds),
            cpu_percent: thread.cpu.percent(),
            state: position.map(|it| it.state),
            call: position.and_then(|it| it.call).map(|call| self.text(call)),
            frames: position.map(|it| it.frames.clone()).unwrap_or_default(),
            wait: position.and_then(|it| it.wait.clone()).map(Box::new),
            waits_for: thread.waits_for,
            steps: thread.steps.iter().map(|step| self.step(step, thread)).collect(),
        }
    }

    pub fn failure(
        &mut self,
        failure: &model::FailedCreation,
        child: Option<&model::Life>,
    ) -> FailureReport {
        let errno = Errno::from_raw(failure.call.errno().unwrap_or(0));
        let stillborn = |child| Box::new(ThreadReport { fate: None, ..self.thread(child) });
        FailureReport {
            thread: child.map(stillborn),
            kind: None,
            creator: failure.creator.tid,
            pid: failure.creator.pid,
            program: failure.program.clone(),
            time_ns: nanoseconds(failure.at()),
            step: self.text(failure.step.name()),
            call: self.text(failure.call.op.name()),
            errno: self.text(&format!("{errno:?}")),
            text: self.text(&describe(&failure.call, child)),
            limit: failure.cause.as_ref().map(|cause| self.text(&cause.what)),
            remedy: failure.cause.as_ref().map(|cause| self.text(&cause.remedy)),
            created_at: failure.created_at.clone(),
        }
    }

    pub fn crash(&mut self, crash: &model::Crash) -> CrashReport {
        CrashReport {
            tid: crash.task.tid,
            pid: crash.task.pid,
            name: crash.name.as_deref().map(Into::into),
            program: crash.program.clone(),
            time_ns: nanoseconds(crash.at),
            signal: crash.signal,
            first_signal: crash.first_signal,
            address: crash.address,
            overflow: crash.is_overflow,
            frames: crash.frames.clone(),
        }
    }

    fn step(&mut self, step: &model::LifeStep, thread: &model::Life) -> StepReport {
        StepReport {
            name: self.text(step.kind.name()),
            lane: step.lane,
            why: self.text(step.kind.why()),
            time_ns: step.began.map(nanoseconds),
            duration_ns: step.took.map(nanoseconds),
            calls: step.calls.iter().map(|call| self.call(call, thread)).collect(),
            omitted_calls: step.omitted,
            inside: None,
            java: None,
        }
    }

    fn call(&mut self, call: &event::Call, thread: &model::Life) -> CallReport {
        let span = match &call.op {
            Op::Clone(request) => request.stack_bottom.map(|bottom| bottom..request.stack_top),
            Op::AltStack(AltStack::Set(span)) => Some(span.clone()),
            _ => call.span(),
        };
        let result = |outcome| match outcome {
            Ok(value) => value as i64,
            Err(errno) => -i64::from(errno),
        };
        CallReport {
            name: self.text(call.op.name()),
            tid: call.tid,
            time_ns: nanoseconds(call.at),
            duration_ns: call.took.map(nanoseconds),
            size: span.map(|span| span.end - span.start),
            result: call.outcome.map(result),
            text: self.text(&describe(call, Some(thread))),
        }
    }

    fn text(&mut self, text: &str) -> Text {
        self.texts.get(text).cloned().unwrap_or_else(|| {
            let text = Text::from(text);
            self.texts.insert(text.clone());
            text
        })
    }

    fn list(&mut self, texts: Vec<String>) -> Arc<[Text]> {
        let share = |texts: &Vec<String>| texts.iter().map(|text| Text::from(&**text)).collect();
        self.lists.entry(texts).or_insert_with_key(share).clone()
    }
}

impl ThreadReport {
    /// Says that the lowest `red` bytes of the guard are the red zone, and the rest the yellow.
    /// One call closes both, so a tracer cannot see that.
    pub fn divide_guard(&mut self, red: u64) {
        let is_guard = |part: &&mut PartReport| *part.name == *model::Part::Guard.name();
        let Some(guard) = self.memory.iter_mut().find(is_guard).filter(|it| it.size >= red) else {
            return;
        };
        let zone = |(name, note): (&str, &str), start, size| PartReport {
            name: name.into(),
            start,
            size,
            notes: [note.into()].into(),
            zones: Box::default(),
        };
        let yellow = zone(YELLOW_ZONE, guard.start + red, guard.size - red);
        guard.zones = [zone(RED_ZONE, guard.start, red), yellow].into();
    }
}

pub fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos() as u64
}
