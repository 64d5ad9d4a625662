//! The table and the chart.

use serde::{Deserialize, Serialize};

use crate::measure::Cost;

#[derive(Serialize, Deserialize)]
pub struct Row {
    pub work: String,
    /// Of rawthread, pthread, `std::thread` and, in some rows, our system calls alone.
    pub costs: Vec<Cost>,
}

pub fn print_table(rows: &[Row]) {
    let line = |cells: [&str; 7]| {
        let [work, wall, pthread, std, calls, cpu, cpu_ratio] = cells;
        println!("{work:<29}{wall:>6}{pthread:>11}{std:>7}{calls:>7}{cpu:>8}{cpu_ratio:>11}");
    };
    println!("Medians for each thread. Lower is better.");
    println!("\"calls\" is what our system calls take with none of our code, ÷ pthread.");
    line(["", "µs", "÷ pthread", "÷ std", "calls", "CPU µs", "÷ pthread"]);
    for Row { work, costs } in rows {
        let [ours, pthread, std] = [costs[0], costs[1], costs[2]];
        let ratio = |part: f64, whole: f64| format!("{:.2}", part / whole);
        let calls = costs.get(3).map(|calls| ratio(calls.wall, pthread.wall));
        line([
            work,
            &format!("{:.0}", ours.wall),
            &ratio(ours.wall, pthread.wall),
            &ratio(ours.wall, std.wall),
            &calls.unwrap_or_default(),
            &format!("{:.0}", ours.cpu),
            &ratio(ours.cpu, pthread.cpu),
        ]);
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
