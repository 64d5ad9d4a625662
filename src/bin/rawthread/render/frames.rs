//! Frames as text, and which of them are the program's own.

use super::table::UNKNOWN;
use crate::event::Language;
use crate::report::{Frame, Thread};
use crate::terminal::printable;

/// How libraries, functions and source files that only pass a creation on begin or are named.
const LIBRARIES: &[&str] =
    &["libc.", "libc-", "libpthread", "ld-", "libstdc++", "libc++", "librawthread"];
const FUNCTIONS: &[&str] = &[
    "std::",
    "core::",
    "alloc::",
    "rawthread::",
    "rawthread_",
    "uv_thread_create",
    "runtime.clone",
    "runtime.newosproc",
    "runtime.newm",
    "__gthread",
    "__libc_start",
    "__rust_",
];
const ENTRIES: &[&str] = &["_start", "start_thread", "clone", "clone3", "__clone", "__clone3"];
const JAVA_PACKAGES: &[&str] = &["java.", "javax.", "jdk.", "sun.", "com.sun."];
const FOLDERS: &[&str] = &["/rustc/", "/include/c++/"];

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

pub fn start_routine(thread: &Thread) -> String {
    let name = || thread.start_routine.as_deref().map(printable);
    thread.start_frame.as_deref().map(short).or_else(name).unwrap_or_else(|| UNKNOWN.to_owned())
}

/// The frames that are not a libc's or a runtime's way of making a thread.
pub fn own(frames: &[Frame]) -> impl Iterator<Item = &Frame> {
    // In a static program, libc's frames are known only by what they were called from.
    let is_create = |frame: &Frame| {
        let name = frame.function.as_deref().unwrap_or_default().trim_start_matches('_');
        name.starts_with("pthread_create") || name == "thrd_create"
    };
    let libcs = frames.iter().take(8).rposition(is_create).map_or(0, |index| index + 1);
    let has_java = frames.iter().any(|frame| frame.language == Some(Language::Java));
    let is_in_jvm = |frame: &Frame| frame.module.as_deref().map(file_name) == Some("libjvm.so");
    frames[libcs..]
        .iter()
        .filter(move |frame| !(is_plumbing(frame) || has_java && is_in_jvm(frame)))
}

/// The few frames that say where in the program a thread was made.
pub fn place(frames: &[Frame]) -> Vec<&Frame> {
    // Generated code moves whenever it is compiled again, so its addresses tell no places apart.
    let is_generated = |frame: &Frame| frame.module.is_none() && frame.function.is_none();
    let frames = &frames[..frames.iter().position(is_generated).unwrap_or(frames.len())];
    // In a static program without symbols, libc's frames cannot be told from the others.
    let is_named = own(frames).next().is_some_and(|frame| frame.function.is_some());
    let is_static = frames.iter().all(|frame| frame.module == frames[0].module);
    let place: Vec<_> = own(frames).take(if is_named || !is_static { 3 } else { 7 }).collect();
    if !place.is_empty() {
        return place;
    }
    // A thread that Java's or Python's own library made is best told by the caller of `start`.
    let is_start = |name: &str| name == "start" || name.starts_with("java.lang.Thread.start");
    let start = frames.iter().take(32).rposition(|frame| {
        frame.language.is_some() && frame.function.as_deref().is_some_and(is_start)
    });
    frames[start.map_or(0, |index| index + 1)..].iter().take(3).collect()
}

/// `spawn (pool.c:9) < main (main.c:30)`.
pub fn chain(frames: &[&Frame]) -> String {
    let names: Vec<_> = frames.iter().map(|frame| short(frame)).collect();
    if names.is_empty() { UNKNOWN.to_owned() } else { names.join(" < ") }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn source(frame: &Frame, path: fn(&str) -> &str) -> Option<String> {
    let file = path(frame.file.as_deref()?);
    Some(frame.line.map_or_else(|| file.to_owned(), |line| format!("{file}:{line}")))
}

fn is_plumbing(frame: &Frame) -> bool {
    let begins = |text: &str, starts: &[&str]| starts.iter().any(|start| text.starts_with(start));
    let function = frame.function.as_deref().unwrap_or_default();
    match frame.language {
        Some(Language::Java) => return begins(function, JAVA_PACKAGES),
        Some(Language::Python) => return frame.file.as_deref().is_some_and(is_pythons_own),
        None => {}
    }
    frame.module.as_deref().is_some_and(|module| begins(file_name(module), LIBRARIES))
        || begins(function.trim_start_matches('<'), FUNCTIONS)
        || ENTRIES.contains(&function)
        || frame.file.as_deref().is_some_and(|file| FOLDERS.iter().any(|it| file.contains(it)))
}

/// Whether `file` is in Python's standard library. Installed packages lie in a folder below that.
fn is_pythons_own(file: &str) -> bool {
    let is_in_library = file.contains("/lib/python3") || file.contains("/lib64/python3");
    file.starts_with("<frozen ") || is_in_library && !file.contains("-packages/")
}

/// A function's name without its parameters, which in C++ can fill lines.
fn plain(function: &str) -> String {
    let function = function
        .split(" [clone ")
        .next()
        .unwrap_or(function)
        .replace("(anonymous namespace)::", "");
    let (name, mut depth) = (function.trim_end_matches(" const"), 0);
    let opening = name.rfind(|character| {
        depth += i32::from(character == ')') - i32::from(character == '(');
        depth == 0
    });
    match opening.filter(|&at| at > 0 && name.ends_with(')')) {
        Some(at) => name[..at].to_owned(),
        None => function,
    }
}
