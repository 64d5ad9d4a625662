//! One thread's steps in two lanes, and its memory map.

use std::collections::HashSet;
use std::io::Result;
use std::mem;

use anstyle::{AnsiColor, Style};
use textwrap::core::display_width;

use super::inside;
use super::page::Page;
use crate::model::{Lane, StepKind};
use crate::render::inside::kernel_lane;
use crate::render::java::{self, Caller};
use crate::render::memory::{self, Look};
use crate::render::{Detail, threads};
use crate::report::{CallReport, StepReport, Text, ThreadReport};
use crate::terminal::{BAD, BOLD, CHILD, CREATOR, FAINT, WIDTH};
use crate::terminal::{hanging, harmless, paint, printable, shorten, wrap, wrap_call};
use crate::units::nanos;

/// The columns that the two lanes take, those of a step's name, and those of its time.
const LANES: usize = 9;
const NAME: usize = 22;
const TIME: usize = 10;

/// Remembers what the brief view has shown, which it does not show in full again.
#[derive(Default)]
pub struct Diagrams {
    has_times: bool,
    /// The sentences that have been printed.
    explained: HashSet<Text>,
    /// The steps whose calls have been printed in full, with those calls' names.
    shown: HashSet<(Text, String)>,
    has_drawn_map: bool,
}

impl Diagrams {
    pub fn new(has_times: bool) -> Self {
        Self { has_times, ..Self::default() }
    }

    pub fn draw(&mut self, page: &mut Page, thread: &ThreadReport) -> Result<()> {
        let has_times = self.has_times && thread.steps.iter().any(|it| it.duration_ns.is_some());
        let creator =
            thread.creator.map_or("creator unknown".to_owned(), |it| format!("creator {it}"));
        let note = has_times.then_some("time, with the tracer's delay");
        writeln!(page.out, "  {}", beside(paint(CREATOR, creator), note, WIDTH - 2))?;
        let mut child_lives = thread.creator.is_none();
        for (number, step) in thread.steps.iter().enumerate() {
            let marker = lanes(Some(step), child_lives);
            let is_birth = step.kind() == Some(StepKind::Clone)
                && step.calls.iter().any(CallReport::succeeded);
            child_lives = (child_lives || is_birth) && !step.is(StepKind::ends_child);
            let rails = lanes(None, child_lives);
            let time = step.duration_ns.filter(|_| has_times).map(nanos);
            for (index, line) in self.step(step, time.as_deref(), page.detail).iter().enumerate() {
                writeln!(page.out, "{}{line}", if index == 0 { &marker } else { &rails })?;
            }
            for inside in step.inside.iter() {
                let lines = inside::lines(inside, kernel_lane(thread), WIDTH - LANES, page.detail);
                lines.iter().try_for_each(|line| writeln!(page.out, "{rails}{line}"))?;
            }
            let way = java::way(thread, number, page.detail);
            for Caller { depth, text, is_java } in way.calls {
                let text = shorten(&text, WIDTH - LANES - depth - 6);
                let style = if is_java { BOLD } else { Style::new() };
                writeln!(
                    page.out,
                    "{rails}    {:depth$}{} {}",
                    "",
                    paint(FAINT, '└'),
                    paint(style, text)
                )?;
            }
            for (label, text) in way.facts {
                for (index, line) in wrap(&text, WIDTH - LANES - NAME).iter().enumerate() {
                    let label = if index == 0 { format!("  {label}") } else { String::new() };
                    writeln!(
                        page.out,
                        "{rails}{}{line}",
                        paint(FAINT, format_args!("{label:NAME$}"))
                    )?;
                }
            }
            if is_birth {
                let child = paint(CHILD, format_args!("child {}", thread.tid));
                writeln!(page.out, "  {}   {child}", paint(CREATOR, '│'))?;
            }
        }
        self.memory(page, thread)
    }

