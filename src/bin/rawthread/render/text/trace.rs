//! A trace or a snapshot, for a terminal.

use std::io::Result;
use std::slice;

use anstyle::Style;
use textwrap::core::display_width;

use super::diagram::Diagrams;
use super::page::{self, Page};
use crate::render::table::Table;
use crate::render::{Detail, findings, groups, living, threads};
use crate::report::{self, Group, Trace};
use crate::terminal::{BAD, BOLD, FAINT, WIDTH, hanging, harmless, shorten};
use crate::units::count;

/// A brief report of more threads than this has only their groups, so that it fits a screen.
const MOST_THREADS: usize = 24;
const MOST_GROUPS: usize = 12;
/// Nor does it suggest a stack size that saves less.
const WORTH_SAVING: u64 = 16 << 20;
/// Of what stands below a group's figures.
const INDENT: usize = 8;

/// What went wrong comes first, then who made the threads, and the steps only if they are asked for.
pub fn write(page: &mut Page, trace: &Trace) -> Result<()> {
    let is_full = page.detail == Detail::Full;
    let groups = report::groups(trace);
    page.paragraph(BOLD, &findings::headline(trace))?;
    findings::fates(trace).iter().try_for_each(|fates| page.paragraph(BOLD, fates))?;
    for found in findings::findings(trace, &groups, page.detail) {
        page.blank()?;
        page.finding(&found)?;
    }
    let has_summary = !trace.threads.is_empty() && (is_full || !trace.is_snapshot);
    if has_summary {
        summary(page, &groups)?;
    }
    if living::are_wanted(trace, page.detail) {
        living(page, trace)?;
    }
    if has_summary && (is_full || trace.threads.len() <= MOST_THREADS) {
        each_thread(page, trace, &groups)?;
    }
    if is_full && !trace.main_threads.is_empty() {
        page.heading("Main threads", "one for each process")?;
        page.table(&threads::main_table(&trace.main_threads))?;
    }
    if !trace.warnings.is_empty() || !trace.threads.is_empty() || trace.is_snapshot {
        page.blank()?;
    }
    for warning in &trace.warnings {
        page.paragraph(BAD, &harmless(warning))?;
    }
    if trace.is_snapshot {
        return page.hint("-v gives every pool, every thread and whole stacks.");
    }
    if !trace.threads.is_empty() {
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

/// A line of figures for each group, and its place below.
fn summary(page: &mut Page, groups: &[Group]) -> Result<()> {
    let is_full = page.detail == Detail::Full;
    let is_users = |group: &&Group| !group.housekeeping || group.leaked > 0;
    let users = groups.iter().take(MOST_GROUPS - 1).take_while(is_users).count();
    let listed = if is_full || groups.len() <= users + 1 { groups.len() } else { users };
    let (listed, rest) = groups.split_at(listed);
    let row = |label: String, cells: [String; 5]| [label].into_iter().chain(cells).collect();
    let mut rows = vec![row(String::new(), groups::HEADING.map(str::to_owned))];
    rows.extend(
        listed.iter().zip(1..).map(|(group, number)| {
            row(format!("#{number}"), groups::figures(slice::from_ref(group)))
        }),
    );
    rows.extend((!rest.is_empty()).then(|| row(String::new(), groups::figures(rest))));
    let lines = Table { rows, words: &[0] };
    let mut lines = page::lines(&lines);

    let program = groups::only_program(groups);
    let about = program.as_ref().map(|it| format!("the threads of {}, by", shorten(it, WIDTH / 2)));
    page.heading(
        "Summary",
        &(about.unwrap_or("by program and".to_owned()) + " place of creation"),
    )?;
    page.paragraph(BOLD, &lines.next().unwrap_or_default())?;
    for (group, figures) in listed.iter().zip(&mut lines) {
        titled(page, &figures, groups::title(group, program.is_none()))?;
        let place = format!("created {}", groups::place(group));
        // The frames that set a group apart come last, so a place may take some lines.
        page.indented(INDENT, FAINT, &if is_full { place } else { shorten(&place, 3 * WIDTH) })?;
        if let Some(advice) = group.stack_advice.filter(|it| is_full || it.saves >= WORTH_SAVING) {
            page.indented(INDENT, FAINT, &groups::advice(&advice))?;
        }
    }
    if let Some(figures) = lines.next() {
        titled(page, &figures, format!("in {}", count(rest.len() as u64, "more group")))?;
    }
    Ok(())
}

/// A line of figures, with its title beside it if it fits, and else below.
fn titled(page: &mut Page, figures: &str, title: String) -> Result<()> {
    let line = format!("{figures}  {title}");
    if display_width(&line) <= WIDTH {
        return writeln!(page.out, "{line}");
    }
    writeln!(page.out, "{figures}")?;
    let title = if page.detail == Detail::Full { title } else { shorten(&title, WIDTH - INDENT) };
    page.indented(INDENT, Style::new(), &title)
}

fn living(page: &mut Page, trace: &Trace) -> Result<()> {
    page.heading("Pools", "the living threads, by name")?;
    page.table(&living::pools(trace, page.detail))?;
    for section in living::sections(trace, page.detail) {
        page.heading(section.title, section.about)?;
        for (sentence, lines) in &section.entries {
            page.entry(sentence, lines)?;
        }
        section
            .more
            .iter()
            .try_for_each(|more| page.indented(2, Style::new(), &format!("and {more}")))?;
    }
    Ok(())
}
