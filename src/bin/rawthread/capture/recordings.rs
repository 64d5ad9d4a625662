//! Reports of real runs on other machines, which the command carries. `.ci/record` makes them.

use std::path::Path;

use anyhow::{Context, Result};

use super::file::read_report;
use crate::report::{Report, Saved};

macro_rules! recordings {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("../recordings/", $name, ".json")))),*] };
}

const RECORDINGS: &[(&str, &str)] =
    &recordings!["x86_64" "x86_64-glibc-2.44" "aarch64" "aarch64-glibc-2.44" "musl" "java"];

pub fn names() -> impl Iterator<Item = &'static str> {
    RECORDINGS.iter().map(|&(name, _)| name)
}

/// `None` if no recording has that name, in either letter case.
pub fn recording(name: &str) -> Option<Result<Report>> {
    let name = name
        .to_lowercase()
        .replace("arm64", "aarch64")
        .replace("amd64", "x86_64")
        .replace("x86-64", "x86_64");
    let (_, json) = RECORDINGS.iter().find(|it| it.0 == name)?;
    Some(
        serde_json::from_str(json).context("the recording is damaged").and_then(Saved::into_report),
    )
}

/// The report in the file `source`, or where there is no such file, the recording of that name.
pub fn file_or_recording(source: &Path) -> Result<Report> {
    let is_file = source == Path::new("-") || source.metadata().is_ok_and(|it| !it.is_dir());
    let Some(name) = source.to_str().filter(|name| !is_file && !name.contains('/')) else {
        return read_report(source);
    };
    recording(name).unwrap_or_else(|| {
        let all = names().collect::<Vec<_>>().join(", ");
        read_report(source).map_err(|error| anyhow::anyhow!("{error:#}. The recordings are {all}"))
    })
}
