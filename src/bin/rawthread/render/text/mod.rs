//! The report for a terminal.

mod diagram;
mod inside;
mod page;
mod side_by_side;
mod trace;

use std::io::{Result, Write};

use anstyle::Style;

use self::diagram::Diagrams;
use self::page::Page;
use super::inside::LEGEND;
use super::{Detail, comparison, findings};
use crate::report::{Explanation, Report};
use crate::terminal::{BAD, BOLD, FAINT, harmless, printable};

pub fn write(out: &mut dyn Write, report: &Report, detail: Detail) -> Result<()> {
    let page = &mut Page { out, detail };
    match report {
        Report::Explanation(it) => explanation(page, it),
        Report::SideBySide(it) => side_by_side::write(page, it),
        Report::Trace(it) => trace::write(page, it),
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
        page.finding(&findings::failure(failure, 1, &[], page.detail))?;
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
