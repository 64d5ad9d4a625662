//! The table and the chart.

use serde::{Deserialize, Serialize};

use crate::measure::Cost;

#[derive(Serialize, Deserialize)]
pub struct Row {
    pub work: String,
    /// Of rawthread, pthread, `std::thread` and, in some rows, the floor and our system calls alone.
    pub costs: Vec<Cost>,
    /// The most that rawthread's time should be, as a share of each of the others'.
    pub targets: [Option<f64>; 3],
}

pub fn print_table(rows: &[Row]) {
    let line = |cells: [&str; 8]| {
        let [work, wall, pthread, std, floor, calls, cpu, cpu_ratio] = cells;
        println!(
            "{work:<29}{wall:>5}  {pthread:<13}{std:<13}{floor:<13}{calls:<7}{cpu:>6}  {cpu_ratio}"
        );
    };
    println!("Medians for each thread. Targets are in brackets, and ! marks a miss.");
    println!("\"calls\" is what our system calls take with none of our code, ÷ pthread.");
    line(["", "µs", "÷ pthread", "÷ std", "÷ floor", "calls", "CPU µs", "÷ pthread"]);
    for Row { work, costs, targets } in rows {
        let ours = costs[0];
        let [pthread, std, floor] =
            [0, 1, 2].map(|peer| match (costs.get(peer + 1), targets[peer]) {
                (None, _) => String::new(),
                (Some(theirs), None) => format!("{:.2}", ours.wall / theirs.wall),
                (Some(theirs), Some(target)) => {
                    let ratio = ours.wall / theirs.wall;
                    format!("{ratio:.2} ({target:.2}){}", if ratio > target { "!" } else { "" })
                }
            });
        let [wall, cpu] = [ours.wall, ours.cpu].map(|cost| format!("{cost:.0}"));
        let calls = costs.get(4).map(|calls| format!("{:.2}", calls.wall / costs[1].wall));
        let cpu_ratio = format!("{:.2}", ours.cpu / costs[1].cpu);
        line([work, &wall, &pthread, &std, &floor, &calls.unwrap_or_default(), &cpu, &cpu_ratio]);
    }
}

/// Bars of time for each row, with pthread's as the unit.
pub fn chart(rows: &[Row]) -> String {
    const LEFT: f64 = 210.0;
    const KINDS: [(&str, &str); 3] =
        [("rawthread", "#d9480f"), ("pthread", "#1c7ed6"), ("std::thread", "#868e96")];
    let share = |row: &Row, kind: usize| row.costs[kind].wall / row.costs[1].wall;
    let longest =
        rows.iter().flat_map(|row| [0, 1, 2].map(|kind| share(row, kind))).fold(1.0, f64::max);
    let (unit, bottom) = (480.0 / longest, 36 + 40 * rows.len());

    let mut shapes = Vec::new();
    for (kind, (name, colour)) in KINDS.iter().enumerate() {
        let x = LEFT + 120.0 * kind as f64;
        shapes.push(format!(r#"<rect x="{x}" y="10" width="12" height="12" fill="{colour}"/>"#));
        shapes.push(format!(r#"<text x="{}" y="21">{name}</text>"#, x + 17.0));
        for (index, row) in rows.iter().enumerate() {
            let (y, width) = (36 + 40 * index + 10 * kind, unit * share(row, kind));
            shapes.push(format!(
                r#"<rect x="{LEFT}" y="{y}" width="{width:.0}" height="9" fill="{colour}"/>"#
            ));
        }
    }
    for (index, Row { work, .. }) in rows.iter().enumerate() {
        shapes.push(format!(
            r#"<text x="{}" y="{}" text-anchor="end">{work}</text>"#,
            LEFT - 8.0,
            55 + 40 * index
        ));
    }
    shapes.push(format!(r#"<text x="{LEFT}" y="{}">Time for each thread, as a share of pthread's. Shorter is better.</text>"#, bottom + 12));
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"710\" height=\"{}\" font-family=\"sans-serif\" font-size=\"13\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{}\n</svg>\n",
        bottom + 24,
        shapes.join("\n")
    )
}
