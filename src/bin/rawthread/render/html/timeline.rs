//! Every thread as a bar from its clone to its end, in the colour of its fate.
//!
//! A few threads get a row each. Many get a row for each group, in which a bar takes the first lane
//! that is free: so the row's outline is the number of threads alive.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{Result, Write};

use html_escape::encode_text as text;

use crate::model::Fate;
use crate::render::frames;
use crate::render::groups::{self, stack_use};
use crate::render::table::UNKNOWN;
use crate::render::threads::label;
use crate::report::{Group, ThreadReport, Trace};
use crate::terminal::printable;
use crate::units::{count, nanos};

const MOST_ROWS: usize = 40;
/// In pixels.
const LANE: f64 = 16.0;
const TALLEST_ROW: f64 = 160.0;

pub fn write(out: &mut dyn Write, trace: &Trace, groups: &[Group]) -> Result<()> {
    let length = trace.length().max(1);
    writeln!(out, r#"<h2>Timeline</h2><p class="legend">"#)?;
    for fate in [Fate::Joined, Fate::Detached, Fate::Leaked, Fate::Running].map(Fate::name) {
        writeln!(out, r#"<span class="{fate}">{fate}</span>"#)?;
    }
    writeln!(out, r#"<span class="{UNKNOWN}">{UNKNOWN}</span></p><div class="timeline">"#)?;
    let ticks = (0..=4).map(|quarter| format!("<span>{}</span>", nanos(length / 4 * quarter)));
    writeln!(out, r#"<span></span><div class="axis">{}</div>"#, ticks.collect::<String>())?;

    if trace.threads.len() <= MOST_ROWS {
        for thread in &trace.threads {
            let name = printable(thread.name.as_deref().unwrap_or_default());
            let routine = thread.start_frame.as_ref().map(|_| frames::start_routine(thread));
            let title = format!("{} {name} {}", thread.tid, routine.unwrap_or_default());
            row(out, &title, vec![thread], length)?;
        }
    } else {
        for (group, number) in groups.iter().zip(1..) {
            let size = count(group.threads.len() as u64, "thread");
            row(
                out,
                &format!("#{number}, {size}: {}", groups::title(group, true)),
                group.threads.clone(),
                length,
            )?;
        }
    }
    let failures =
        trace.failures.iter().map(|it| (it.time_ns, format!("{} from {}", it.errno, it.call)));
    let crash = trace.crash.iter().map(|it| (it.time_ns, format!("thread {}", it.tid)));
    marks(out, "failed creations", failures.collect(), length)?;
    marks(out, "crash", crash.collect(), length)?;
    writeln!(out, "</div>")
}

fn row(
    out: &mut dyn Write,
    title: &str,
    mut threads: Vec<&ThreadReport>,
    length: u64,
) -> Result<()> {
    threads.sort_by_key(|thread| thread.began());
    let lanes = lanes(&threads);
    let count = lanes.iter().max().map_or(1, |last| last + 1) as f64;
    let lane_height = LANE.min(TALLEST_ROW / count);
    // Bars that are too thin for a gap between them overlap, or they would fade.
    let height = if lane_height > 4.0 { lane_height - 2.0 } else { lane_height.max(1.0) };
    begin_row(out, title, (lane_height * count).ceil())?;
    for (thread, lane) in threads.into_iter().zip(lanes) {
        let (began, y) = (thread.began(), lane as f64 * lane_height);
        let life = thread.lifetime_ns.unwrap_or(length.saturating_sub(began));
        let (x, width) = (percent(began, length), percent(life, length).max(0.15));
        let fate = thread.fate.map_or(UNKNOWN, Fate::name);
        let name = label(thread.tid, thread.name.as_deref());
        let about = format!("{name}: {}, {fate}, stack {}", nanos(life), stack_use(thread));
        write!(out, r#"<rect class="{fate}" x="{x:.3}%" width="{width:.3}%" "#)?;
        writeln!(out, r#"y="{y:.1}" height="{height:.1}"><title>{}</title></rect>"#, text(&about))?;
    }
    writeln!(out, "</svg>")
}

fn marks(out: &mut dyn Write, title: &str, marks: Vec<(u64, String)>, length: u64) -> Result<()> {
    if marks.is_empty() {
        return Ok(());
    }
    begin_row(out, title, LANE)?;
    for (at, about) in marks {
        let (x, about) = (percent(at, length), printable(&about));
        writeln!(
            out,
            r#"<circle cx="{x:.3}%" cy="50%" r="5"><title>{}</title></circle>"#,
            text(&about)
        )?;
    }
    writeln!(out, "</svg>")
}

fn begin_row(out: &mut dyn Write, title: &str, height: f64) -> Result<()> {
    writeln!(out, r#"<span>{}</span><svg height="{height}">"#, text(title))
}

/// The first free lane for each of `threads`, which are in the order of their starts.
fn lanes(threads: &[&ThreadReport]) -> Vec<usize> {
    let (mut busy, mut free) = (BinaryHeap::new(), BinaryHeap::new());
    let lane = |thread: &&ThreadReport| {
        while let Some(&Reverse((_, lane))) =
            busy.peek().filter(|it: &&Reverse<(u64, usize)>| it.0.0 < thread.began())
        {
            busy.pop();
            free.push(Reverse(lane));
        }
        let Reverse(lane) = free.pop().unwrap_or(Reverse(busy.len()));
        busy.push(Reverse((thread.ended().unwrap_or(u64::MAX), lane)));
        lane
    };
    threads.iter().map(lane).collect()
}

fn percent(time: u64, length: u64) -> f64 {
    time as f64 / length as f64 * 100.0
}
