//! Once for each process: a little when the library is loaded, and the rest for its first thread.
//!
//! A program that makes no thread stays single-threaded for glibc, and its layout is never probed.
//! Unless an option asks for it, no step allocates: the heap may be full, and a replaced `malloc` may
//! itself make a thread.

#![allow(unsafe_code)]

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::pthread::{CONTROL_BLOCKS, Pthread, prepared};
use super::{left_behind, settings, stderr, summary};
use crate::host::{self, ControlBlocks, LibcRefusal};
use crate::process::fork::{Registration, Reset};
use crate::process::{Generation, loader};

/// Reads the settings, before the program can change its environment.
pub extern "C" fn at_load() {
    static DONE: AtomicBool = AtomicBool::new(false);
    if !DONE.swap(true, Relaxed) {
        loader::IS_PINNED.store(true, Relaxed);
        settings::read();
        if settings::wants_summary() {
            stderr::keep();
            AFTER_FORK.ensure(&AfterFork);
        }
    }
}

/// What it takes to make a thread. `None` if glibc has to.
pub(super) fn prepare() -> Option<&'static ControlBlocks> {
    CONTROL_BLOCKS
        .get()
        .unwrap_or_else(|| CONTROL_BLOCKS.set(host::undisturbed(first_thread)))
        .as_ref()
}

fn first_thread() -> Option<ControlBlocks> {
    static HAS_SAID_SO: AtomicBool = AtomicBool::new(false);
    // Another library's constructor may make a thread before ours has run.
    at_load();
    match ControlBlocks::find() {
        Ok(control_blocks) => {
            AFTER_FORK.ensure(&AfterFork);
            Some(control_blocks)
        }
        Err(LibcRefusal(why)) => {
            if !HAS_SAID_SO.swap(true, Relaxed) {
                stderr::say(format!("is left to libc's own pthread_create: {why}"));
            }
            summary::give_up();
            None
        }
    }
}

static AFTER_FORK: Registration = Registration::new();

struct AfterFork;

impl Reset for AfterFork {
    unsafe fn reset(&self, child: Generation) {
        let own = Pthread::current();
        if let Some(own) = own {
            // The thread that forked lives on, so a join must wait for it.
            own.native.carry_over(child);
            own.control_blocks.watch_own_end();
        }
        if let Some(control_blocks) = prepared() {
            // SAFETY: it asks what this function does.
            unsafe { left_behind::gather(control_blocks) };
        }
        summary::start_over(own.is_some().into());
        stderr::let_go();
    }
}
