//! Finds the thread that each one waits for. A lock names its owner by the id that the process itself
//! has for it, and that thread may be long gone.

use std::collections::HashMap;

use super::record::Record;
use crate::event::{Awaited, Wait};

pub fn follow(records: &mut [Record]) {
    // It may have ended after it was seen.
    for record in records.iter_mut().filter(|record| record.has_exited) {
        record.position = None;
    }
    let mut living = HashMap::new();
    for record in records.iter().filter(|record| !record.has_exited) {
        let own_tid = record.position.as_ref().map_or(record.tid, |position| position.own_tid);
        living.insert((record.pid, own_tid), record.tid);
    }
    for record in records {
        let Some(position) = &mut record.position else { continue };
        let (Some(owner), Some(wait)) = (position.owner, &mut position.wait) else { continue };
        record.waits_for = living.get(&(record.pid, owner)).copied();
        match (record.waits_for, wait.on) {
            (Some(_), _) => {}
            (None, Awaited::Join) => *wait = Wait { on: Awaited::Word, ..wait.clone() },
            (None, _) => wait.is_abandoned = true,
        }
    }
}
