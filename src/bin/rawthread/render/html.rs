//! The report as one page, which has no script and fetches nothing.

use std::io::{Result, Write};
use std::ptr;

use html_escape::encode_text as text;

use super::call::describe;
use super::tables::{self, Table};
use super::{Detail, memory};
use crate::model::{Part, Step, StepKind, Thread};
use crate::report::{Explanation, Report, Trace};
use crate::terminal::printable;
use crate::units::count;

/// A trace with more threads than this shows only one of each kind, unless all are asked for.
const MOST_THREADS: usize = 100;

pub fn write(out: &mut dyn Write, report: &Report, detail: Detail) -> Result<()> {
    writeln!(
        out,
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
{}</style>"#,
        include_str!("page.css")
    )?;
    match report {
        Report::Explanation(explanation) => write_explanation(out, explanation, detail),
        Report::Trace(trace) => write_trace(out, trace, detail),
    }
}

fn write_explanation(out: &mut dyn Write, explanation: &Explanation, detail: Detail) -> Result<()> {
    header(out, "What it takes to make one thread", &explanation.machine.to_string())?;
    for shown in &explanation.shown {
        let (title, warm) = (shown.kind.title(), format!("{}, warm", shown.kind.title()));
        section(out, &shown.first.thread, (title, shown.kind.about()), true)?;
        section(out, &shown.warm.thread, (&warm, tables::WARM), detail == Detail::Full)?;
    }
    for (kind, reason) in &explanation.refused {
        warning(out, &format!("{} cannot be shown here: {}", kind.title(), printable(reason)))?;
    }
    writeln!(out, "<h2>Compared</h2>")?;
    table(out, "comparison", &tables::comparison(&explanation.shown))?;
    writeln!(out, r#"<p class="faint">{}</p>"#, text(tables::TIMES))
}

fn write_trace(out: &mut dyn Write, trace: &Trace, detail: Detail) -> Result<()> {
    header(out, &tables::headline(trace), &printable(&trace.command.join(" ")))?;
    trace.warnings.iter().try_for_each(|message| warning(out, message))?;
    if trace.threads.is_empty() {
        return Ok(());
    }
    let (summary, flag_sets) = tables::summary(&trace.threads);
    table(out, "summary", &summary)?;
    for (index, flags) in flag_sets.iter().enumerate() {
        writeln!(out, r#"<p class="faint">[{}] {}</p>"#, index + 1, code(&flags.to_string()))?;
    }

    let representatives = tables::representatives(&trace.threads);
    for &(thread, alike) in &representatives {
        let (title, about) = tables::title(thread, alike);
        section(out, thread, (&title, &about), true)?;
    }
    if detail == Detail::Full || trace.threads.len() <= MOST_THREADS {
        let is_shown = |thread| representatives.iter().any(|&(shown, _)| ptr::eq(shown, thread));
        for thread in trace.threads.iter().filter(|&thread| !is_shown(thread)) {
            let (title, about) = tables::title(thread, 1);
            section(out, thread, (&title, &about), false)?;
        }
    } else {
        writeln!(out, r#"<p class="faint">{}</p>"#, text(tables::MORE))?;
    }
    Ok(())
}

fn header(out: &mut dyn Write, title: &str, subtitle: &str) -> Result<()> {
    let (title, subtitle) = (text(title), text(subtitle));
    writeln!(out, "<title>{title}</title>")?;
    writeln!(out, r#"<header><h1>{title}</h1><p class="faint">{subtitle}</p></header>"#)
}

fn warning(out: &mut dyn Write, message: &str) -> Result<()> {
    writeln!(out, r#"<p class="warning">{}</p>"#, text(message))
}

fn section(out: &mut dyn Write, thread: &Thread, heading: (&str, &str), open: bool) -> Result<()> {
    let (title, about, open) = (text(heading.0), text(heading.1), if open { " open" } else { "" });
    writeln!(
        out,
        r#"<details{open}><summary><h2>{title}</h2> <span class="faint">{about}</span>"#
    )?;
    writeln!(out, r#"</summary><div class="thread">"#)?;
    sequence(out, thread)?;
    memory_map(out, thread)?;
    writeln!(out, "</div></details>")
}

fn sequence(out: &mut dyn Write, thread: &Thread) -> Result<()> {
    let Thread { creator, tid, .. } = thread;
    writeln!(out, r#"<div class="sequence"><div class="lanes">"#)?;
    writeln!(out, r#"<b class="creator">creator {creator}</b><b class="child">child {tid}</b>"#)?;
    writeln!(out, "</div><ol>")?;
    let mut child_lives = false;
    for step in &thread.steps {
        let is_birth = step.kind == StepKind::Clone && !child_lives;
        let is_death = step.kind == StepKind::ClearTidWord;
        child_lives = (child_lives || is_birth) && !is_death;
        let classes = [
            (true, step.lane.name()),
            (child_lives, "alive"),
            (is_birth, "birth"),
            (is_death, "death"),
            (step.kind.crosses_lanes(), "crosses"),
            (step.kind.sleeps(), "sleeps"),
        ];
        let classes: Vec<_> = classes.iter().filter(|(on, _)| *on).map(|(_, name)| *name).collect();
        writeln!(out, r#"<li class="{}"><i></i>{}</li>"#, classes.join(" "), card(step, thread))?;
    }
    writeln!(out, "</ol></div>")
}

fn card(step: &Step, thread: &Thread) -> String {
    let mut body: String = step.calls.iter().map(|call| code(&describe(call, thread))).collect();
    if step.omitted > 0 {
        body += &format!("<p>{} not kept</p>", count(step.omitted, "call"));
    }
    let (name, why) = (text(step.kind.name()), text(step.kind.why()));
    format!(r#"<div class="step"><h3>{name}</h3><p>{why}</p>{body}</div>"#)
}

fn memory_map(out: &mut dyn Write, thread: &Thread) -> Result<()> {
    writeln!(out, r#"<aside class="memory"><h3>Memory</h3>"#)?;
    if let Some(registers) = memory::registers(thread) {
        writeln!(out, "<p>At the first instruction: {}.</p>", text(&registers))?;
    }
    for row in memory::rows(thread) {
        if !row.adjoins {
            writeln!(out, r#"<code class="top">{:#x}</code>"#, row.span.end)?;
        }
        let class = match row.part {
            Part::Stack => "stack",
            Part::Tls | Part::ControlBlock => "locals",
            part if part.faults() => "faults",
            _ => "",
        };
        let notes: String = row.notes.iter().map(|note| format!("<p>{}</p>", text(note))).collect();
        let (name, size, start) = (row.part.name(), row.size, row.span.start);
        writeln!(out, r#"<div class="part {class}"><b>{name}</b><span>{size}</span>{notes}"#)?;
        writeln!(out, "<code>{start:#x}</code></div>")?;
    }
    writeln!(out, "</aside>")
}

fn table(out: &mut dyn Write, class: &str, table: &Table) -> Result<()> {
    writeln!(out, r#"<div class="scrolls"><table class="{class}">"#)?;
    for (index, row) in table.iter().enumerate() {
        let tag = if index == 0 || row.len() == 1 { "th" } else { "td" };
        let cells: String =
            row.iter().map(|cell| format!("<{tag}>{}</{tag}>", text(cell))).collect();
        writeln!(out, "<tr>{cells}</tr>")?;
    }
    writeln!(out, "</table></div>")
}

/// Code that may break between two flags.
fn code(source: &str) -> String {
    format!("<code>{}</code>", text(source).replace('|', "|<wbr>"))
}
