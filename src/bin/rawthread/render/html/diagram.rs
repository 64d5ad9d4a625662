//! One thread's sequence diagram, beside its memory map.

use std::io::{Result, Write};

use html_escape::encode_text as text;

use super::elements::{code, faint};
use crate::model::StepKind;
use crate::render::memory::{self, Look};
use crate::render::table::UNKNOWN;
use crate::render::threads::{self, DELAY};
use crate::report::{Step, Thread};
use crate::terminal::{harmless, printable};
use crate::units::nanos;

pub fn diagram(out: &mut dyn Write, thread: &Thread) -> Result<()> {
    writeln!(out, r#"<div class="thread">"#)?;
    sequence(out, thread)?;
    memory_map(out, thread)?;
    writeln!(out, "</div>")
}

fn sequence(out: &mut dyn Write, thread: &Thread) -> Result<()> {
    let (creator, tid) =
        (thread.creator.map_or(UNKNOWN.to_owned(), |it| it.to_string()), thread.tid);
    writeln!(out, r#"<div class="sequence"><div class="lanes">"#)?;
    writeln!(out, r#"<b class="creator">creator {creator}</b><b class="child">child {tid}</b>"#)?;
    writeln!(out, "</div><ol>")?;
    let mut child_lives = thread.creator.is_none();
    for step in &thread.steps {
        let is_birth = step.kind() == Some(StepKind::Clone) && !child_lives;
        let is_death = step.is(StepKind::ends_child);
        child_lives = (child_lives || is_birth) && !is_death;
        let classes = [
            (true, step.lane.name()),
            (child_lives, "alive"),
            (is_birth, "birth"),
            (is_death, "death"),
            (step.is(StepKind::crosses_lanes), "crosses"),
            (step.is(StepKind::sleeps), "sleeps"),
        ];
        let classes: Vec<_> = classes.iter().filter(|(on, _)| *on).map(|(_, name)| *name).collect();
        writeln!(out, r#"<li class="{}"><i></i>{}</li>"#, classes.join(" "), card(step))?;
    }
    writeln!(out, "</ol>")?;
    if thread.steps.iter().any(|step| step.duration_ns.is_some()) {
        faint(out, DELAY)?;
    }
    writeln!(out, "</div>")
}

fn card(step: &Step) -> String {
    let calls: String = threads::calls(step).iter().map(|call| code(call)).collect();
    let time =
        step.duration_ns.map(|it| format!("<small>{}</small>", nanos(it))).unwrap_or_default();
    let (name, why) = (printable(&step.name), harmless(&step.why));
    format!(r#"<div class="step">{time}<h3>{}</h3><p>{}</p>{calls}</div>"#, text(&name), text(&why))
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
        let class = match row.look {
            Look::Stack => "stack",
            Look::Locals => "locals",
            Look::Faults => "faults",
            Look::Yellow => "faults yellow",
            Look::Plain => "",
        };
        let notes: String = row.notes.iter().map(|note| format!("<p>{}</p>", text(note))).collect();
        let (name, size, start) = (text(&row.name), row.size, row.span.start);
        writeln!(out, r#"<div class="part {class}"><b>{name}</b><span>{size}</span>{notes}"#)?;
        writeln!(out, "<code>{start:#x}</code></div>")?;
    }
    writeln!(out, "</aside>")
}
