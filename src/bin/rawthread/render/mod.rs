//! Writes a report as text, JSON or a page.
//!
//! `call`, `memory` and `tables` decide what is said; `text`, `json` and `html` only lay it out.

mod call;
mod format;
mod html;
mod json;
mod memory;
mod tables;
mod text;

use std::io::{Result, Write};

pub use format::{Detail, Format};

use crate::report::Report;

pub fn render(out: &mut dyn Write, report: &Report, format: Format, detail: Detail) -> Result<()> {
    match format {
        Format::Text => text::write(out, report, detail),
        Format::Json => json::write(out, report),
        Format::Html => html::write(out, report, detail),
    }
}
