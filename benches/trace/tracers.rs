//! The tracers that are compared.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, io};

use crate::programs::Program;

pub const RAWTHREAD: &str = env!("CARGO_BIN_EXE_rawthread");

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tracer {
    None,
    Ours,
    /// With a backtrace for each clone, and a filter that lets all other calls by.
    Strace,
}

impl Tracer {
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "no tracer",
            Self::Ours => "rawthread trace",
            Self::Strace => "strace",
        }
    }

    pub fn is_installed(self) -> bool {
        self != Self::Strace || Command::new("strace").arg("-V").output().is_ok()
    }

    /// The tracer, writing to `report`, with no word yet of what to trace.
    pub fn command(self, report: &Path) -> Option<Command> {
        let (tracer, options): (_, &[_]) = match self {
            Self::None => return None,
            Self::Ours => (RAWTHREAD, &["trace"]),
            Self::Strace => ("strace", &["-fkqq", "--seccomp-bpf", "-e", "trace=clone,clone3"]),
        };
        let mut command = Command::new(tracer);
        command.args(options).arg("-o").arg(report);
        Some(command)
    }

    /// A command that runs `program` under the tracer.
    pub fn launch(self, program: &Program, report: &Path) -> io::Result<Command> {
        let this = env::current_exe()?;
        let mut command = self.command(report).unwrap_or_else(|| Command::new(&this));
        if self != Self::None {
            command.arg("--").arg(this);
        }
        command.args(program.arguments());
        Ok(command)
    }

    /// How long `program` takes, from the tracer's start to the end of its report.
    pub fn seconds(self, program: &Program) -> io::Result<f64> {
        let report = tempfile::NamedTempFile::new()?;
        let taken = time(&mut self.launch(program, report.path())?)?;
        let all = format!("created {} threads", program.threads());
        assert!(self != Self::Ours || fs::read_to_string(&report)?.contains(&all));
        Ok(taken.as_secs_f64())
    }
}

pub fn time(command: &mut Command) -> io::Result<Duration> {
    let start = Instant::now();
    assert!(command.stdout(Stdio::null()).status()?.success(), "{command:?} failed");
    Ok(start.elapsed())
}
