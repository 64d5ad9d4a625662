//! Panic messages with our threads' names, which std has no way to be told.

#![allow(unsafe_code)]

use std::backtrace::Backtrace;
use std::fs::File;
use std::io::Write;
use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;
use std::panic::{self, PanicHookInfo};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::current;

/// Makes the panic message of a named thread of rawthread's show its name, where std's says
/// `<unnamed>`.
///
/// It sets a [panic hook](std::panic::set_hook) that prints the message for those threads, with a
/// backtrace if `RUST_BACKTRACE` asks for one, and calls the previous hook for all others. So call
/// it first, before a crash reporter adds its own.
///
/// ```
/// rawthread::show_names_in_panics();
///
/// // Prints: thread 'worker' (4711) panicked at src/main.rs:4:72:
/// let worker = rawthread::Builder::new().name("worker".into()).spawn(|| panic!("no luck"))?;
/// assert!(worker.join().is_err());
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Panics
///
/// If the calling thread is panicking.
pub fn show_names_in_panics() {
    let previous = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        current::with(|thread| {
            match thread.filter(|it| it.is_ours).map(|it| (it.name(), &it.tid)) {
                Some((Some(name), tid)) => print(name, tid.get(), info),
                _ => previous(info),
            }
        });
    }));
}

fn print(name: &str, tid: u32, info: &PanicHookInfo<'_>) {
    let payload = info.payload();
    let message = payload.downcast_ref::<String>().map(String::as_str);
    let message = message.or(payload.downcast_ref::<&str>().copied()).unwrap_or("Box<dyn Any>");
    let place = info.location().map(|place| format!(" at {place}")).unwrap_or_default();
    let (name, backtrace) = (name.escape_debug(), backtrace());
    let text = format!("\nthread '{name}' ({tid}) panicked{place}:\n{message}\n{backtrace}");
    // Like std's hook, we go round the lock of `stderr()`, whose holder may be waiting for us.
    // SAFETY: the standard streams are open to all, and the file is never closed.
    let _ = ManuallyDrop::new(unsafe { File::from_raw_fd(2) }).write_all(text.as_bytes());
}

fn backtrace() -> String {
    static HINTED: AtomicBool = AtomicBool::new(false);
    match std::env::var_os("RUST_BACKTRACE").filter(|style| style != "0") {
        None if HINTED.swap(true, Relaxed) => String::new(),
        None => {
            "note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace\n".into()
        }
        Some(style) if style == "full" => {
            format!("stack backtrace:\n{:#}", Backtrace::force_capture())
        }
        Some(_) => {
            format!("stack backtrace:\n{}", shorten(&Backtrace::force_capture().to_string()))
        }
    }
}

/// The frames between the two that mark the end of the panic machinery and the start of the closure.
fn shorten(frames: &str) -> String {
    let start = frames.find("__rust_end_short_backtrace").unwrap_or(0);
    let is_position = |line: &&str| line.trim_start().starts_with("at ");
    let lines = frames[start..].lines().skip(1).skip_while(is_position);
    let lines = lines.take_while(|line| !line.contains("__rust_begin_short_backtrace"));
    lines.flat_map(|line| [line, "\n"]).collect()
}
