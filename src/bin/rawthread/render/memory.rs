//! A thread's memory map, as boxes.

use std::slice;

use crate::event::Span;
use crate::model;
use crate::report::{PartReport, ThreadReport};
use crate::terminal::{harmless, printable};
use crate::units::size;

/// One box of the memory map.
pub struct Row {
    pub name: String,
    pub look: Look,
    pub span: Span,
    pub size: String,
    pub notes: Vec<String>,
    /// Whether the row above ends where this one begins.
    pub adjoins: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Look {
    Stack,
    Locals,
    Faults,
    Yellow,
    Plain,
}

/// The map from high addresses to low, the way that a stack grows.
pub fn rows(thread: &ThreadReport) -> Vec<Row> {
    fn boxes(part: &PartReport) -> &[PartReport] {
        if part.zones.is_empty() { slice::from_ref(part) } else { &part.zones }
    }
    let mut above = None;
    let row = |part: &PartReport| {
        let span = part.start..part.start.saturating_add(part.size);
        Row {
            name: printable(&part.name),
            look: look(&part.name),
            size: size(part.size),
            notes: part.notes.iter().map(|note| harmless(note)).collect(),
            adjoins: above.replace(span.start) == Some(span.end),
            span,
        }
    };
    thread.memory.iter().flat_map(boxes).rev().map(row).collect()
}

fn look(name: &str) -> Look {
    match model::Part::ALL.into_iter().find(|part| part.name() == name) {
        Some(model::Part::Stack) => Look::Stack,
        Some(model::Part::Tls | model::Part::ControlBlock) => Look::Locals,
        Some(part) if part.faults() => Look::Faults,
        None if name.starts_with("red") => Look::Faults,
        None if name.starts_with("yellow") => Look::Yellow,
        _ => Look::Plain,
    }
}

/// The child's two registers, as a sentence.
pub fn registers(thread: &ThreadReport) -> Option<String> {
    let thread_pointer = match thread.thread_pointer? {
        0 => "null (a thread-local faults)".to_owned(),
        shared if Some(shared) == thread.creator_thread_pointer => {
            format!("{shared:#x}, its creator's")
        }
        own => format!("{own:#x}"),
    };
    Some(format!("stack pointer {:#x}, thread pointer {thread_pointer}", thread.stack_pointer?))
}
