//! One thread's sequence diagram, beside its memory map.

use std::io::{Result, Write};

use html_escape::encode_text as text;

use super::elements::{code, faint};
use super::inside;
use crate::model::StepKind;
use crate::render::Detail;
use crate::render::java::{self, Caller, Way};
use crate::render::memory::{self, Look};
use crate::render::table::UNKNOWN;
use crate::render::threads::{self, DELAY};
use crate::report::{StepReport, ThreadReport};
use crate::terminal::{harmless, printable};
use crate::units::nanos;

pub fn diagram(out: &mut dyn Write, thread: &ThreadReport, detail: Detail) -> Result<()> {
    let inside = if thread.inside.is_some() { " inside" } else { "" };
    writeln!(out, r#"<div class="thread{inside}">"#)?;
    sequence(out, thread, detail)?;
    memory_map(out, thread)?;
    writeln!(out, "</div>")
}

fn sequence(out: &mut dyn Write, thread: &ThreadReport, detail: Detail) -> Result<()> {
    let (creator, tid) =
        (thread.creator.map_or(UNKNOWN.to_owned(), |it| it.to_string()), thread.tid);
    writeln!(out, r#"<div class="sequence"><div class="lanes">"#)?;
    writeln!(out, r#"<b class="creator">creator {creator}</b><b class="child">child {tid}</b>"#)?;
    if let Some(whole) = &thread.inside {
        let from = whole
            .kernel_from
            .as_deref()
            .map(|it| format!(", from the recording {}", printable(it)));
        writeln!(out, r#"<b class="kernel-lane">kernel{}</b>"#, text(&from.unwrap_or_default()))?;
    }
    writeln!(out, "</div><ol>")?;
    let mut child_lives = thread.creator.is_none();
    for (number, step) in thread.steps.iter().enumerate() {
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
        let card = card_with(step, &way(java::way(thread, number, detail)), detail);
        writeln!(out, r#"<li class="{}"><i></i>{card}</li>"#, classes.join(" "))?;
    }
    writeln!(out, "</ol>")?;
    if thread.steps.iter().any(|step| step.duration_ns.is_some()) {
        faint(out, DELAY)?;
    }
    writeln!(out, "</div>")
}

/// The calls that led to a step of a Java thread, and what is set beside it.
fn way(Way { calls, facts }: Way) -> String {
    let call = |Caller { depth, text: name, is_java }| {
        let class = if is_java { "way java" } else { "way" };
        format!(r#"<code class="{class}" style="--depth: {depth}">{}</code>"#, text(&name))
    };
    let fact = |(label, fact): (&str, String)| {
        format!(r#"<p class="beside">{label}: <b>{}</b></p>"#, text(&fact))
    };
    calls.into_iter().map(call).chain(facts.into_iter().map(fact)).collect()
}

pub fn card(step: &StepReport, detail: Detail) -> String {
    card_with(step, "", detail)
}

fn card_with(step: &StepReport, more: &str, detail: Detail) -> String {
    let calls: String = threads::calls(step).iter().map(|call| code(call)).collect();
    let time =
        step.duration_ns.map(|it| format!("<small>{}</small>", nanos(it))).unwrap_or_default();
    let (name, why) = (printable(&step.name), harmless(&step.why));
    let face = format!("{time}<h3>{}</h3><p>{}</p>{calls}{more}", text(&name), text(&why));
    let Some(inside) = &step.inside else { return format!(r#"<div class="step">{face}</div>"#) };
    // The two steps in which most happens show what the others open to.
    let is_open = detail == Detail::Full
        || step.is(|it| matches!(it, StepKind::BuildControlBlock | StepKind::Clone));
    let kernel = inside::kernel(inside, detail == Detail::Full);
    let body = inside::body(inside, detail);
    if body.is_empty() {
        return format!(r#"<div class="step">{face}</div>{kernel}"#);
    }
    let (open, teaser) = (if is_open { " open" } else { "" }, inside::teaser(inside));
    format!(
        r#"<details class="step"{open}><summary>{face}{teaser}</summary><div class="panels">{body}</div></details>{kernel}"#
    )
}

pub fn memory_map(out: &mut dyn Write, thread: &ThreadReport) -> Result<()> {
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
