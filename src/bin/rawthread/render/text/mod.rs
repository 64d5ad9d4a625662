//! The report for a terminal.

mod diagram;
mod inside;
mod page;
mod side_by_side;

use std::io::{Result, Write};

use anstyle::Style;

use self::diagram::Diagrams;
use self::page::Page;
use super::findings::{self, Finding};
use super::groups::{self, Group};
use super::inside::LEGEND;
use super::table::Table;
use super::{Detail, comparison, threads};
use crate::report::{Explanation, Report, Trace};
use crate::terminal::{BAD, BOLD, FAINT, WIDTH, hanging, harmless, paint, printable, shorten};
use crate::units::count;

/// A brief report of more threads than this has only their groups, so that it fits a screen.
const MOST_THREADS: usize = 24;
const MOST_GROUPS: usize = 12;

pub fn write(out: &mut dyn Write, report: &Report, detail: Detail) -> Result<()> {
    let page = &mut Page { out, detail };
    match report {
        Report::Explanation(it) => explanation(page, it),
        Report::SideBySide(it) => side_by_side::write(page, it),
        Report::Trace(it) => trace(page, it),
    }
}

fn explanation(page: &mut Page, explanation: &Explanation) -> Result<()> {
    let is_full = page.detail == Detail::Full;
    let mut diagrams = Diagrams::new(is_full);
    page.paragraph(BOLD, "What it takes to make one thread, from a trace")?;
    page.paragraph(FAINT, &printable(&explanation.machine.to_string()))?;
    explanation
        .recorded
        .iter()
        .try_for_each(|it| page.paragraph(BOLD, &printable(&it.to_string())))?;
    let all = comparison::shown(explanation);
    let is_inside = all.iter().any(|shown| shown.first.inside.is_some());
    for note in
        is_inside.then_some(LEGEND).into_iter().chain(explanation.notes.iter().map(|it| &**it))
    {
        page.blank()?;
        page.paragraph(Style::new(), &harmless(note))?;
    }
    for shown in &all {
        page.heading(shown.kind.title(), shown.kind.about())?;
        if shown.shows_handshake() {
            page.paragraph(FAINT, comparison::HANDSHAKE)?;
            page.blank()?;
        }
        diagrams.draw(page, shown.first)?;
        if let Some(warm) = shown.warm.filter(|_| is_full) {
            page.heading(shown.kind.title(), comparison::WARM)?;
            diagrams.draw(page, warm)?;
        }
    }
    for failure in &explanation.failures {
        page.heading(failure.kind.map_or("thread", |kind| kind.title()), "a creation that fails")?;
        if let Some(thread) = &failure.thread {
            diagrams.draw(page, thread)?;
            page.blank()?;
        }
        finding(page, &findings::failure(failure, 1, &[], page.detail))?;
    }
    let has_failed = |kind| explanation.failures.iter().any(|failure| failure.kind == Some(kind));
    for refusal in explanation.refused.iter().filter(|refusal| !has_failed(refusal.kind)) {
        page.heading(refusal.kind.title(), "cannot be shown here")?;
        page.paragraph(BAD, &printable(&refusal.reason))?;
    }
    if comparison::has_costs(&all) {
        page.heading("Compared", "what one thread costs")?;
        page.table(&comparison::table(&all))?;
        page.blank()?;
        page.paragraph(FAINT, &comparison::method(&all))?;
    }
    inside::summaries(page, &all)?;
    page.hint(match is_inside {
        true => "Next: -v for every function and the warm thread, --html for a page.",
        false => "Next: --inside for what libc and the kernel do, -v for every call, or `rawthread experiment`.",
    })
}

/// What went wrong comes first, then who made the threads, and the steps only if they are asked for.
fn trace(page: &mut Page, trace: &Trace) -> Result<()> {
    let is_full = page.detail == Detail::Full;
    let groups = groups::groups(&trace.threads);
    page.paragraph(BOLD, &findings::headline(trace))?;
    findings::fates(trace).iter().try_for_each(|fates| page.paragraph(BOLD, fates))?;
    for found in findings::findings(trace, &groups, page.detail) {
        page.blank()?;
        finding(page, &found)?;
    }
    if !trace.threads.is_empty() {
        summary(page, &groups)?;
        if is_full || trace.threads.len() <= MOST_THREADS {
            each_thread(page, trace, &groups)?;
        }
    }
    if is_full && !trace.main_threads.is_empty() {
        page.heading("Main threads", "one for each process")?;
        page.table(&threads::main_table(&trace.main_threads))?;
    }
    for warning in &trace.warnings {
        page.blank()?;
        page.paragraph(BAD, &harmless(warning))?;
    }
    if !trace.threads.is_empty() {
        page.blank()?;
        page.hint("-v lists every thread, with its backtrace, its steps and its memory.")?;
    }
    if is_full { steps(page, trace) } else { Ok(()) }
}

