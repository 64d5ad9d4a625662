//! Once for each process: a little when the library is loaded, and the rest for its first thread.
//!
//! A program that makes no thread stays single-threaded for glibc, and its layout is never probed.
//! No step takes a lock of ours: each allocates, and a replaced `malloc` may itself make a thread.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceBox;

use super::pthread::Pthread;
use super::{settings, stderr, summary};
use crate::host::{self, ControlBlocks, Refusal};
use crate::native;
use crate::process::Generation;
use crate::process::fork::{Registration, Reset};

/// `None` inside if the libc was refused.
static CONTROL_BLOCKS: OnceBox<Option<ControlBlocks>> = OnceBox::new();

/// Reads the settings, before the program can change its environment.
pub extern "C" fn at_load() {
    static DONE: AtomicBool = AtomicBool::new(false);
    if !DONE.swap(true, Relaxed) {
        host::find_dlerror();
        settings::read();
        if settings::wants_summary() {
            stderr::keep();
            AFTER_FORK.ensure(&AfterFork);
        }
    }
}

/// What it takes to make a thread. `None` if glibc has to.
pub(super) fn prepare() -> Option<&'static ControlBlocks> {
    CONTROL_BLOCKS.get_or_init(|| host::undisturbed(|| Box::new(first_thread()))).as_ref()
}

/// The same, if a thread has been asked for. Until then no thread is ours.
pub(super) fn prepared() -> Option<&'static ControlBlocks> {
    CONTROL_BLOCKS.get()?.as_ref()
}

/// The calling thread's, if it is ours.
pub(super) fn own_pthread() -> Option<&'static Pthread> {
    // SAFETY: a thread is not freed while it runs, and the result cannot go to another.
    unsafe { Pthread::find(prepared()?, libc::pthread_self()) }
}

fn first_thread() -> Option<ControlBlocks> {
    static HAS_SAID_SO: AtomicBool = AtomicBool::new(false);
    // Another library's constructor may make a thread before ours has run.
    at_load();
    match ControlBlocks::find() {
        Ok(control_blocks) => {
            AFTER_FORK.ensure(&AfterFork);
            native::set_cache_limit(settings::cache_size());
            Some(control_blocks)
        }
        Err(Refusal(why)) => {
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
        let own = own_pthread();
        if let Some((control_blocks, own)) = prepared().zip(own) {
            // The thread that forked lives on, so a join must wait for it.
            own.generation.set(child);
            control_blocks.watch_own_end();
        }
        summary::start_over(own.is_some().into());
        stderr::let_go();
    }
}
