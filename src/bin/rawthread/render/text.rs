//! The report for a terminal.

use std::collections::HashSet;
use std::io::{Result, Write};
use std::mem;

use anstyle::Style;
use textwrap::core::display_width;

use super::call::describe;
use super::tables::{self, Table};
use super::{Detail, memory};
use crate::event::Call;
use crate::model::{Lane, Step, StepKind, Thread};
use crate::report::{Explanation, Report, Trace};
use crate::terminal::printable;
use crate::terminal::{BAD, BOLD, CHILD, CREATOR, FAINT, WIDTH, hanging, paint, wrap, wrap_call};
use crate::units::count;

/// The columns that the two lanes take, and those of a step's name.
const LANES: usize = 9;
const NAME: usize = 22;

pub fn write(out: &mut dyn Write, report: &Report, detail: Detail) -> Result<()> {
    let (explained, shown) = Default::default();
    let mut page = Page { out, detail, explained, shown, has_drawn_map: false };
    match report {
        Report::Explanation(explanation) => page.explanation(explanation),
        Report::Trace(trace) => page.trace(trace),
    }
}

struct Page<'a> {
    out: &'a mut dyn Write,
    detail: Detail,
    /// The steps whose sentence has been printed.
    explained: HashSet<StepKind>,
    /// The steps whose calls have been printed in full, with those calls' names.
    shown: HashSet<(StepKind, String)>,
    has_drawn_map: bool,
}

