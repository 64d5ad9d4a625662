//! A collector that stops threads by a signal, wherever they are, as Boehm's does.
//!
//! A stopped thread may hold any lock. So if another waits for that lock with its signals blocked, it never
//! answers, and the program hangs.

use std::ffi::{CStr, c_int};
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::yield_now;
use std::time::Duration;

use nix::sys::pthread::{Pthread, pthread_kill, pthread_self};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

use crate::ledger::Count::Collected;

static KNOWN: Mutex<Vec<usize>> = Mutex::new(Vec::new());
static IS_COLLECTING: AtomicBool = AtomicBool::new(false);
static STOPPED: AtomicUsize = AtomicUsize::new(0);

/// The calling thread is stopped by each collection, until this is dropped.
pub struct Known(usize);

impl Known {
    pub fn new() -> Self {
        let id = pthread_self() as usize;
        KNOWN.lock().unwrap().push(id);
        Self(id)
    }
}

impl Drop for Known {
    fn drop(&mut self) {
        KNOWN.lock().unwrap().retain(|&id| id != self.0);
    }
}

pub fn prepare() {
    extern "C" fn stay(_: c_int) {
        STOPPED.fetch_add(1, SeqCst);
        while IS_COLLECTING.load(SeqCst) {
            yield_now();
        }
        STOPPED.fetch_sub(1, SeqCst);
    }
    let flags = SaFlags::SA_RESTART | SaFlags::SA_ONSTACK;
    let action = SigAction::new(SigHandler::Handler(stay), flags, SigSet::all());
    // SAFETY: the handler only counts and yields.
    unsafe { sigaction(Signal::SIGUSR1, &action) }.unwrap();
}

/// Runs `f` between two collections.
pub fn without_collecting<T>(f: impl FnOnce() -> T) -> T {
    let _known = KNOWN.lock().unwrap();
    f()
}

/// Runs `f`, which joins or detaches one of the libc's threads. musl's join may be stopped just when it is to
/// wake a thread that waits with signals blocked, and then a program hangs with no thread of ours in it.
pub fn in_libcs_join<T>(f: impl FnOnce() -> T) -> T {
    let id = pthread_self() as usize;
    if !cfg!(target_env = "musl") || !KNOWN.lock().unwrap().contains(&id) {
        return f();
    }
    drop(Known(id));
    let result = f();
    KNOWN.lock().unwrap().push(id);
    result
}

pub fn collect(_: &CStr) -> Duration {
    let known = KNOWN.lock().unwrap();
    let until_stopped = |count| {
        while STOPPED.load(SeqCst) != count {
            yield_now();
        }
    };
    IS_COLLECTING.store(true, SeqCst);
    for &id in known.iter() {
        pthread_kill(id as Pthread, Signal::SIGUSR1).unwrap();
        Collected.add();
    }
    until_stopped(known.len());
    IS_COLLECTING.store(false, SeqCst);
    until_stopped(0);
    Duration::from_millis(10)
}
