//! The first question, answered once when the library is loaded: is this a process to stand in for?
//!
//! If it is not, every call goes straight to the [`next`] function, and the rest of the stand-in never
//! runs. So only this file and what it calls have to work on musl, or on a glibc before 2.34.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};
use std::{fmt, mem};

use super::stderr::{self, Printable};
use super::symbols::{self, Owner};
use super::{next, settings};

/// A function that not every libc has, and where its address is to go.
pub type LateImport = (&'static str, &'static AtomicUsize);

const UNDECIDED: u8 = 0;
const STANDS_IN: u8 = 1;
const FORWARDS: u8 = 2;
static DECISION: AtomicU8 = AtomicU8::new(UNDECIDED);
static WHY_IT_FORWARDS: OnceLock<Obstacle> = OnceLock::new();

/// The strings belong to objects that came with the program, and so stay loaded.
enum Obstacle {
    NotGlibc,
    OldGlibc { version: &'static CStr },
    LaterWrapper { library: &'static CStr, function: &'static str },
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |text: &'static CStr| Printable(text.to_bytes());
        match *self {
            Self::NotGlibc => f.write_str("its libc is not glibc"),
            Self::OldGlibc { version } => write!(f, "glibc {} is older than 2.34", text(version)),
            Self::LaterWrapper { library, function } => {
                write!(f, "{} wraps {function}", text(library))
            }
        }
    }
}

/// Whether calls are for the stand-in. Any call may be the first to ask, since another library's
/// constructor may run before ours.
#[inline]
pub fn stands_in(imports: &[LateImport]) -> bool {
    if DECISION.load(Acquire) == UNDECIDED {
        decide(imports);
    }
    DECISION.load(Acquire) == STANDS_IN
}

/// Says why it does not, if that has not been said.
pub fn explain_once() {
    static HAS_SAID_SO: AtomicBool = AtomicBool::new(false);
    if let Some(why) = WHY_IT_FORWARDS.get()
        && !HAS_SAID_SO.swap(true, Relaxed)
    {
        stderr::say(format_args!("is left to libc's own pthread_create: {why}"));
    }
}

/// Racing callers each decide, and alike. Nothing here allocates: a replaced `malloc` may not be ready
/// yet, or may itself make a thread.
#[cold]
fn decide(imports: &[LateImport]) {
    let wrapped = next::look_up_all();
    let in_glibc = |name| symbols::find(name, |owner| owner == Owner::Libc);
    let forward = |why| {
        let _ = WHY_IT_FORWARDS.set(why);
        DECISION.store(FORWARDS, Release);
    };
    let Some(version) = in_glibc("gnu_get_libc_version") else {
        return forward(Obstacle::NotGlibc);
    };
    // The threads moved into `libc.so.6` with 2.34, and so did all the late imports.
    if in_glibc("pthread_create").is_none() {
        // SAFETY: that is its type, and it returns a constant string.
        let version = unsafe {
            CStr::from_ptr(mem::transmute::<usize, extern "C" fn() -> *const c_char>(
                version.address,
            )())
        };
        return forward(Obstacle::OldGlibc { version });
    }
    for (name, address) in imports {
        address.store(symbols::find(name, |_| true).map_or(0, |it| it.address), Relaxed);
    }
    // A later wrapper calls glibc, by an address that it finds for itself. We cannot get between the two.
    if let Some((function, wrapper)) = wrapped {
        // SAFETY: the path is a string. The library comes before the libc, so the program began with it.
        let library = unsafe { CStr::from_ptr(wrapper.path) };
        forward(Obstacle::LaterWrapper { library, function });
        // The default size of a stack applies to glibc's threads too.
        return settings::read();
    }
    DECISION.store(STANDS_IN, Release);
}
