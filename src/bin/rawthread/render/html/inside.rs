//! What a step's card opens to, and the kernel's card beside it.

use std::io::{Result, Write};

use html_escape::encode_text as text;

use super::elements::{faint, table};
use crate::model::inside::{Field, Inside, KernelWork};
use crate::render::Detail;
use crate::render::comparison::Shown;
use crate::render::inside::{self, Line, Summary};
use crate::terminal::harmless;
use crate::units::{count, thousands};

const MOST_FUNCTIONS: usize = 16;

/// The line that says what a closed card holds.
pub fn teaser(inside: &Inside) -> String {
    let fields = inside.fields.iter().filter(|field| !field.by_kernel).count() as u64;
    let once = inside.lazy_binding.saturating_add(inside.malloc_set_up);
    let chips = [
        (true, "", format!("{} instructions", thousands(inside.instructions))),
        (once > 0, " once", format!("{} once", thousands(once))),
        (fields > 0, " wrote", count(fields, "field")),
    ];
    let chips = chips
        .iter()
        .filter(|it| it.0)
        .map(|(_, class, text)| format!(r#"<span class="chip{class}">{text}</span>"#));
    format!(r#"<span class="chips">{}</span>"#, chips.collect::<String>())
}

/// The call tree and the fields that the thread changed.
pub fn body(inside: &Inside, detail: Detail) -> String {
    let tree = inside::tree(&inside.functions, (detail == Detail::Brief).then_some(MOST_FUNCTIONS));
    let heaviest = tree.iter().map(|line| line.instructions).max().unwrap_or(0).max(1);
    let function = |line: &Line| {
        let share = line.instructions as f64 * 100.0 / heaviest as f64;
        let (class, note) =
            line.aside.map(|it| (" once", format!(" <em>{it}</em>"))).unwrap_or_default();
        let names = text(&line.chain.join(" › ")).replace("::", "::<wbr>");
        format!(
            r#"<div class="ran{class}" style="--depth:{};--share:{share:.0}%"><span>{}</span><span>{names}{note}</span></div>"#,
            line.depth,
            thousands(line.instructions)
        )
    };
    let functions: String = tree.iter().map(function).collect();
    let fields: String =
        inside.fields.iter().filter(|it| !it.by_kernel && it.name.is_some()).map(field).collect();
    let unnamed = inside
        .fields
        .iter()
        .filter(|it| !it.by_kernel && it.name.is_none())
        .map(inside::field_name);
    let unnamed = Some(unnamed.collect::<Vec<_>>().join(", ")).filter(|it| !it.is_empty());
    let fields =
        fields + &unnamed.map(|it| format!("<dt>no name</dt><dd>{it}</dd>")).unwrap_or_default();
    let part = |title, tag, inner: String| match inner.is_empty() {
        true => inner,
        false => format!("<div><h4>{title}</h4><{tag}>{inner}</{tag}></div>"),
    };
    part("Instructions, by function", "div", functions)
        + &part("Changed in the control block", "dl", fields)
}

fn field(field: &Field) -> String {
    let about = field.about.as_deref().map(harmless).unwrap_or_default();
    format!("<dt>{}</dt><dd>{}</dd>", text(&inside::field_name(field)), text(&about))
}

/// The kernel's card, if it did anything that we saw. It opens to the reasons and the callers.
pub fn kernel(inside: &Inside, is_open: bool) -> String {
    let item = |work: &KernelWork| {
        let about = work.about.as_deref().map(|it| format!("<p>{}</p>", text(&harmless(it))));
        format!(
            "<div><b>{}</b> <code>{}</code><div>{}<code>{}</code></div></div>",
            text(&inside::kernel_work(work)),
            text(&inside::kernel_functions(work, 1)),
            about.unwrap_or_default(),
            text(&inside::kernel_functions(work, usize::MAX)),
        )
    };
    let changed = inside::field_names(inside, true)
        .map(|it| format!("<div><b>changed {}</b></div>", text(&it)));
    let items: String = inside.kernel.iter().map(item).chain(changed).collect();
    let open = if is_open { " open" } else { "" };
    match (items.is_empty(), inside.kernel.is_empty()) {
        (true, _) => items,
        (false, true) => format!(r#"<div class="kernel">{items}</div>"#),
        (false, false) => {
            format!(r#"<details class="kernel"{open}><summary>{items}</summary></details>"#)
        }
    }
}

pub fn summaries(out: &mut dyn Write, all: &[Shown]) -> Result<()> {
    for Summary { title: (title, about), table: rows, method } in inside::summaries(all) {
        writeln!(out, r#"<section><h2>{title} <span class="faint">{about}</span></h2>"#)?;
        table(out, "comparison", &rows)?;
        faint(out, &method)?;
        writeln!(out, "</section>")?;
    }
    Ok(())
}
