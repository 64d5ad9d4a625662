//! What is said of two machines' threads, side by side.

use crate::model::Lane;
use crate::report::{Aspect, Side, SideBySide, StepReport};
use crate::terminal::printable;

pub const METHOD: &str = "Each side is the first thread of a fresh process. The instructions leave out \
    lazy binding and the program's own.";

pub fn title(both: &SideBySide) -> String {
    let kind = both.threads[0].kind.map_or("thread", |kind| kind.title());
    let [left, right] = both.sides.each_ref().map(|side| printable(&side.name));
    format!("One {kind}: {left} beside {right}")
}

/// What machine it is, and where it was recorded.
pub fn about(side: &Side) -> Vec<String> {
    let recorded = side.recorded.iter().map(ToString::to_string);
    [side.machine.to_string()].into_iter().chain(recorded).map(|it| printable(&it)).collect()
}

/// The aspects under their headings, with what differs first.
pub fn groups(both: &SideBySide) -> impl Iterator<Item = (&'static str, Vec<&Aspect>)> {
    let headings = [
        ("What differs", Some(true)),
        ("What is the same", Some(false)),
        ("Known of one only", None),
    ];
    let groups = headings.into_iter().map(|(heading, differs)| {
        (heading, both.aspects.iter().filter(|it| it.differs == differs).collect::<Vec<_>>())
    });
    groups.filter(|(_, aspects)| !aspects.is_empty())
}

pub fn values(lines: &[String]) -> Vec<String> {
    if lines.is_empty() {
        vec!["-".to_owned()]
    } else {
        lines.iter().map(|it| printable(it)).collect()
    }
}

pub struct Pair<'a> {
    pub name: String,
    pub steps: [Option<&'a StepReport>; 2],
    /// Whether one side lacks the step, or makes other calls in it.
    pub differs: bool,
}

pub fn pairs(both: &SideBySide, lane: Lane) -> impl Iterator<Item = Pair<'_>> {
    both.pairs.iter().filter_map(move |places| {
        let steps = [0, 1].map(|side| both.threads[side].steps.get(places[side]?));
        let either = steps[0].or(steps[1]).filter(|step| step.lane == lane)?;
        let [left, right] =
            steps.map(|step| Some(step?.calls.iter().map(|it| &it.name).collect::<Vec<_>>()));
        Some(Pair { name: printable(&either.name), steps, differs: left != right })
    })
}
