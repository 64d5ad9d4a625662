//! Writes a report as text, JSON, a page or a timeline.
//!
//! `text`, `html`, `json` and `perfetto` only lay a report out; the other modules decide what is said.
//! A report may come from a file, so every string in it is escaped on the way, and no number in it is
//! trusted.

mod comparison;
mod findings;
mod format;
mod frames;
mod groups;
mod html;
mod inside;
mod java;
pub mod json;
pub mod live;
mod living;
mod memory;
mod perfetto;
mod side_by_side;
mod table;
mod text;
mod threads;
mod waits;

use std::io::{Result, Write};

pub use format::{Detail, Format};

use crate::report::Report;

pub fn render(out: &mut dyn Write, report: &Report, format: Format, detail: Detail) -> Result<()> {
    match format {
        Format::Text => text::write(out, report, detail),
        Format::Json => json::write(out, &report.labelled()).and_then(|()| writeln!(out)),
        Format::Html => html::write(out, report, detail),
        Format::Perfetto => perfetto::write(out, report),
    }
}
