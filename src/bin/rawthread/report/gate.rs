//! Rules that make a trace fail, for CI.

use clap::Args;
use wildmatch::WildMatch;

use super::groups::{Group, by_process, groups};
use super::{Text, ThreadReport, Trace};
use crate::model::Fate;
use crate::terminal::printable;
use crate::units::count;

#[derive(Args)]
pub struct Rules {
    /// Exit with status 3 if threads piled up, or ended and were never joined
    #[arg(long)]
    fail_on_leak: bool,
    /// Exit with status 3 if more than N threads of one group are alive at the end
    #[arg(long, value_name = "N")]
    max_alive: Option<usize>,
    /// Keep threads from those two rules, by part of their name, or of a function or file that made
    /// them; * and ? are wildcards. May be repeated
    #[arg(long, value_name = "PATTERN", value_parser = parse_pattern)]
    ignore: Vec<WildMatch>,
}

fn parse_pattern(text: &str) -> Result<WildMatch, &'static str> {
    let pattern = (!text.is_empty()).then(|| WildMatch::new_case_insensitive(&format!("*{text}*")));
    pattern.ok_or("an empty pattern would match every thread")
}

impl Rules {
    /// A sentence for each rule that a group of `trace` breaks.
    pub fn broken_in(&self, trace: &Trace) -> Vec<Text> {
        let mut broken = Vec::new();
        if !self.fail_on_leak && self.max_alive.is_none() {
            return broken;
        }
        for (group, number) in groups(trace).iter().zip(1..) {
            let threads = self.not_ignored(group);
            let mut tell = |rule: &str, threads: usize, what: &str| {
                let (threads, name) = (count(threads as u64, "thread"), printable(&group.name));
                broken.push(format!("{rule}: {threads} {what} in group #{number}, {name}.").into());
            };
            let among = |test: fn(&ThreadReport) -> bool, threads: &[&ThreadReport]| {
                threads.iter().filter(|it| test(it)).count()
            };
            let held = among(|it| it.is_alive() || it.unjoined, &threads);
            if self.fail_on_leak && group.piles_up() && held > 0 {
                tell("--fail-on-leak", held, "piled up");
            }
            let leaked = among(|it| it.fate == Some(Fate::Leaked), &threads);
            if self.fail_on_leak && leaked > 0 {
                tell("--fail-on-leak", leaked, "leaked");
            }
            let alive =
                by_process(&threads).iter().map(|it| among(ThreadReport::is_alive, it)).max();
            if let Some((alive, most)) =
                alive.zip(self.max_alive).filter(|(alive, most)| alive > most)
            {
                tell(&format!("--max-alive {most}"), alive, "stayed alive");
            }
        }
        broken
    }

    fn not_ignored<'a>(&self, group: &Group<'a>) -> Vec<&'a ThreadReport> {
        let matches = |text: &str| self.ignore.iter().any(|pattern| pattern.matches(text));
        let frames = group.threads[0]
            .start_frame
            .as_deref()
            .into_iter()
            .chain(group.created_at.iter().copied());
        let mut words = frames.flat_map(|frame| [&frame.function, &frame.file]).flatten();
        if group.housekeeping || matches(&group.name) || words.any(|word| matches(word)) {
            return Vec::new();
        }
        group.threads.iter().copied().filter(|it| !it.given_name().is_some_and(matches)).collect()
    }
}
