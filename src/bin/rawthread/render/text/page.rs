//! Headings, paragraphs and tables that fit a terminal.

use std::io::{Result, Write};

use anstyle::Style;
use textwrap::core::display_width;

use crate::render::Detail;
use crate::render::table::{Finding, Table};
use crate::terminal::{BAD, BOLD, FAINT, WIDTH, hanging, paint, wrap};

pub struct Page<'a> {
    pub out: &'a mut dyn Write,
    pub detail: Detail,
}

impl Page<'_> {
    pub fn table(&mut self, table: &Table) -> Result<()> {
        for (index, (row, line)) in table.rows.iter().zip(lines(table)).enumerate() {
            if row.len() == 1 {
                self.blank()?;
            }
            let style = if index == 0 || row.len() == 1 { BOLD } else { Style::new() };
            self.paragraph(style, line.trim_end())?;
        }
        Ok(())
    }

    pub fn finding(&mut self, Finding { title, facts }: &Finding) -> Result<()> {
        self.paragraph(BAD.bold(), title)?;
        self.facts(facts)
    }

    /// A sentence, and lines that go below it.
    pub fn entry(&mut self, sentence: &str, below: &[String]) -> Result<()> {
        self.indented(2, Style::new(), sentence)?;
        below.iter().try_for_each(|line| self.indented(6, FAINT, line))
    }

    /// A paragraph that begins so many columns in.
    pub fn indented(&mut self, indent: usize, style: Style, text: &str) -> Result<()> {
        let lines = wrap(text, WIDTH - indent);
        lines.iter().try_for_each(|line| writeln!(self.out, "{:indent$}{}", "", paint(style, line)))
    }

    /// Lines of text, in a column beside their labels. Those without a label are an entry.
    pub fn facts(&mut self, facts: &[(&str, Vec<String>)]) -> Result<()> {
        const LABEL: usize = 17;
        for (label, lines) in facts {
            if let ("", [sentence, below @ ..]) = (*label, &lines[..]) {
                self.entry(sentence, below)?;
                continue;
            }
            for (index, line) in lines.iter().enumerate() {
                let label = format!("  {}", if index == 0 { label } else { "" });
                let label = paint(FAINT, format_args!("{label:LABEL$}"));
                writeln!(self.out, "{}", hanging(&label, LABEL, line))?;
            }
        }
        Ok(())
    }

    pub fn heading(&mut self, title: &str, about: &str) -> Result<()> {
        let (rule, used) = (paint(FAINT, "━━"), display_width(title) + display_width(about) + 6);
        if used > WIDTH {
            return writeln!(self.out, "\n{rule} {}:\n   {about}\n", paint(BOLD, title));
        }
        let rest = paint(FAINT, "━".repeat(WIDTH - used));
        writeln!(self.out, "\n{rule} {}: {about} {rest}\n", paint(BOLD, title))
    }

    pub fn hint(&mut self, text: &str) -> Result<()> {
        if self.detail == Detail::Brief { self.paragraph(FAINT, text) } else { Ok(()) }
    }

    pub fn paragraph(&mut self, style: Style, text: &str) -> Result<()> {
        wrap(text, WIDTH).iter().try_for_each(|line| writeln!(self.out, "{}", paint(style, line)))
    }

    pub fn blank(&mut self) -> Result<()> {
        writeln!(self.out)
    }
}

/// The table's rows, in columns. A cell of rare width pushes its own row aside, and no other.
pub fn lines(table: &Table) -> impl Iterator<Item = String> {
    const WIDEST: usize = 24;
    let width = |column: usize| {
        let cells = table.rows.iter().filter_map(|row| row.get(column));
        cells.map(|cell| display_width(cell)).filter(|&it| it <= WIDEST).max().unwrap_or_default()
    };
    let widths: Vec<_> = (0..table.rows[0].len()).map(width).collect();
    table.rows.iter().map(move |row| {
        let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| {
            let gap = " ".repeat(width.saturating_sub(display_width(cell)));
            if table.words.contains(&column) {
                format!("  {cell}{gap}")
            } else {
                format!("  {gap}{cell}")
            }
        });
        cells.collect()
    })
}
