//! The page's plain parts. Each takes text, and escapes it.

use std::io::{Result, Write};

use html_escape::encode_text as text;

use crate::render::table::{Finding, Table};

pub fn header(out: &mut dyn Write, title: &str, subtitle: &str) -> Result<()> {
    let (title, subtitle) = (text(title), text(subtitle));
    writeln!(out, "<title>{title}</title>")?;
    writeln!(out, r#"<header><h1>{title}</h1><p class="faint">{subtitle}</p></header>"#)
}

pub fn faint(out: &mut dyn Write, message: &str) -> Result<()> {
    writeln!(out, r#"<p class="faint">{}</p>"#, text(message))
}

pub fn note(out: &mut dyn Write, message: &str) -> Result<()> {
    writeln!(out, r#"<p class="note">{}</p>"#, text(message))
}

pub fn warning(out: &mut dyn Write, message: &str) -> Result<()> {
    writeln!(out, r#"<p class="warning">{}</p>"#, text(message))
}

pub fn finding(out: &mut dyn Write, finding: &Finding) -> Result<()> {
    writeln!(out, r#"<div class="warning"><b>{}</b>"#, text(&finding.title))?;
    facts(out, &finding.facts)?;
    writeln!(out, "</div>")
}

pub fn facts(out: &mut dyn Write, facts: &[(&str, Vec<String>)]) -> Result<()> {
    writeln!(out, "<dl>")?;
    for (label, lines) in facts {
        let lines: Vec<_> = lines.iter().map(|line| text(line)).collect();
        writeln!(out, "<dt>{label}</dt><dd>{}</dd>", lines.join("<br>"))?;
    }
    writeln!(out, "</dl>")
}

/// A part that can be folded away.
pub fn section(
    out: &mut dyn Write,
    (title, about): (&str, &str),
    open: bool,
    body: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let (title, about, open) = (text(title), text(about), if open { " open" } else { "" });
    writeln!(
        out,
        r#"<details{open}><summary><h2>{title}</h2> <span class="faint">{about}</span>"#
    )?;
    writeln!(out, "</summary>")?;
    body(out)?;
    writeln!(out, "</details>")
}

pub fn table(out: &mut dyn Write, class: &str, table: &Table) -> Result<()> {
    writeln!(out, r#"<div class="scrolls"><table class="{class}">"#)?;
    for (index, row) in table.rows.iter().enumerate() {
        let tag = if index == 0 || row.len() == 1 { "th" } else { "td" };
        let cell = |(column, cell): (usize, &String)| {
            let class = if table.words.contains(&column) { "" } else { r#" class="figure""# };
            format!("<{tag}{class}>{}</{tag}>", text(cell))
        };
        writeln!(out, "<tr>{}</tr>", row.iter().enumerate().map(cell).collect::<String>())?;
    }
    writeln!(out, "</table></div>")
}

/// Code that may break between two flags.
pub fn code(source: &str) -> String {
    format!("<code>{}</code>", text(source).replace('|', "|<wbr>"))
}
