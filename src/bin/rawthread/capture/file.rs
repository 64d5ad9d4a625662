//! Reads a report that was saved as JSON.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytes;
use serde_json::error::Category;

use crate::report::{Report, Saved, TOO_NEW};
use crate::terminal::harmless;
use crate::units::size;

/// Over twice what 100,000 threads with long backtraces take. Reading takes about as much memory as the file.
const LARGEST: u64 = 4 << 30;

/// The report in the file `path`, or on standard input if that is `-`.
pub fn read_report(path: &Path) -> Result<Report> {
    let too_large = || format!("it is larger than {}, the most that `show` reads", size(LARGEST));
    let read = || {
        let source: Box<dyn Read> = if path == Path::new("-") {
            Box::new(io::stdin())
        } else {
            let file = File::open(path)?;
            ensure!(file.metadata()?.len() <= LARGEST, too_large());
            Box::new(file)
        };
        let mut source = source.take(LARGEST + 1);
        let saved = parse(&mut source);
        ensure!(source.limit() > 0, too_large());
        ensure!(
            source.limit() <= LARGEST || saved.as_ref().is_err_and(|it| it.is_io()),
            "it is empty"
        );
        saved.map_err(explain)?.into_report().context(NO_REPORT)
    };
    read().with_context(|| format!("cannot read {path:?}"))
}

const NO_REPORT: &str = "it is not a report that `rawthread --json` or `trace --json` wrote";

fn parse(source: impl Read) -> serde_json::Result<Saved> {
    serde_json::from_reader(BufReader::with_capacity(1 << 16, DecodeReaderBytes::new(source)))
}

fn explain(error: serde_json::Error) -> anyhow::Error {
    // The parser quotes the file, whose strings may be of any length.
    let detail = anyhow!("{:.200}", harmless(&error.to_string()));
    match error.classify() {
        Category::Io => error.into(),
        Category::Eof => detail.context("it is cut short"),
        Category::Data if error.to_string().starts_with(TOO_NEW) => detail,
        Category::Syntax | Category::Data => detail.context(NO_REPORT),
    }
}
