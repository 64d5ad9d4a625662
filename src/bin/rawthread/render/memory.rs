//! What to say of each part of a thread's memory.

use crate::event::{FirstInstruction, Span};
use crate::model::{Part, Thread};
use crate::units::{count, size};

/// One box of the memory map.
pub struct Row {
    pub part: Part,
    pub span: Span,
    pub size: String,
    pub notes: Vec<String>,
    /// Whether the row above ends where this one begins.
    pub adjoins: bool,
}

/// The map from high addresses to low, the way that a stack grows.
pub fn rows(thread: &Thread) -> Vec<Row> {
    let mut above = None;
    let row = |(part, span): &(Part, Span)| Row {
        part: *part,
        span: span.clone(),
        size: size(span.end - span.start),
        notes: notes(thread, *part),
        adjoins: above.replace(span.start) == Some(span.end),
    };
    thread.map.parts().iter().rev().map(row).collect()
}

/// The child's two registers, as a sentence.
pub fn registers(thread: &Thread) -> Option<String> {
    let FirstInstruction { stack_pointer, thread_pointer, creator_thread_pointer, .. } =
        *thread.first_instruction.as_ref()?;
    let thread_pointer = match thread_pointer {
        0 => "null (a thread-local faults)".to_owned(),
        shared if shared == creator_thread_pointer => format!("{shared:#x}, its creator's"),
        own => format!("{own:#x}"),
    };
    Some(format!("stack pointer {stack_pointer:#x}, thread pointer {thread_pointer}"))
}

fn notes(thread: &Thread, part: Part) -> Vec<String> {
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
        Part::Guard | Part::SignalGuard => notes.push("any access faults".to_owned()),
        Part::GuardZones => notes.push("red, yellow and reserved: closed by HotSpot".to_owned()),
        Part::SignalStack => notes.push("signal handlers run here".to_owned()),
    }
    if let Some((word, value)) = thread.map.tid_word.filter(is_here).zip(first.tid_word) {
        notes.push(format!("the tid word, at {word:#x}, holds {value}"));
    }
    notes
}
