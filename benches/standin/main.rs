//! Times unmodified programs that make threads, with and without the stand-in.
//!
//! Each program times itself. The runs take turns, and a figure is the median of its runs.

use std::env;
use std::process::Command;

use anyhow::{Context, Result, ensure};

const RAWTHREAD: &str = env!("CARGO_BIN_EXE_rawthread");
const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/standin");
/// For glibc's stack cache, beside `--cache-size 4G` for the stand-in's.
const LARGE_CACHE: &str = "glibc.pthread.stack_cache_size=4294967296";

fn main() -> Result<()> {
    // Cargo passes `--bench`, and any filter, to every benchmark.
    let (flags, filters): (Vec<_>, Vec<_>) =
        env::args().skip(1).partition(|it| it.starts_with('-'));
    let is_selected = |name: &str| {
        flags.iter().any(|flag| flag == "--bench")
            && filters.iter().all(|filter| format!("standin {name}").contains(filter))
    };
    let folder = tempfile::tempdir()?;
    let built = folder.path().to_str().context("the temporary folder's name is not text")?;
    let source = |file| format!("{SOURCES}/{file}");
    let program = format!("{built}/churn");

    if is_selected("c") {
        output(Command::new("cc").args(["-O2", "-pthread", &source("churn.c"), "-o", &program]))?;
        compare("C", &[&program], 31, &[(1, 1000), (256, 6), (2560, 1)])?;
        let cpu = nix::sched::sched_getcpu()?.to_string();
        compare("C, 1 CPU", &["taskset", "-c", &cpu, &program], 31, &[(1, 1000)])?;
    }
    if is_selected("python") && is_installed("python3") {
        compare("Python", &["python3", &source("churn.py")], 9, &[(1, 1000), (256, 4)])?;
    }
    if is_selected("java") && is_installed("javac") {
        output(Command::new("javac").args(["-d", built, &source("Churn.java")]))?;
        compare("Java", &["java", "-cp", built, "Churn"], 9, &[(1, 2000), (256, 8)])?;
    }
    Ok(())
}

fn is_installed(tool: &str) -> bool {
    let folders = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&folders).any(|folder| folder.join(tool).is_file());
    if !found {
        println!("not measured, because {tool} is not installed");
    }
    found
}

/// `loads` are how many threads at once, and for how many rounds.
fn compare(name: &str, words: &[&str], runs: usize, loads: &[(usize, usize)]) -> Result<()> {
    for (at_once, rounds) in loads {
        let mut commands = [RAWTHREAD, "env", RAWTHREAD, "env"].map(Command::new);
        commands[0].args(["run", "--"]);
        commands[2].args(["run", "--cache-size", "4G", "--"]);
        commands[3].env("GLIBC_TUNABLES", LARGE_CACHE);
        for command in &mut commands {
            command.args(words).args([at_once.to_string(), rounds.to_string()]);
        }
        let mut times = [const { Vec::<f64>::new() }; 4];
        for turn in (0..runs).flat_map(|run| (run..run + 4).map(|turn| turn % 4)) {
            times[turn].push(output(&mut commands[turn])?.trim().parse()?);
        }
        let [ours, glibc, ours_large, glibc_large] = times.map(|mut times| {
            times.sort_by(f64::total_cmp);
            times[runs / 2]
        });
        println!(
            "{name:8} {at_once:4} at once: {ours:5.1} µs a thread, {:.2} of glibc's time, {:.2} with both caches large",
            ours / glibc,
            ours_large / glibc_large
        );
    }
    Ok(())
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let complaints = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success() && !complaints.contains("rawthread"),
        "{command:?}: {complaints}"
    );
    Ok(String::from_utf8(output.stdout)?)
}