fn steps(page: &mut Page, trace: &Trace) -> Result<()> {
    findings::times(&trace.threads).iter().try_for_each(|it| page.paragraph(FAINT, it))?;
    let mut diagrams = Diagrams::new(true);
    for thread in &trace.threads {
        let (title, about) = threads::title(thread, 1);
        page.heading(&title, &about)?;
        page.facts(&threads::facts(thread))?;
        page.blank()?;
        diagrams.draw(page, thread)?;
    }
    for thread in trace.failures.iter().filter_map(|failure| failure.thread.as_deref()) {
        page.heading(&threads::title(thread, 1).0, "a creation that failed after the clone")?;
        diagrams.draw(page, thread)?;
    }
    Ok(())
}

fn each_thread(page: &mut Page, trace: &Trace, groups: &[Group]) -> Result<()> {
    let (table, flag_sets) = threads::table(&trace.threads, groups);
    page.heading("Threads", "in the order of creation")?;
    page.table(&table)?;
    if !flag_sets.is_empty() {
        page.blank()?;
    }
    flag_sets.iter().zip(1..).try_for_each(|(flags, number)| {
        let label = format!("  [{number}] ");
        writeln!(page.out, "{}", hanging(&label, label.len(), flags))
    })
}

/// A line of figures for each group. Its title goes beside them if it fits, and its place below.
fn summary(page: &mut Page, groups: &[Group]) -> Result<()> {
    let is_full = page.detail == Detail::Full;
    let listed =
        if is_full || groups.len() <= MOST_GROUPS { groups.len() } else { MOST_GROUPS - 1 };
    let (listed, rest) = groups.split_at(listed);
    let row = |label: String, cells: [String; 4]| [label].into_iter().chain(cells).collect();
    let mut rows = vec![row(String::new(), groups::HEADING.map(str::to_owned))];
    rows.extend(
        listed.iter().zip(1..).map(|(group, number)| row(format!("#{number}"), group.figures())),
    );
    rows.extend((!rest.is_empty()).then(|| row(String::new(), Group::of_all(rest).figures())));
    let lines = Table { rows, words: &[0] };
    let mut lines = page::lines(&lines);

    let program = groups::only_program(groups);
    let about = program.as_ref().map(|it| format!("the threads of {}, by", shorten(it, WIDTH / 2)));
    page.heading(
        "Summary",
        &(about.unwrap_or("by program and".to_owned()) + " place of creation"),
    )?;
    let heading = lines.next().unwrap_or_default();
    let room = WIDTH.saturating_sub(heading.len() + 2).max(WIDTH / 4);
    page.paragraph(BOLD, &format!("{heading}  start routine"))?;
    for (group, figures) in listed.iter().zip(&mut lines) {
        const INDENT: usize = 8;
        let (title, place) = (group.title(program.is_none()), format!("created {}", group.place));
        let fits = shorten(&title, room) == title;
        writeln!(page.out, "{figures}{}", if fits { format!("  {title}") } else { String::new() })?;
        for (style, text) in
            [(!fits).then_some((Style::new(), title)), Some((FAINT, place))].into_iter().flatten()
        {
            let text = if is_full { text } else { shorten(&text, WIDTH - INDENT) };
            writeln!(page.out, "{}", paint(style, hanging(&" ".repeat(INDENT), INDENT, &text)))?;
        }
    }
    if let Some(figures) = lines.next() {
        writeln!(page.out, "{figures}  in {}", count(rest.len() as u64, "more group"))?;
    }
    Ok(())
}

fn finding(page: &mut Page, Finding { title, facts }: &Finding) -> Result<()> {
    page.paragraph(BAD.bold(), title)?;
    page.facts(facts)
}