impl Page<'_> {
    fn explanation(&mut self, explanation: &Explanation) -> Result<()> {
        self.paragraph(BOLD, "What it takes to make one thread, traced just now")?;
        self.paragraph(FAINT, &explanation.machine.to_string())?;
        for shown in &explanation.shown {
            self.heading(shown.kind.title(), shown.kind.about())?;
            self.thread(&shown.first.thread)?;
            if self.detail == Detail::Full {
                self.heading(shown.kind.title(), tables::WARM)?;
                self.thread(&shown.warm.thread)?;
            }
        }
        for (kind, reason) in &explanation.refused {
            self.heading(kind.title(), "cannot be shown here")?;
            self.paragraph(BAD, &printable(reason))?;
        }
        self.heading("Compared", "what one thread costs")?;
        self.table(&tables::comparison(&explanation.shown), 0)?;
        writeln!(self.out)?;
        self.paragraph(FAINT, tables::TIMES)?;
        self.hint(
            "Next: -v for every call, `rawthread experiment` to see what breaks without a step.",
        )
    }

    fn trace(&mut self, trace: &Trace) -> Result<()> {
        let shown = match self.detail {
            Detail::Brief => tables::representatives(&trace.threads),
            Detail::Full => trace.threads.iter().map(|thread| (thread, 1)).collect(),
        };
        for &(thread, alike) in &shown {
            let (title, about) = tables::title(thread, alike);
            self.heading(&title, &about)?;
            self.thread(thread)?;
        }
        if !trace.threads.is_empty() {
            let (table, flag_sets) = tables::summary(&trace.threads);
            self.heading("Summary", "every thread, in the order of creation")?;
            self.table(&table, table[0].len() - 1)?;
            writeln!(self.out)?;
            for (index, flags) in flag_sets.iter().enumerate() {
                let label = format!("  [{}] ", index + 1);
                writeln!(self.out, "{}", hanging(&label, label.len(), &flags.to_string()))?;
            }
            writeln!(self.out)?;
        }
        self.paragraph(BOLD, &tables::headline(trace))?;
        trace.warnings.iter().try_for_each(|warning| self.paragraph(BAD, warning))?;
        if shown.len() < trace.threads.len() {
            self.hint(tables::MORE)?;
        }
        Ok(())
    }

    fn thread(&mut self, thread: &Thread) -> Result<()> {
        let creator = paint(CREATOR, format_args!("creator {}", thread.creator));
        writeln!(self.out, "  {creator}")?;
        let mut child_lives = false;
        for step in &thread.steps {
            let marker = lanes(Some(step), child_lives);
            let is_birth = step.kind == StepKind::Clone && step.calls.iter().any(Call::succeeded);
            child_lives = (child_lives || is_birth) && step.kind != StepKind::ClearTidWord;
            let rails = lanes(None, child_lives);
            for (index, line) in self.step(step, thread).iter().enumerate() {
                writeln!(self.out, "{}{line}", if index == 0 { &marker } else { &rails })?;
            }
            if is_birth {
                let child = paint(CHILD, format_args!("child {}", thread.tid));
                writeln!(self.out, "  {}   {child}", paint(CREATOR, '│'))?;
            }
        }
        self.memory(thread)
    }

    /// A step's lines. The brief view explains a step once, and gives a repeat of it one line.
    fn step(&mut self, step: &Step, thread: &Thread) -> Vec<String> {
        let mut calls: Vec<_> = step.calls.iter().map(|call| describe(call, thread)).collect();
        if step.omitted > 0 {
            calls.push(format!("{} not kept", count(step.omitted, "call")));
        }
        let names = step.calls.iter().map(|call| call.op.name()).collect::<Vec<_>>().join(", ");
        let (style, is_full) = (colour(step.lane), self.detail == Detail::Full);
        let title = |beside: Option<String>| match beside {
            Some(text) => paint(style.bold(), format_args!("{:NAME$}", step.kind.name())) + &text,
            None => paint(style.bold(), step.kind.name()),
        };
        let is_new = self.explained.insert(step.kind) || is_full;
        if self.shown.insert((step.kind, names.clone())) || is_full {
            let calls = calls.iter().flat_map(|call| wrap_call(call, WIDTH - LANES - 2));
            let calls = calls.map(|line| format!("  {}", paint(style, line)));
            return [title(is_new.then(|| step.kind.why().to_owned()))]
                .into_iter()
                .chain(calls)
                .collect();
        }
        let room = WIDTH - LANES - NAME;
        let mut text = calls.join(", ");
        if display_width(&text) > room && calls.len() > 1 {
            text = names;
        }
        if display_width(&text) > room {
            text = wrap_call(&text, room - 1).swap_remove(0) + "…";
        }
        vec![title((!text.is_empty()).then(|| paint(FAINT, text)))]
    }

    /// The memory map. The brief view draws it once, and after that lists where each part begins.
    fn memory(&mut self, thread: &Thread) -> Result<()> {
        writeln!(self.out)?;
        if let Some(registers) = memory::registers(thread) {
            let label = format!("  {} ", paint(BOLD, "First instruction:"));
            writeln!(self.out, "{}", hanging(&label, 21, &registers))?;
        }
        let is_drawn = !mem::replace(&mut self.has_drawn_map, true) || self.detail == Detail::Full;
        let rows = memory::rows(thread);
        for (index, row) in rows.iter().enumerate() {
            let style = if row.part.faults() { BAD } else { BOLD };
            let part = paint(style, format_args!("{:13}", row.part.name()));
            let inside = format!("│ {part} {:>12} │", row.size);
            if !is_drawn {
                writeln!(self.out, "{} {inside}", address(row.span.start))?;
                continue;
            }
            if !row.adjoins {
                self.edge(row.span.end, '┌', '┐')?;
            }
            let mut notes = row.notes.iter().map(|note| format!("  {}", paint(FAINT, note)));
            writeln!(self.out, "{:17}{inside}{}", "", notes.next().unwrap_or_default())?;
            notes.try_for_each(|note| writeln!(self.out, "{:17}│{:28}│{note}", "", ""))?;
            match rows.get(index + 1) {
                Some(below) if below.adjoins => self.edge(row.span.start, '├', '┤')?,
                _ => self.edge(row.span.start, '└', '┘')?,
            }
        }
        Ok(())
    }

    fn edge(&mut self, at: u64, left: char, right: char) -> Result<()> {
        writeln!(self.out, "{} {left}{:─<28}{right}", address(at), "")
    }

    /// Right-aligns every column but `words`.
    fn table(&mut self, table: &Table, words: usize) -> Result<()> {
        let width = |column: usize| {
            let cells = table.iter().filter_map(|row| row.get(column));
            cells.map(|cell| display_width(cell)).max().unwrap_or_default()
        };
        let widths: Vec<_> = (0..table[0].len()).map(width).collect();
        for (index, row) in table.iter().enumerate() {
            let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| {
                if column == words {
                    format!("  {cell:width$}")
                } else {
                    format!("  {cell:>width$}")
                }
            });
            if row.len() == 1 {
                writeln!(self.out)?;
            }
            let style = if index == 0 || row.len() == 1 { BOLD } else { Style::new() };
            self.paragraph(style, cells.collect::<String>().trim_end())?;
        }
        Ok(())
    }

    fn heading(&mut self, title: &str, about: &str) -> Result<()> {
        let (rule, used) = (paint(FAINT, "━━"), display_width(title) + display_width(about) + 6);
        if used > WIDTH {
            return writeln!(self.out, "\n{rule} {}:\n   {about}\n", paint(BOLD, title));
        }
        let rest = paint(FAINT, "━".repeat(WIDTH - used));
        writeln!(self.out, "\n{rule} {}: {about} {rest}\n", paint(BOLD, title))
    }

    fn hint(&mut self, text: &str) -> Result<()> {
        if self.detail == Detail::Brief { self.paragraph(FAINT, text) } else { Ok(()) }
    }

    fn paragraph(&mut self, style: Style, text: &str) -> Result<()> {
        wrap(text, WIDTH).iter().try_for_each(|line| writeln!(self.out, "{}", paint(style, line)))
    }
}

fn address(address: u64) -> String {
    paint(FAINT, format_args!("{address:#16x}"))
}

fn colour(lane: Lane) -> Style {
    match lane {
        Lane::Creator => CREATOR,
        Lane::Child => CHILD,
    }
}

/// The two lanes, beside the first line of `step` or beside any other line.
fn lanes(step: Option<&Step>, child_lives: bool) -> String {
    let child = if child_lives { "│" } else { " " };
    let (creator, between, child) = match step.map(|step| (step.lane, step.kind.crosses_lanes())) {
        None => ("│", "   ", child),
        Some((Lane::Creator, false)) => ("●", "   ", child),
        Some((Lane::Child, false)) => ("│", "   ", "●"),
        Some((Lane::Creator, true)) => ("●", "──>", if child_lives { "│" } else { "┐" }),
        Some((Lane::Child, true)) => ("│", "<──", "●"),
    };
    format!("  {}{between}{}  ", paint(CREATOR, creator), paint(CHILD, child))
}
