//! `rawthread snapshot` beside `eu-stack -p`, on a process whose threads sleep.

use std::io::{self, BufRead, BufReader};
use std::process::{Command, Stdio};
use std::{env, fs};

use crate::programs::Program;
use crate::tracers::{RAWTHREAD, time};
use crate::{RUNS, median};

pub fn compare(threads: usize) -> io::Result<()> {
    let mut process = Command::new(env::current_exe()?);
    process.args(Program::Asleep(threads).arguments()).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut process = process.spawn()?;
    BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut String::new())?;
    let (pid, saved) = (process.id().to_string(), tempfile::NamedTempFile::new()?);
    let has_peer = Command::new("eu-stack").arg("-V").output().is_ok();

    let [mut ours, mut theirs, mut held] = [const { Vec::new() }; 3];
    for _ in 0..RUNS {
        ours.push(time(Command::new(RAWTHREAD).args(["snapshot", &pid]))?.as_secs_f64());
        if has_peer {
            theirs.push(time(Command::new("eu-stack").args(["-p", &pid]))?.as_secs_f64());
        }
        time(Command::new(RAWTHREAD).args(["snapshot", &pid, "--json", "-o"]).arg(saved.path()))?;
        let report: serde_json::Value = serde_json::from_slice(&fs::read(&saved)?)?;
        assert_eq!(report["threads"].as_array().map(Vec::len), Some(threads));
        held.push(report["held"]["duration_ns"].as_f64().unwrap() / 1e6);
    }
    let (ours, held) = (median(ours), median(held));
    println!("snapshot of {threads} threads: {ours:.2} s, with a hold of {held:.1} ms");
    match has_peer.then(|| median(theirs)) {
        Some(theirs) => println!("  eu-stack {theirs:.2} s, of which we take {:.2}", ours / theirs),
        None => println!("  eu-stack not measured, because it is not installed"),
    }
    drop(process.stdin.take());
    process.wait().map(drop)
}
