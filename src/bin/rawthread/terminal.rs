//! Styles and wrapping for a terminal. The stream drops the styles where they are not wanted.

use std::borrow::Cow;
use std::fmt::Display;

use anstyle::{AnsiColor, Style};
use textwrap::core::{Word, display_width};
use textwrap::{Options, WordSeparator, WordSplitter};

pub const WIDTH: usize = 100;

pub const BOLD: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const CREATOR: Style = AnsiColor::Cyan.on_default();
pub const CHILD: Style = AnsiColor::Yellow.on_default();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

/// Breaks `text` into lines of `width` columns, at spaces and after the `|` between flags.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    wrap_at(text, width, |line| Box::new(line.split_inclusive([' ', '|']).map(Word::from)))
}

/// Breaks a system call only between its arguments and between its flags.
pub fn wrap_call(call: &str, width: usize) -> Vec<String> {
    wrap_at(call, width, |line| {
        let arguments = line.split_inclusive(", ");
        Box::new(arguments.flat_map(|argument| argument.split_inclusive('|')).map(Word::from))
    })
}

type Words = fn(&str) -> Box<dyn Iterator<Item = Word<'_>> + '_>;

fn wrap_at(text: &str, width: usize, words: Words) -> Vec<String> {
    let options = Options::new(width)
        .word_separator(WordSeparator::Custom(words))
        .word_splitter(WordSplitter::NoHyphenation);
    textwrap::wrap(text, options).into_iter().map(Cow::into_owned).collect()
}

/// `text`, wrapped in a column that begins after `label`, which is `indent` columns wide.
pub fn hanging(label: &str, indent: usize, text: &str) -> String {
    let lines = wrap(text, WIDTH - indent);
    format!("{label}{}", lines.join(&format!("\n{:indent$}", "")))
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

/// The same for a sentence in which users' text has been escaped already, but which a file may
/// have changed since.
pub fn harmless(text: &str) -> String {
    text.split('\\').map(printable).collect::<Vec<_>>().join("\\")
}

/// `text`, or as much of its start as fits in `width` columns.
pub fn shorten(text: &str, width: usize) -> String {
    if display_width(text) <= width {
        return text.to_owned();
    }
    let start = Word::from(text).break_apart(width - 1).next().unwrap_or_else(|| Word::from(""));
    format!("{}…", start.word)
}
