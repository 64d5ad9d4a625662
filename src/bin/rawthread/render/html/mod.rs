//! The report as one page, which has no script and fetches nothing.

mod diagram;
mod elements;
mod inside;
mod side_by_side;
mod timeline;

use std::collections::HashSet;
use std::io::{Result, Write};
use std::{ptr, slice};

use html_escape::encode_text as text;

use self::diagram::diagram;
use self::elements::{code, facts, faint, finding, header, note, section, table, warning};
use super::table::Table;
use super::{Detail, comparison, findings, groups, living, threads};
use crate::report::{self, Explanation, Group, Report, ThreadReport, Trace};
use crate::terminal::{harmless, printable};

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
{}{}</style>"#,
        include_str!("page.css"),
        include_str!("inside.css")
    )?;
    match report {
        Report::Explanation(explanation) => write_explanation(out, explanation, detail),
        Report::SideBySide(both) => side_by_side::write(out, both, detail),
        Report::Trace(trace) => write_trace(out, trace, detail),
    }
}

fn write_explanation(out: &mut dyn Write, explanation: &Explanation, detail: Detail) -> Result<()> {
    header(out, "What it takes to make one thread", &printable(&explanation.machine.to_string()))?;
    let all = comparison::shown(explanation);
    explanation.recorded.iter().try_for_each(|it| note(out, &printable(&it.to_string())))?;
    explanation.notes.iter().try_for_each(|it| note(out, &harmless(it)))?;
    for shown in &all {
        let title = shown.kind.title();
        section(out, (title, shown.kind.about()), true, |out| {
            if shown.shows_handshake() {
                faint(out, comparison::HANDSHAKE)?;
            }
            diagram(out, shown.first, detail)
        })?;
        if let Some(warm) = shown.warm {
            let heading = (&*format!("{title}, warm"), comparison::WARM);
            section(out, heading, detail == Detail::Full, |out| diagram(out, warm, detail))?;
        }
    }
    for failure in &explanation.failures {
        let title = failure.kind.map_or("thread", |kind| kind.title());
        section(out, (title, "a creation that fails"), true, |out| {
            finding(out, &findings::failure(failure, 1, &[], detail))?;
            failure.thread.iter().try_for_each(|thread| diagram(out, thread, Detail::Brief))
        })?;
    }
    let has_failed = |kind| explanation.failures.iter().any(|failure| failure.kind == Some(kind));
    for refusal in explanation.refused.iter().filter(|refusal| !has_failed(refusal.kind)) {
        let (title, reason) = (refusal.kind.title(), printable(&refusal.reason));
        warning(out, &format!("{title} cannot be shown here: {reason}"))?;
    }
    if !comparison::has_costs(&all) {
        return Ok(());
    }
    writeln!(out, r#"<div class="summaries"><section><h2>Compared</h2>"#)?;
    table(out, "comparison", &comparison::table(&all))?;
    faint(out, &comparison::method(&all))?;
    writeln!(out, "</section>")?;
    inside::summaries(out, &all)?;
    writeln!(out, "</div>")
}

fn write_trace(out: &mut dyn Write, trace: &Trace, detail: Detail) -> Result<()> {
    header(out, &findings::headline(trace), &printable(&trace.command.join(" ")))?;
    if let Some(fates) = findings::fates(trace) {
        writeln!(out, "<p><b>{}</b></p>", text(&fates))?;
    }
    let groups = report::groups(trace);
    findings::findings(trace, &groups, detail).iter().try_for_each(|found| finding(out, found))?;
    trace.warnings.iter().try_for_each(|message| warning(out, &harmless(message)))?;

    let is_full = detail == Detail::Full;
    let lists_each = is_full || trace.threads.len() <= MOST_THREADS;
    if !trace.threads.is_empty() && !trace.is_snapshot {
        summary(out, &groups)?;
    }
    if living::are_wanted(trace, detail) {
        living(out, trace)?;
    }
    if trace.is_snapshot {
        return Ok(());
    }
    if !trace.threads.is_empty() {
        timeline::write(out, trace, &groups)?;
        if is_full && let Some(times) = findings::times(&trace.threads) {
            faint(out, &times)?;
        }
        if lists_each {
            each_thread(out, trace, &groups)?;
        }
    }
    if is_full && !trace.main_threads.is_empty() {
        writeln!(out, "<h2>Main threads</h2>")?;
        table(out, "threads", &threads::main_table(&trace.main_threads))?;
    }

    let representatives = threads::representatives(&trace.threads);
    representatives.iter().try_for_each(|&(thread, alike)| traced(out, thread, alike, is_full))?;
    let stillborn = trace.failures.iter().filter_map(|failure| failure.thread.as_deref());
    for thread in stillborn.take(if is_full { usize::MAX } else { 1 }) {
        let heading = (&*threads::title(thread, 1).0, "a creation that failed after the clone");
        section(out, heading, is_full, |out| diagram(out, thread, Detail::Brief))?;
    }
    if !lists_each {
        return faint(out, "-v lists every thread, with its backtrace and its steps.");
    }
    let shown: HashSet<_> = representatives.iter().map(|&(it, _)| ptr::from_ref(it)).collect();
    let mut others = trace.threads.iter().filter(|&it| !shown.contains(&ptr::from_ref(it)));
    others.try_for_each(|thread| traced(out, thread, 1, false))
}

fn summary(out: &mut dyn Write, groups: &[Group]) -> Result<()> {
    let heading = [""].into_iter().chain(groups::HEADING).chain([
        "program: start routine",
        "created",
        "advice",
    ]);
    let mut rows = vec![heading.map(str::to_owned).collect()];
    rows.extend(groups.iter().zip(1..).map(|(group, number)| {
        let advice = group.stack_advice.as_ref().map(groups::advice).unwrap_or_default();
        let words = [groups::title(group, true), groups::place(group), advice];
        let figures = groups::figures(slice::from_ref(group));
        [format!("#{number}")].into_iter().chain(figures).chain(words).collect()
    }));
    writeln!(out, "<h2>By program and place of creation</h2>")?;
    table(out, "groups", &Table { rows, words: &[6, 7, 8] })
}

/// A page has room for all of them, so each stack is whole, and folded away.
fn living(out: &mut dyn Write, trace: &Trace) -> Result<()> {
    writeln!(out, "<h2>Pools</h2>")?;
    table(out, "threads", &living::pools(trace, Detail::Full))?;
    for section in living::sections(trace, Detail::Full) {
        writeln!(out, r#"<h2>{}</h2><div class="entries">"#, section.title)?;
        faint(out, section.about)?;
        for (sentence, lines) in &section.entries {
            let open = if lines.len() <= 3 { " open" } else { "" };
            let (sentence, lines) = (text(sentence), lines.join("\n"));
            writeln!(
                out,
                "<details{open}><summary>{sentence}</summary><pre>{}</pre></details>",
                text(&lines)
            )?;
        }
        writeln!(out, "</div>")?;
    }
    Ok(())
}

fn each_thread(out: &mut dyn Write, trace: &Trace, groups: &[Group]) -> Result<()> {
    let (rows, flag_sets) = threads::table(&trace.threads, groups);
    writeln!(out, "<h2>Threads</h2>")?;
    table(out, "threads", &rows)?;
    flag_sets.iter().zip(1..).try_for_each(|(flags, number)| {
        writeln!(out, r#"<p class="faint">[{number}] {}</p>"#, code(flags))
    })
}

fn traced(out: &mut dyn Write, thread: &ThreadReport, alike: usize, open: bool) -> Result<()> {
    let (title, about) = threads::title(thread, alike);
    section(out, (&title, &about), open, |out| {
        facts(out, &threads::facts(thread))?;
        diagram(out, thread, Detail::Brief)
    })
}
