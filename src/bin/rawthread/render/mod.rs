//! Writes a report as text, JSON or a page.
//!
//! `call`, `memory` and `tables` decide what is said; `text`, `json` and `html` only lay it out.

mod call;
mod html;
mod json;
mod memory;
mod tables;
pub mod terminal;
mod text;

use std::io::{Result, Write};

use crate::report::Report;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
    Html,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    Brief,
    Full,
}

pub fn render(out: &mut dyn Write, report: &Report, format: Format, detail: Detail) -> Result<()> {
    match format {
        Format::Text => text::write(out, report, detail),
        Format::Json => json::write(out, report),
        Format::Html => html::write(out, report, detail),
    }
}

/// `text` with escapes for whatever could move a cursor, reorder a line or hide.
pub fn printable(text: &str) -> String {
    let escape = |character: char| match character {
        '"' | '\'' => character.to_string(),
        _ if character.is_ascii_control() => format!("\\x{:02x}", character as u8),
        _ => character.escape_debug().to_string(),
    };
    text.chars().map(escape).collect()
}
