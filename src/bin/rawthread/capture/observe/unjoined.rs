//! The pthreads of a process that have ended and may yet be joined.
//!
//! A join need not make a call. So what became of such a thread is read from its control block:
//! before that is reused or unmapped, if we see it coming, and else now and then.
//!
//! musl, and glibc from 2.43, detach an ended thread by joining it, so both leave the same sign.

use std::collections::BTreeMap;

use super::log::Log;
use crate::event::{Libc, Serial, Span, Tid, What};
use crate::target::Tracee;
use crate::target::control_block::{AfterExit, ControlBlock};

#[derive(Debug, Default)]
pub struct Unjoined {
    /// By their control blocks' tid fields.
    threads: BTreeMap<u64, (Serial, Tid, ControlBlock)>,
    /// Where the next [`sample`](Self::sample) begins.
    cursor: u64,
}

impl Unjoined {
    pub fn add(&mut self, thread: Serial, tid: Tid, control_block: ControlBlock) {
        self.threads.insert(control_block.tid_field, (thread, tid, control_block));
    }

    /// `caller` is about to reuse or unmap the control blocks in `span`, so their threads have been
    /// joined or detached.
    pub fn reclaim(&mut self, span: &Span, caller: &mut Tracee, log: &mut Log) {
        for (thread, tid, control_block) in take_range(&mut self.threads, span) {
            // Of a thread that had ended when we came, it is not known which glibc's block it has.
            let marks_joins = control_block.libc == Libc::Glibc && tid != 0;
            let seen = match control_block.libc {
                Libc::Musl => caller.joins_or_detaches(),
                _ if control_block.is_marked_joined(caller) => Some(What::Joined),
                _ if control_block.is_detached(caller) => Some(What::Detached),
                _ => (marks_joins && !control_block.is_supplied).then_some(What::Detached),
            };
            let what = seen.unwrap_or_else(|| released(&control_block, caller));
            log.tell(thread, what);
        }
    }

    /// The same, where it has happened already.
    pub fn write_off(&mut self, span: &Span, reader: &mut Tracee, log: &mut Log) {
        for (thread, _, control_block) in take_range(&mut self.threads, span) {
            log.tell(thread, released(&control_block, reader));
        }
    }

    /// Looks at a few, and at the next few the next time.
    pub fn sample(&mut self, reader: &mut Tracee, log: &mut Log) {
        const AT_ONCE: usize = 32;
        let mut places = self.threads.range(self.cursor..).map(|(&place, _)| place);
        let chosen: Vec<_> = places.by_ref().take(AT_ONCE).collect();
        self.cursor = places.next().unwrap_or(0);
        for place in chosen {
            self.look_at(place, reader, log);
        }
    }

    /// Looks at all, and tells also of those that still wait.
    pub fn survey(&mut self, process_ends: bool, reader: &mut Tracee, log: &mut Log) {
        for place in Vec::from_iter(self.threads.keys().copied()) {
            if let Some(thread) = self.look_at(place, reader, log) {
                log.tell(thread, What::Unjoined { process_ends });
            }
        }
    }

    /// Returns the thread, if it is seen to wait still.
    fn look_at(&mut self, place: u64, reader: &mut Tracee, log: &mut Log) -> Option<Serial> {
        let (thread, tid, control_block) = self.threads.get(&place)?;
        let what = match control_block.after_exit(*tid, reader) {
            Some(AfterExit::Kept) => return Some(*thread),
            Some(AfterExit::Joined) => What::Joined,
            Some(AfterExit::Detached) => What::Detached,
            Some(AfterExit::Released) => released(control_block, reader),
            None if reader.faults_at(place) => released(control_block, reader),
            Some(AfterExit::Unknown) | None => return None,
        };
        log.tell(*thread, what);
        self.threads.remove(&place);
        None
    }
}

/// Of a thread whose stack was given back, with no sign of how. A program knows only from a join that
/// it may reuse a stack of its own.
fn released(control_block: &ControlBlock, reader: &mut Tracee) -> What {
    if control_block.is_supplied || !reader.may_detach() { What::Joined } else { What::Released }
}

/// Removes the entries whose addresses are in `span`.
pub fn take_range<T>(entries: &mut BTreeMap<u64, T>, span: &Span) -> Vec<T> {
    let addresses: Vec<_> = entries.range(span.clone()).map(|(&address, _)| address).collect();
    addresses.iter().filter_map(|address| entries.remove(address)).collect()
}