    /// A step's lines. The brief view explains a step once, and gives a repeat of it one line.
    fn step(&mut self, step: &StepReport, time: Option<&str>, detail: Detail) -> Vec<String> {
        let (calls, name) = (threads::calls(step), printable(&step.name));
        let names =
            step.calls.iter().map(|call| printable(&call.name)).collect::<Vec<_>>().join(", ");
        let (style, is_full) = (colour(step.lane), detail == Detail::Full);
        let title = |beside: Option<String>| match beside {
            Some(text) => paint(style.bold(), format_args!("{name:NAME$}")) + &text,
            None => paint(style.bold(), &name),
        };
        let room = WIDTH - LANES - if time.is_some() { TIME } else { 0 };
        let is_new = self.explained.insert(step.why.clone()) || is_full;
        let (mut lines, mut first_call) = (Vec::new(), 0);
        if self.shown.insert((step.why.clone(), names.clone())) || is_full {
            let why = is_new.then(|| wrap(&harmless(&step.why), WIDTH - LANES - NAME));
            let mut why = why.into_iter().flatten();
            lines.push(title(why.next()));
            lines.extend(why.map(|line| format!("{:NAME$}{line}", "")));
            first_call = if calls.is_empty() { 0 } else { lines.len() };
            let calls = calls.iter().flat_map(|call| wrap_call(call, room - 2));
            lines.extend(calls.map(|line| format!("  {}", paint(style, line))));
        } else {
            let mut text = calls.join(", ");
            if display_width(&text) > room - NAME && calls.len() > 1 {
                text = names;
            }
            if display_width(&text) > room - NAME {
                text = wrap_call(&text, room - NAME - 1).swap_remove(0) + "…";
            }
            lines.push(title((!text.is_empty()).then(|| paint(FAINT, text))));
        }
        if time.is_some() {
            // Beside the first call if that has a line of its own, else beside the name.
            let free = (first_call..)
                .find(|&it| lines.get(it).is_none_or(|line| display_width(line) <= room));
            let free = free.unwrap_or(first_call);
            lines.resize(lines.len().max(free + 1), String::new());
            lines[free] = beside(mem::take(&mut lines[free]), time, WIDTH - LANES);
        }
        lines
    }

    /// The memory map. The brief view draws it once, and after that lists where each part begins,
    /// unless the map has zones to explain.
    fn memory(&mut self, page: &mut Page, thread: &ThreadReport) -> Result<()> {
        let (registers, rows) = (memory::registers(thread), memory::rows(thread));
        if registers.is_some() || !rows.is_empty() {
            page.blank()?;
        }
        if let Some(registers) = registers {
            let label = format!("  {} ", paint(BOLD, "First instruction:"));
            writeln!(page.out, "{}", hanging(&label, 21, &registers))?;
        }
        let is_drawn = !mem::replace(&mut self.has_drawn_map, true)
            || page.detail == Detail::Full
            || rows.iter().any(|row| row.look == Look::Yellow);
        for (index, row) in rows.iter().enumerate() {
            let style = match row.look {
                Look::Faults => BAD,
                Look::Yellow => AnsiColor::Yellow.on_default(),
                _ => BOLD,
            };
            let inside =
                format!("│ {} {:>12} │", paint(style, format_args!("{:13}", row.name)), row.size);
            if !is_drawn {
                writeln!(page.out, "{} {inside}", address(row.span.start))?;
                continue;
            }
            if !row.adjoins {
                edge(page, row.span.end, '┌', '┐')?;
            }
            let mut notes = row.notes.iter().map(|note| format!("  {}", paint(FAINT, note)));
            writeln!(page.out, "{:17}{inside}{}", "", notes.next().unwrap_or_default())?;
            notes.try_for_each(|note| writeln!(page.out, "{:17}│{:28}│{note}", "", ""))?;
            match rows.get(index + 1) {
                Some(below) if below.adjoins => edge(page, row.span.start, '├', '┤')?,
                _ => edge(page, row.span.start, '└', '┘')?,
            }
        }
        Ok(())
    }
}

/// `line`, and `note` at the right end of `width` columns.
fn beside(line: String, note: Option<&str>, width: usize) -> String {
    let Some(note) = note else { return line };
    let gap = width.saturating_sub(display_width(&line) + display_width(note));
    format!("{line}{:gap$}{}", "", paint(FAINT, note))
}

fn edge(page: &mut Page, at: u64, left: char, right: char) -> Result<()> {
    writeln!(page.out, "{} {left}{:─<28}{right}", address(at), "")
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
fn lanes(step: Option<&StepReport>, child_lives: bool) -> String {
    let child = if child_lives { "│" } else { " " };
    let (creator, between, child) = match step.map(|it| (it.lane, it.is(StepKind::crosses_lanes))) {
        None => ("│", "   ", child),
        Some((Lane::Creator, false)) => ("●", "   ", child),
        Some((Lane::Child, false)) => ("│", "   ", "●"),
        Some((Lane::Creator, true)) => ("●", "──>", if child_lives { "│" } else { "┐" }),
        Some((Lane::Child, true)) => ("│", "<──", "●"),
    };
    format!("  {}{between}{}  ", paint(CREATOR, creator), paint(CHILD, child))
}
