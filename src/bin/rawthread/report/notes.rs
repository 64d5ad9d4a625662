//! What to say of each part of a thread's memory.

use crate::model::{FirstInstruction, Life, Part};
use crate::units::count;

pub const RED_ZONE: (&str, &str) = ("red zone", "never opened: an overflow this far is fatal");
pub const YELLOW_ZONE: (&str, &str) =
    ("yellow zone", "opened on an overflow, as room to recover in");

pub fn notes(thread: &Life, part: Part) -> Vec<String> {
    let unread = FirstInstruction::default();
    let first = thread.first_instruction.as_ref().unwrap_or(&unread);
    let is_here = |address: &u64| thread.map.find(part).is_some_and(|span| span.contains(address));
    let mut notes = Vec::new();
    match part {
        // What is said of these comes from the registers.
        Part::ControlBlock | Part::Stack if thread.first_instruction.is_none() => {}
        Part::ControlBlock => {
            notes.push("the thread pointer points here".to_owned());
            if first.points_at_itself && first.has_creators_canary {
                notes.push("holds its own address and the creator's canary".to_owned());
            }
        }
        Part::Tls => {
            let blocks = first.tls_blocks.iter().copied().filter(is_here).count() as u64;
            if blocks > 0 {
                notes.push(format!("thread-locals of {}, and spare room", count(blocks, "module")));
            }
        }
        Part::Stack => notes.push("the stack pointer starts at the top".to_owned()),
        Part::Guard if thread.map.has_zones => notes.push("the red and yellow zones".to_owned()),
        Part::Guard | Part::SignalGuard => notes.push("any access faults".to_owned()),
        Part::GuardZones => notes.push("red, yellow and reserved: closed by HotSpot".to_owned()),
        Part::SignalStack => notes.push("signal handlers run here".to_owned()),
    }
    if let Some((word, value)) = thread.map.tid_word.filter(is_here).zip(first.tid_word) {
        notes.push(format!("the tid word, at {word:#x}, holds {value}"));
    }
    notes
}
