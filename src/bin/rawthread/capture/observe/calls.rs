//! Follows a thread's system calls, and reads what each is about to change.

use syscalls::Sysno;

use super::space::PAGE;
use super::{Scene, refusal};
use crate::event::{Advice, Call, Gap, MapFlags, Memory, Op, Outcome, Serial, What};

impl Scene<'_> {
    /// The thread makes a call. Unless it `is_watched`, the call has done part of its work.
    pub(super) fn enter(&mut self, op: Op, is_watched: bool) {
        self.live.is_measured &= matches!(op, Op::Other(Sysno::exit, _));
        let about = self.look_ahead(&op, is_watched);
        // The time that we took is no part of the call.
        let (at, tid) = (self.log.tick(), self.thread.task.tid);
        self.live.pending = Some((Call { at, tid, op, outcome: None, took: None }, about));
    }

    /// Returns the thread that the call awaits or frees. When the call returns, a newer thread may
    /// have the address.
    fn look_ahead(&mut self, op: &Op, is_watched: bool) -> Option<Serial> {
        let Self { thread, live, process, log } = self;
        match op {
            Op::Clone(request) if request.makes_thread() => {
                let tid_field = request.parent_tid..request.parent_tid.saturating_add(1);
                if is_watched {
                    process.unjoined.reclaim(&tid_field, thread, log);
                } else {
                    process.unjoined.write_off(&tid_field, thread, log);
                    process.space.lose_track();
                }
                self.foresee(request, is_watched);
            }
            Op::Other(Sysno::clone3, _) if thread.is_closed_to_us() => {
                log.tell(live.serial, What::Missed(Gap::Unreadable));
            }
            Op::Futex(futex) if futex.waits() => return process.awaited(futex.word),
            Op::Unmap(span) if !span.is_empty() && span.start.is_multiple_of(PAGE) => {
                process.space.unmap(span.clone());
                process.unjoined.reclaim(span, thread, log);
                let owner = process.disown(span);
                if owner == Some(live.serial) {
                    // Nobody can be waiting for a thread that frees its own stack.
                    log.tell(live.serial, What::Detached);
                    live.control_block = None;
                    live.measure(thread);
                    live.is_measured = true;
                }
                return owner;
            }
            Op::Advise(span, Advice::MADV_DONTNEED | Advice::MADV_FREE)
                if live.map.touches_stack(span) =>
            {
                live.measure(thread);
                live.is_measured = true;
            }
            Op::SetName(_) => live.tell_full_name(thread, log),
            Op::Other(Sysno::exit, _) => self.exit(),
            Op::Other(Sysno::exit_group, [status, ..]) => {
                let crash = live.handled.exit(*status as u8, thread)?;
                self.crashed(crash);
            }
            Op::Other(Sysno::execve | Sysno::execveat, _) => {
                process.unjoined.survey(true, thread, log);
                if !live.is_main() {
                    live.take_stock(thread, log);
                }
            }
            _ => {}
        }
        None
    }

    /// The thread ends itself.
    fn exit(&mut self) {
        let Self { thread, live, process, log } = self;
        live.has_exited = true;
        match live.control_block.clone().filter(|_| live.is_pthread()) {
            Some(control_block) if live.is_joinable(thread) => {
                // In a container it knows itself by another id than we do.
                let tid = thread.int(control_block.tid_field).unwrap_or(0);
                process.unjoined.add(live.serial, tid, control_block);
            }
            Some(_) => log.tell(live.serial, What::Detached),
            None => {}
        }
    }

    pub(super) fn returned(&mut self, outcome: Outcome) {
        let Self { thread, live, process, log } = self;
        let Some((call, about)) = live.pending.take() else { return };
        let call = Call { outcome: Some(outcome), took: Some(log.now - call.at), ..call };
        live.child = None;
        process.space.apply(&call);
        let previous = live.just_mapped.take();
        if let (Op::Map { flags, .. }, Some(span)) = (&call.op, call.span()) {
            // Whatever lay here was unmapped, even if we did not see that.
            process.unjoined.write_off(&span, thread, log);
            if process.space.has_gaps && !flags.contains(MapFlags::MAP_FIXED) {
                process.disown(&span);
            }
            live.just_mapped = Some((span, *flags));
        }
        if let Some(refusal) = refusal::of(&call, previous.as_ref(), thread) {
            log.tell(live.serial, What::Refused(Box::new(refusal)));
        }
        log.tell(live.serial, What::Called { call, about });
    }
}
