//! Frames as text.

use std::ptr;

use super::table::UNKNOWN;
pub use crate::report::code::file_name;
use crate::report::code::{self, plain};
use crate::report::{Frame, ThreadReport};
use crate::terminal::printable;

/// `main (leak.c:13)`; without debug information `main (leak)`; without symbols `leak+0x11c9`.
pub fn short(frame: &Frame) -> String {
    let module = frame.module.as_deref().map(file_name);
    printable(&match (&frame.function, source(frame, file_name), module) {
        (Some(function), Some(source), _) => format!("{} ({source})", plain(function)),
        (Some(function), None, Some(module)) => format!("{} ({module})", plain(function)),
        (Some(function), None, None) => plain(function),
        (None, _, Some(module)) => format!("{module}+{:#x}", frame.address),
        (None, _, None) => format!("{:#x}", frame.address),
    })
}

/// All that is known of the frame.
pub fn long(frame: &Frame) -> String {
    let Some(function) = &frame.function else { return short(frame) };
    let in_module =
        || Some(format!("{}+{:#x}", file_name(frame.module.as_deref()?), frame.address));
    printable(&match source(frame, |path| path).or_else(in_module) {
        Some(place) => format!("{function} ({place})"),
        None => function.to_string(),
    })
}

pub fn start_routine(thread: &ThreadReport) -> String {
    let name = || thread.start_routine.as_deref().map(printable);
    thread.start_frame.as_deref().map(short).or_else(name).unwrap_or_else(|| UNKNOWN.to_owned())
}

/// The few frames that say where in the program a thread was made.
pub fn place(frames: &[Frame]) -> Vec<&Frame> {
    // In a static program without symbols, libc's frames cannot be told from the others.
    let is_named = code::own(frames).next().is_some_and(|frame| frame.function.is_some());
    let is_static = frames.iter().all(|frame| frame.module == frames[0].module);
    let mut place = code::place(frames);
    place.truncate(if is_named || !is_static { 3 } else { 7 });
    if !place.is_empty() {
        return place;
    }
    // A thread that Java's or Python's own library made is best told by the caller of `start`.
    let is_start = |name: &str| name == "start" || name.starts_with("java.lang.Thread.start");
    let start = frames.iter().take(32).rposition(|frame| {
        frame.language.is_some() && frame.function.as_deref().is_some_and(is_start)
    });
    let is_generated = |frame: &&Frame| frame.module.is_none() && frame.function.is_none();
    let rest = frames[start.map_or(0, |index| index + 1)..].iter();
    rest.take_while(|frame| !is_generated(frame)).take(3).collect()
}

/// The few that say where a thread is: what it has called of its runtime, and the user's code.
pub fn position(frames: &[Frame]) -> Vec<&Frame> {
    let own = code::place(frames);
    let Some(first) = own.first().and_then(|&own| frames.iter().position(|it| ptr::eq(it, own)))
    else {
        return match frames.iter().position(|frame| frame.language.is_some()) {
            Some(guest) => {
                frames[guest..].iter().filter(|it| !is_in_every_wait(it)).take(2).collect()
            }
            None => frames.iter().take(4).collect(),
        };
    };
    // Rust's and C++'s libraries are inlined in many layers, of which the outermost says the most.
    let called = frames[..first].iter().rfind(|frame| frame.function.is_some());
    let called = called.filter(|frame| !code::is_in_jvm(frame));
    let users = own.iter().skip(1).filter(|frame| !code::is_dependency(frame));
    called.into_iter().chain([own[0]]).chain(users.copied().take(2)).collect()
}

/// Whether it is one of the frames that Java has at the top of each wait, or Python below each thread.
fn is_in_every_wait(frame: &Frame) -> bool {
    let parts =
        [".misc.Unsafe.", ".concurrent.locks.", "anagedBlock", "lang.Object.wait", "_bootstrap"];
    frame.function.as_deref().is_some_and(|name| parts.iter().any(|part| name.contains(part)))
}

/// `spawn (pool.c:9) < main (main.c:30)`.
pub fn chain(frames: &[&Frame]) -> String {
    let names: Vec<_> = frames.iter().map(|frame| short(frame)).collect();
    if names.is_empty() { UNKNOWN.to_owned() } else { names.join(" < ") }
}

fn source(frame: &Frame, path: fn(&str) -> &str) -> Option<String> {
    let file = path(frame.file.as_deref()?);
    Some(frame.line.map_or_else(|| file.to_owned(), |line| format!("{file}:{line}")))
}
