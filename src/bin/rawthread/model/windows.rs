//! Keeps, of all calls, the few around each thread's birth and death.

use std::collections::VecDeque;

use syscalls::Sysno;

use super::classify::{is_landmark, may_matter};
use super::record::{Keep, Record};
use crate::event::{Call, Op};

/// With [`Keep::Everything`], the call that sets one thread's calls off from the next one's.
pub const BOUNDARY: Sysno = Sysno::getppid;

/// How many calls are kept before a clone, after it, and at each end of a thread's life.
const WINDOW: usize = 48;

/// The windows that one thread's calls go to. The numbers are indices of records.
#[derive(Debug, Default)]
pub struct Windows {
    pub own: usize,
    pub last_child: Option<usize>,
    /// Calls that may turn out to have been for its next child.
    pub recent: VecDeque<Call>,
}

impl Windows {
    /// Says that the calls so far have nothing to do with the next ones.
    pub fn close(&mut self) {
        self.recent.clear();
        self.last_child = None;
    }

    /// Puts a call in every window that it may belong to. It joins or frees the thread `owner`.
    pub fn file(&mut self, call: Call, owner: Option<usize>, keep: Keep, records: &mut [Record]) {
        let keeps_all = keep == Keep::Everything;
        let window = if keeps_all { usize::MAX / 2 } else { WINDOW };
        let matters = keeps_all || may_matter(&call.op);

        records[self.own].call_count += 1;
        // The kernel starts and ends a main thread, so none of its calls is a step of its own.
        if let Some(own) = Some(&mut records[self.own]).filter(|own| !own.is_main()) {
            if !matters {
                own.at_work.get_or_insert(call.at);
            } else if own.first.len() < window
                || own.first.len() < 2 * window && is_landmark(&call, &own.map)
            {
                own.first.push(call.clone());
            } else {
                push_recent(&mut own.last, call.clone(), window);
            }
        }
        if keeps_all && matches!(call.op, Op::Other(BOUNDARY, _)) {
            self.close();
        } else if let Some(owner) = owner {
            if self.own != owner {
                // Of many waits that time out, the last says how it ended.
                let late = &mut records[owner].late;
                late.truncate(window - 1);
                push_within(late, call, window);
            }
        } else if matters {
            if let Some(child) = self.last_child {
                push_within(&mut records[child].after, call.clone(), window);
            }
            push_recent(&mut self.recent, call, window);
        }
    }
}

/// Keeps the first `window` calls.
fn push_within(calls: &mut Vec<Call>, call: Call, window: usize) {
    if calls.len() < window {
        // Most windows only ever hold one or two.
        calls.reserve_exact(usize::from(calls.len() < 4));
        calls.push(call);
    }
}

/// Keeps the last `window` calls.
fn push_recent(calls: &mut VecDeque<Call>, call: Call, window: usize) {
    if calls.len() == window {
        calls.pop_front();
    }
    calls.push_back(call);
}
