//! Two machines' threads, in two columns.

use std::io::{Result, Write};

use html_escape::encode_text as text;

use super::diagram::{card, memory_map};
use super::elements::{code, faint, header};
use crate::model::Lane;
use crate::render::Detail;
use crate::render::side_by_side::{self, METHOD, values};
use crate::report::SideBySide;
use crate::terminal::printable;

pub fn write(out: &mut dyn Write, both: &SideBySide, detail: Detail) -> Result<()> {
    header(out, &side_by_side::title(both), METHOD)?;
    let names = [0, 1].map(|side| format!("<b>{}</b>", text(&printable(&both.sides[side].name))));
    writeln!(
        out,
        r#"<div class="both"><div class="row names"><span></span>{}</div>"#,
        names.concat()
    )?;
    writeln!(out, r#"<div class="row"><span></span>"#)?;
    for (side, thread) in both.sides.iter().zip(&both.threads) {
        let borrowed = thread.inside.as_ref().and_then(|it| it.kernel_from.as_deref());
        let borrowed = borrowed
            .map(|it| format!("The kernel's work is from the recording {}.", printable(it)));
        writeln!(out, "<div>")?;
        side_by_side::about(side)
            .into_iter()
            .chain(borrowed)
            .try_for_each(|line| faint(out, &line))?;
        writeln!(out, "</div>")?;
    }
    writeln!(out, "</div>")?;
    for (heading, aspects) in side_by_side::groups(both) {
        writeln!(out, "<h2>{heading}</h2>")?;
        for aspect in aspects {
            let cell = |lines: &Vec<String>| {
                format!(
                    "<div>{}</div>",
                    values(lines).iter().map(|it| code(it)).collect::<String>()
                )
            };
            let cells: String = aspect.sides.iter().map(cell).collect();
            writeln!(out, r#"<div class="row aspect"><span>{}</span>{cells}</div>"#, aspect.about)?;
        }
    }
    for lane in [Lane::Creator, Lane::Child] {
        writeln!(out, "<h2>The {}, step by step</h2>", lane.name())?;
        for pair in side_by_side::pairs(both, lane) {
            let cell = |step: Option<_>| match step {
                Some(step) => format!("<div>{}</div>", card(step, detail)),
                None => r#"<div class="absent">no such step</div>"#.to_owned(),
            };
            let mark = if pair.differs {
                r#"<span class="differs">differs</span>"#
            } else {
                "<span></span>"
            };
            writeln!(
                out,
                r#"<div class="row {}">{mark}{}</div>"#,
                lane.name(),
                pair.steps.map(cell).concat()
            )?;
        }
    }
    writeln!(out, r#"<div class="row maps"><span></span>"#)?;
    both.threads.iter().try_for_each(|thread| memory_map(out, thread))?;
    writeln!(out, "</div></div>")
}
