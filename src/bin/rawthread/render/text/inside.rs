//! The lines under a step that say what happened inside it.

use std::io::Result;

use anstyle::{AnsiColor, Style};
use textwrap::core::display_width;

use super::page::Page;
use crate::model::inside::Inside;
use crate::render::Detail;
use crate::render::comparison::Shown;
use crate::render::inside::{self, Line, Summary};
use crate::terminal::{FAINT, GOOD, harmless, paint, shorten, wrap};
use crate::units::thousands;

const KERNEL: Style = AnsiColor::Magenta.on_default();
const MOST_FUNCTIONS: usize = 7;
/// The columns of the word before each part.
const LABEL: usize = 11;

/// Lines of at most `width` columns. `lane` is what to call the kernel's.
pub fn lines(inside: &Inside, lane: &str, width: usize, detail: Detail) -> Vec<String> {
    let (is_full, width) = (detail == Detail::Full, width - LABEL);
    let tree = inside::tree(&inside.functions, (!is_full).then_some(MOST_FUNCTIONS));
    let functions = tree.iter().map(|line| function(line, width)).collect();
    let wrapped = |text: Option<String>| text.map(|it| wrap(&it, width)).unwrap_or_default();

    let mut kernel = Vec::new();
    for work in &inside.kernel {
        let what = shorten(&inside::kernel_work(work), width / 2);
        let place = inside::kernel_functions(work, if is_full { 3 } else { 2 });
        let place = Some(place).filter(|it| !it.is_empty()).map(|it| format!("  in {it}"));
        let place = place.map(|it| paint(FAINT, shorten(&it, width - display_width(&what))));
        kernel.push(paint(KERNEL, what) + &place.unwrap_or_default());
        let about =
            work.about.iter().filter(|_| is_full).flat_map(|it| wrap(&harmless(it), width - 2));
        kernel.extend(about.map(|line| format!("  {}", paint(FAINT, line))));
    }
    let by_kernel =
        wrapped(inside::field_names(inside, true).map(|names| format!("changed {names}")));
    let parts: [(&str, Style, Vec<String>); 4] = [
        ("ran", FAINT, functions),
        ("changed", FAINT, wrapped(inside::field_names(inside, false))),
        (lane, KERNEL, kernel),
        ("kernel", KERNEL, by_kernel.into_iter().map(|line| paint(KERNEL, line)).collect()),
    ];
    let (mut lines, mut last_label) = (Vec::new(), "");
    for (label, style, part) in parts {
        for line in part {
            let shown = if std::mem::replace(&mut last_label, label) == label { "" } else { label };
            lines.push(format!("  {}{line}", paint(style, format_args!("{shown:0$}", LABEL - 2))));
        }
    }
    lines
}

fn function(line: &Line, width: usize) -> String {
    let start = format!("{:>6} {}", thousands(line.instructions), "  ".repeat(line.depth.min(10)));
    let aside = line.aside.map(|it| format!(" ({it})")).unwrap_or_default();
    let room = width.saturating_sub(start.len() + aside.len()).max(2);
    let mut names = line.chain.join(" > ");
    if let [first, .., last] = &line.chain[..] {
        let shorter = [format!("{first} > … > {last}"), format!("… > {last}")];
        let too_long = |text: &String| display_width(text) > room;
        for text in shorter.into_iter().skip(usize::from(line.chain.len() == 2)) {
            if too_long(&names) {
                names = text;
            }
        }
    }
    let aside = if aside.is_empty() { aside } else { paint(GOOD, aside) };
    format!("{}{}{aside}", paint(FAINT, start), shorten(&names, room))
}

pub fn summaries(page: &mut Page, all: &[Shown]) -> Result<()> {
    for Summary { title: (title, about), table, method } in inside::summaries(all) {
        page.heading(title, about)?;
        page.table(&table)?;
        page.blank()?;
        page.paragraph(FAINT, &method)?;
    }
    Ok(())
}
