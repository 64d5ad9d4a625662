//! Two machines' threads, in two columns.

use std::io::Result;

use anstyle::Style;
use textwrap::core::display_width;

use super::page::Page;
use crate::model::Lane;
use crate::render::side_by_side::{self, METHOD, values};
use crate::render::{Detail, inside, threads};
use crate::report::{SideBySide, StepReport};
use crate::terminal::{BAD, BOLD, FAINT, WIDTH, paint, printable, wrap, wrap_call};
use crate::units::thousands;

const LABEL: usize = 24;
const COLUMN: usize = (WIDTH - LABEL) / 2;
/// What of a column may be filled.
const ROOM: usize = COLUMN - 2;

pub fn write(page: &mut Page, both: &SideBySide) -> Result<()> {
    page.paragraph(BOLD, &side_by_side::title(both))?;
    page.blank()?;
    let names = both.sides.each_ref().map(|side| wrapped(BOLD, [printable(&side.name)]));
    row(page, "", &names)?;
    row(page, "", &both.sides.each_ref().map(|side| wrapped(FAINT, side_by_side::about(side))))?;
    for (heading, aspects) in side_by_side::groups(both) {
        page.blank()?;
        page.paragraph(BOLD, heading)?;
        for aspect in aspects {
            let sides = aspect.sides.each_ref().map(|lines| wrapped(Style::new(), values(lines)));
            row(page, &format!("  {}", aspect.about), &sides)?;
        }
    }
    for lane in [Lane::Creator, Lane::Child] {
        page.heading(
            &format!("The {}", lane.name()),
            "step by step, with ≠ where the calls differ",
        )?;
        row(page, "", &names)?;
        for pair in side_by_side::pairs(both, lane) {
            let mark = if pair.differs { paint(BAD, '≠') } else { " ".to_owned() };
            let name = paint(BOLD, crate::terminal::shorten(&pair.name, LABEL - 3));
            let sides = [0, 1].map(|side| {
                let lane = inside::kernel_lane(&both.threads[side]);
                pair.steps[side].map_or(vec!["-".to_owned()], |it| step(it, lane, page.detail))
            });
            row(page, &format!("{mark} {name}"), &sides)?;
        }
    }
    page.blank()?;
    page.paragraph(FAINT, METHOD)?;
    page.hint("Next: -v for the kernel's work, --html for a page whose steps open.")
}

fn wrapped(style: Style, lines: impl IntoIterator<Item = String>) -> Vec<String> {
    lines.into_iter().flat_map(|line| wrap(&line, ROOM)).map(|line| paint(style, line)).collect()
}

fn step(step: &StepReport, kernel_lane: &str, detail: Detail) -> Vec<String> {
    let mut lines: Vec<_> =
        threads::calls(step).iter().flat_map(|call| wrap_call(call, ROOM)).collect();
    let Some(inside) = &step.inside else { return lines };
    let count = (inside.instructions > 0)
        .then(|| format!("{} instructions", thousands(inside.instructions)));
    lines.extend(wrapped(FAINT, count));
    let work = inside.kernel.iter().filter(|_| detail == Detail::Full);
    lines.extend(wrapped(
        FAINT,
        work.map(|it| format!("{kernel_lane}: {}", inside::kernel_work(it))),
    ));
    lines
}

fn row(page: &mut Page, label: &str, [left, right]: &[Vec<String>; 2]) -> Result<()> {
    let padded = |text: &str, width: usize| {
        format!("{text}{:1$}", "", width.saturating_sub(display_width(text)))
    };
    for index in 0..left.len().max(right.len()).max(1) {
        let [left, right] = [left, right].map(|lines| lines.get(index).map_or("", String::as_str));
        let label = padded(if index == 0 { label } else { "" }, LABEL);
        writeln!(page.out, "{}", format!("{label}{}{right}", padded(left, COLUMN)).trim_end())?;
    }
    Ok(())
}
