//! Writing the summary, as the process exits.

#![allow(unsafe_code)]

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ffi::CStr;
use std::fmt::Write;
use std::sync::atomic::Ordering::Relaxed;

use super::pthread::{Pthread, prepared};
use super::settings;
use super::stderr::{self, printable};
use super::summary::{self, FAILURES, SMALL_THINGS};
use crate::host::undisturbed;
use crate::process::loader::object_at;

/// Naming a start routine means reading symbol tables.
const FOR_NAMES: usize = 16 << 20;

#[derive(Default)]
struct Row {
    made: usize,
    deepest: usize,
    largest_stack: usize,
}

/// Prints the summary, if one was asked for.
pub extern "C" fn at_exit() {
    if summary::is_on() {
        undisturbed(|| {
            measure_the_living();
            if !summary::heap_has_room(SMALL_THINGS) {
                stderr::say("has no summary: its heap is full");
            } else if let Some(text) = text() {
                stderr::say(text);
            }
        });
    }
}

/// The workers of a pool never end, and so never measure themselves.
fn measure_the_living() {
    if let Some(control_blocks) = prepared() {
        // SAFETY: a thread is not freed while it is listed, and measuring allocates nothing.
        control_blocks.each_thread(|id| unsafe {
            if let Some(counted) = Pthread::find(id).as_ref().and_then(Pthread::counted) {
                counted.measure();
            }
        });
    }
}

/// `None` for a descendant that has nothing to tell, such as each command of a shell script.
fn text() -> Option<String> {
    let mut rows = BTreeMap::<usize, Row>::new();
    for tally in summary::tallies().filter(|tally| tally.made.load(Relaxed) != 0) {
        let row = rows.entry(tally.routine).or_default();
        row.made += tally.made.load(Relaxed);
        row.deepest = row.deepest.max(tally.deepest.load(Relaxed));
        row.largest_stack = row.largest_stack.max(tally.largest_stack.load(Relaxed));
    }
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|(_, row)| Reverse(row.deepest));

    let failures = FAILURES.load(Relaxed);
    let mut text = match rows.iter().map(|(_, row)| row.made).sum() {
        0 if failures == 0 && !settings::is_the_command() => return None,
        0 => "made no threads".to_owned(),
        1 => "made 1 thread".to_owned(),
        made => format!("made {made} threads, at most {} alive at once", summary::peak()),
    };
    if failures != 0 {
        let _ = write!(text, "; {failures} could not be made");
    }
    if !rows.is_empty() {
        text.push_str("\n  threads  deepest stack  stack size  start routine");
    }
    for (routine, Row { made, deepest, largest_stack }) in rows {
        let deepest = if deepest == 0 { "unknown".to_owned() } else { size(deepest) };
        let (stack, name) = (size(largest_stack), printable(&name_of(routine)));
        let _ = write!(text, "\n{made:9}{deepest:>15}{stack:>12}  {name}");
    }
    Some(text)
}

/// Rounded up to whole KiB.
fn size(bytes: usize) -> String {
    match bytes.div_ceil(1024) {
        kib if kib.is_multiple_of(1024) => format!("{} MiB", kib / 1024),
        kib => format!("{kib} KiB"),
    }
}

/// `worker in libpool.so`, or `libpool.so+0x1234` if the file has no name for it.
fn name_of(routine: usize) -> String {
    let Some(object) = object_at(routine).filter(|object| !object.dli_fname.is_null()) else {
        return format!("{routine:#x}");
    };
    // SAFETY: the loader's name for an object stays while that is loaded.
    let path = unsafe { CStr::from_ptr(object.dli_fname) }.to_string_lossy();
    let file = path.rsplit('/').next().unwrap_or_default();

    let mut function = None;
    if summary::heap_has_room(FOR_NAMES) {
        // `resolve` takes a return address, and looks just before it. Inlined functions come first.
        backtrace::resolve((routine + 1) as *mut _, |symbol| {
            function = symbol.name().map(|name| format!("{name:#}"));
        });
    }
    match function {
        Some(function) => format!("{} in {file}", demangled(&function).unwrap_or(function)),
        None => format!("{file}+{:#x}", routine - object.dli_fbase as usize),
    }
}

/// `backtrace` has done that for Rust's names, but not for those of C++.
fn demangled(name: &str) -> Option<String> {
    cpp_demangle::Symbol::new(name.starts_with("_Z").then_some(name)?).ok()?.demangle().ok()
}
