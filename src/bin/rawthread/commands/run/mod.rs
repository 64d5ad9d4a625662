//! `rawthread run`: becomes a command that has the stand-in preloaded.

#![allow(unsafe_code)]

mod preload;
mod program;

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{self, Command, ExitCode};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{mem, ptr};

use anyhow::Result;
use clap::Args;
use clap::builder::BoolishValueParser;
use rawthread::raw::guard_regions_work;

use self::program::Obstacle;
use crate::capture::CannotRun;
use crate::terminal::{CHILD, paint, printable};
use crate::units;

#[derive(Args)]
#[command(after_help = "\
Examples:
  rawthread run -- java Main.java
  rawthread run --summary -- xz -T4 big.tar             how many threads, and how deep
  rawthread run --stack-size 256k --guard-regions -- ./server
  cc main.c -Wl,--no-as-needed \"$(rawthread run --print-library)\"")]
pub struct Options {
    /// The stack of a thread whose creator asks for no size [default: as `ulimit -s`]
    #[arg(long, value_name = "SIZE", env = "RAWTHREAD_STACK_SIZE", value_parser = stack_size)]
    stack_size: Option<usize>,
    /// Guard stacks without splitting mappings, so that vm.max_map_count is no limit (Linux 6.13)
    #[arg(long, env = "RAWTHREAD_GUARD_REGIONS", value_parser = BoolishValueParser::new())]
    guard_regions: bool,
    /// How much address space the stacks of ended threads may keep for reuse [default: 40M]
    #[arg(long, value_name = "SIZE", env = "RAWTHREAD_CACHE_SIZE", value_parser = size)]
    cache_size: Option<usize>,
    /// At exit, print the threads made and their deepest stacks; name the limit if one cannot be made
    #[arg(long, env = "RAWTHREAD_SUMMARY", value_parser = BoolishValueParser::new())]
    summary: bool,
    /// Print the path of the stand-in, to link against it or to preload it yourself
    #[arg(long, conflicts_with = "command")]
    print_library: bool,
    /// The program and its arguments
    #[arg(required_unless_present = "print_library", trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let library = preload::library()?;
    let [name, arguments @ ..] = &options.command[..] else {
        io::stdout().write_all(&[library.as_os_str().as_bytes(), b"\n"].concat())?;
        return Ok(ExitCode::SUCCESS);
    };
    let mut command = Command::new(name);
    command.args(arguments).envs(options.variables());

    let file = program::file(name);
    let obstacle = file.as_deref().and_then(program::obstacle);
    if let Some((path, obstacle)) = file.as_ref().zip(obstacle) {
        let path = printable(&path.to_string_lossy());
        warn(&format!("{path} {obstacle}, so the stand-in cannot be preloaded: it runs without"));
    }
    // A static program may well start dynamic ones. Another loader would fail on our library.
    if obstacle != Some(Obstacle::OtherLoader) {
        preload::add(&library, &mut command)?;
    }
    if let Some(file) = &file {
        preload::calm_address_sanitizer(file, &mut command);
    }
    if options.guard_regions && !guard_regions_work() {
        warn("this kernel has no guard regions (Linux 6.13), so stacks are guarded by mprotect");
    }

    // SAFETY: no fork comes before this closure, and it only makes system calls.
    let error = unsafe { command.pre_exec(undo_rust_startup) }.exec();
    Err(CannotRun::new(name, &error).into())
}

impl Options {
    /// The options as the stand-in reads them.
    fn variables(&self) -> impl Iterator<Item = (&'static str, String)> {
        let variables = [
            ("RAWTHREAD_STACK_SIZE", self.stack_size),
            ("RAWTHREAD_GUARD_REGIONS", self.guard_regions.then_some(1)),
            ("RAWTHREAD_CACHE_SIZE", self.cache_size),
            ("RAWTHREAD_SUMMARY", self.summary.then_some(1)),
            ("RAWTHREAD_RUN_PID", self.summary.then_some(process::id() as usize)),
        ];
        variables.into_iter().filter_map(|(name, value)| Some((name, value?.to_string())))
    }
}

fn size(text: &str) -> Result<usize, String> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text.trim());
    bytes.map(|bytes| bytes as usize).map_err(|error| format!("{error}; write a size such as 256k"))
}

fn stack_size(text: &str) -> Result<usize, String> {
    let least = libc::PTHREAD_STACK_MIN;
    let too_small = || format!("a stack needs at least {}", units::size(least as u64));
    Some(size(text)?).filter(|&bytes| bytes >= least).ok_or_else(too_small)
}

fn warn(text: &str) {
    let _ = writeln!(anstream::stderr(), "{}{text}", paint(CHILD.bold(), "warning: "));
}

// Before `main`, Rust ignores SIGPIPE and opens /dev/null for any standard stream that is closed. The
// command must get both as we got them, so we look earlier still.
static WAS_IGNORING_SIGPIPE: AtomicBool = AtomicBool::new(false);
static WAS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_RUST_STARTUP: extern "C" fn() = {
    extern "C" fn look() {
        // SAFETY: both calls only ask, and zeroes are a valid `sigaction`.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(libc::SIGPIPE, ptr::null(), &mut action);
            WAS_IGNORING_SIGPIPE.store(action.sa_sigaction == libc::SIG_IGN, Relaxed);
            for (descriptor, was_closed) in (0..).zip(&WAS_CLOSED) {
                was_closed.store(libc::fcntl(descriptor, libc::F_GETFD) == -1, Relaxed);
            }
        }
    }
    look
};

fn undo_rust_startup() -> io::Result<()> {
    // SAFETY: ignoring a signal runs no code, and the descriptors stay open until the exec.
    unsafe {
        if WAS_IGNORING_SIGPIPE.load(Relaxed) {
            libc::signal(libc::SIGPIPE, libc::SIG_IGN);
        }
        for (descriptor, _) in (0..).zip(&WAS_CLOSED).filter(|(_, closed)| closed.load(Relaxed)) {
            libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
        }
    }
    Ok(())
}
