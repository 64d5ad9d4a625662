//! Cells of text, in a table or under labels.

use crate::units::size;

pub const UNKNOWN: &str = "unknown";

pub struct Table {
    /// The first row is the heading. A row of one cell heads the rows after it.
    pub rows: Vec<Vec<String>>,
    /// The columns that hold words, and so are not aligned to the right.
    pub words: &'static [usize],
}

/// Something that went wrong.
pub struct Finding {
    pub title: String,
    /// Each under a label.
    pub facts: Vec<(&'static str, Vec<String>)>,
}

pub fn optional_size(bytes: Option<u64>) -> String {
    match bytes {
        None => UNKNOWN.to_owned(),
        Some(0) => "none".to_owned(),
        Some(bytes) => size(bytes),
    }
}
