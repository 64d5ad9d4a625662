//! The stand-in's options. `rawthread run` passes its own on as these variables.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::mem;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::stderr;
use crate::native::set_cache_limit;
use crate::process::environment::setting;
use crate::raw::page_size;

static GUARD_REGIONS: AtomicBool = AtomicBool::new(false);
static SUMMARY: AtomicBool = AtomicBool::new(false);

pub(super) fn wants_guard_regions() -> bool {
    GUARD_REGIONS.load(Relaxed)
}

pub(super) fn wants_summary() -> bool {
    SUMMARY.load(Relaxed)
}

/// Whether this is the process that `rawthread run` became, and not one of its descendants.
pub(super) fn is_the_command() -> bool {
    setting("RAWTHREAD_RUN_PID").is_some_and(|pid| *pid == *std::process::id().to_string())
}

pub(super) fn read() {
    if let Some(bytes) = glibcs_cache_size() {
        set_cache_limit(bytes);
    }
    with("RAWTHREAD_STACK_SIZE", |text| set_default_stack_size(size(text)?));
    with("RAWTHREAD_CACHE_SIZE", |text| size(text).map(set_cache_limit));
    with("RAWTHREAD_GUARD_REGIONS", |text| switch(text).map(|on| GUARD_REGIONS.store(on, Relaxed)));
    with("RAWTHREAD_SUMMARY", |text| switch(text).map(|on| SUMMARY.store(on, Relaxed)));
}

/// The size that glibc's own cache was given, which ours takes the place of.
fn glibcs_cache_size() -> Option<usize> {
    let tunables = setting("GLIBC_TUNABLES")?;
    let mut tunables = tunables.to_str()?.rsplit(':');
    let value = tunables.find_map(|it| it.strip_prefix("glibc.pthread.stack_cache_size="))?;
    value.strip_prefix("0x").map_or(value.parse(), |hex| usize::from_str_radix(hex, 16)).ok()
}

/// A bad value must not stop the program, which may be any descendant of the one that it was meant for.
fn with(name: &str, apply: impl FnOnce(&str) -> Result<(), String>) {
    if let Some(value) = setting(name).filter(|value| !value.is_empty())
        && let Err(why) = apply(value.to_string_lossy().trim())
    {
        stderr::say(format!("ignores {name}={value:?}: {why}"));
    }
}

fn size(text: &str) -> Result<usize, String> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text);
    bytes.map(|bytes| bytes as usize).map_err(|error| format!("{error}; write a size such as 256k"))
}

fn switch(text: &str) -> Result<bool, String> {
    match &*text.to_ascii_lowercase() {
        "1" | "y" | "yes" | "t" | "true" | "on" => Ok(true),
        "0" | "n" | "no" | "f" | "false" | "off" => Ok(false),
        _ => Err("write 1 or 0".to_owned()),
    }
}

/// It becomes glibc's own default, so that a program that asks for that is told the truth.
fn set_default_stack_size(bytes: usize) -> Result<(), String> {
    unsafe extern "C" {
        fn pthread_getattr_default_np(attributes: *mut libc::pthread_attr_t) -> c_int;
        fn pthread_setattr_default_np(attributes: *const libc::pthread_attr_t) -> c_int;
    }
    let bytes = bytes.checked_next_multiple_of(page_size()).unwrap_or(bytes);
    // SAFETY: zeroes are valid attributes, and these are ordinary calls.
    let is_set = unsafe {
        let mut defaults = mem::zeroed();
        let is_set = pthread_getattr_default_np(&mut defaults) == 0
            && libc::pthread_attr_setstacksize(&mut defaults, bytes) == 0
            && pthread_setattr_default_np(&defaults) == 0;
        libc::pthread_attr_destroy(&mut defaults);
        is_set
    };
    let too_small = || format!("a stack needs at least {} KiB", libc::PTHREAD_STACK_MIN >> 10);
    is_set.then_some(()).ok_or_else(too_small)
}
