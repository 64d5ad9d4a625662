//! Delivering an overflow, and catching it.

use std::cell::Cell;
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::{error, fmt, thread};

use super::Watch;
use super::mask::FaultsUnblocked;
use super::protection::{Protection, keep_signal_stack};
use super::watch::Delivery;
use crate::raw::StackSizes;

/// The thread ran into its yellow zone.
///
/// When nothing catches it, it ends the thread and is the payload that `join` returns.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StackOverflow;

impl fmt::Display for StackOverflow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("stack overflow")
    }
}

impl error::Error for StackOverflow {}

/// Runs `f`, and returns an error if it overflows the stack.
///
/// A [`checkpoint`](crate::checkpoint) inside `f` unwinds to the nearest `catch`, running every
/// destructor. The end of `f` is a poll too. Other panics pass through.
///
/// It also works in a destructor, be it that of a thread-local or one that runs as a panic unwinds.
///
/// As after a panic, a mutex that was held is poisoned, and data that `f` was changing may be half
/// changed: use [`critical`] around changes that must be whole.
///
/// It works on any thread. One that has no zones gets them for the length of the call, as from
/// [`attach`](crate::attach), but takes no part in stops. That costs a dozen system calls, so a
/// thread that calls this often should attach. With under 512 KiB of stack left the zones are smaller:
/// the yellow one a quarter of that but at least 32 KiB, and the red one half as much.
///
/// ```
/// fn forever(n: u64) -> u64 {
///     rawthread::checkpoint();
///     if n == u64::MAX { 0 } else { std::hint::black_box(forever(n + 1)) + 1 }
/// }
///
/// let on_std = std::thread::spawn(|| rawthread::overflow::catch(|| forever(0)));
/// assert!(on_std.join().unwrap().is_err());
/// ```
///
/// # Panics
///
/// If the thread has no zones and cannot be given any: it has under 64 KiB of stack left, it is on
/// another stack such as a coroutine's, or the process is out of memory. `f` is then not run.
#[track_caller]
pub fn catch<T>(f: impl FnOnce() -> T) -> Result<T, StackOverflow> {
    let _protection = protect();
    let _unblocked = FaultsUnblocked::new();
    let was_panicking = thread::panicking();
    let _delivery = Delivering::new(if was_panicking { Delivery::Nested } else { Delivery::Usual });
    let outcome = {
        let _inside = Inside::new(|watch| &watch.catches);
        panic::catch_unwind(AssertUnwindSafe(f))
    };
    match outcome {
        Ok(value) => check().map(|()| value),
        Err(payload) if payload.is::<StackOverflow>() => {
            // std does not count an unwind that begins in a panic hook, but does count its end. So
            // `panicking` would be wrong from here on. Nothing tells a hook from a destructor beforehand.
            if was_panicking && !thread::panicking() {
                let _ = writeln!(io::stderr(), "fatal: a panic hook has overflowed its stack");
                std::process::abort();
            }
            Watch::with(Watch::close_zone);
            Err(StackOverflow)
        }
        Err(payload) => panic::resume_unwind(payload),
    }
}

/// Sees to it that an overflow of the calling thread reaches our handler.
#[track_caller]
fn protect() -> Option<Protection> {
    let (has_zones, catches) = Watch::with(|watch| (watch.stack().is_some(), watch.catches.get()));
    if has_zones {
        if catches == 0 {
            keep_signal_stack();
        }
        // The zones may be an attachment's, which the closure can drop.
        return Protection::share();
    }
    // From the least that holds an unwinding, up to the default.
    let sizes = |free: usize| {
        let yellow = (free / 4).clamp(32 << 10, 128 << 10);
        StackSizes::new(0).yellow_zone(yellow).red_zone(yellow / 2)
    };
    match Protection::new(&sizes) {
        Ok(protection) => Some(protection),
        Err(why) => panic!("overflow::catch cannot protect this thread: {why}"),
    }
}

/// Polls for an overflow without unwinding: for code that prefers `?`, or is built with
/// `panic=abort`.
///
/// It fails once for each overflow, and for as long as the caller is inside the yellow zone. The
/// first call from above the zone closes it again. It does not look at safepoints;
/// [`try_checkpoint`](crate::try_checkpoint) does both.
#[inline]
pub fn check() -> Result<(), StackOverflow> {
    if Watch::with(Watch::zone_is_open) { check_open_zone() } else { Ok(()) }
}

#[cold]
fn check_open_zone() -> Result<(), StackOverflow> {
    let due = |watch: &Watch| {
        // A second unwind that left a destructor of the first would abort.
        let may_unwind = !thread::panicking() || watch.delivery.get() == Delivery::Nested;
        watch.critical_sections.get() == 0 && may_unwind && watch.should_report()
    };
    if Watch::with(due) { Err(StackOverflow) } else { Ok(()) }
}

/// Runs `f` with no overflow delivered inside it, like HotSpot's reserved zone. One that happens
/// is delivered by the first poll after it.
///
/// `f` has what is left of the yellow zone to finish in. Beyond that is the red zone.
pub fn critical<T>(f: impl FnOnce() -> T) -> T {
    let _inside = Inside::new(|watch| &watch.critical_sections);
    f()
}

/// Runs `f`, out of which no overflow unwinds. A [`catch`] inside it still works.
pub(crate) fn contained<T>(f: impl FnOnce() -> T) -> T {
    let _delivery = Delivering::new(Delivery::Held);
    f()
}

/// Unwinds if an overflow is due. With `panic=abort` it is left for [`check`].
pub(crate) fn deliver() {
    let is_held = || Watch::with(|watch| watch.delivery.get() == Delivery::Held);
    if cfg!(panic = "unwind") && !is_held() && check().is_err() {
        Watch::with(|watch| {
            watch.delivery.set(Delivery::Usual);
            // No panic hook runs, so a thread that this will end would end in silence. Not by
            // `eprintln`, which panics if it cannot write.
            if watch.catches.get() == 0 {
                let name = watch.name().escape_debug();
                let _ = writeln!(io::stderr(), "thread '{name}' overflowed its stack");
            }
        });
        panic::resume_unwind(Box::new(StackOverflow));
    }
}

/// Sets the calling thread's [`Delivery`] until dropped.
struct Delivering {
    before: Delivery,
}

impl Delivering {
    #[inline]
    fn new(delivery: Delivery) -> Self {
        Self { before: Watch::with(|watch| watch.delivery.replace(delivery)) }
    }
}

impl Drop for Delivering {
    #[inline]
    fn drop(&mut self) {
        Watch::with(|watch| watch.delivery.set(self.before));
    }
}

/// Counts the calling thread as inside one more section until dropped.
struct Inside(fn(&Watch) -> &Cell<usize>);

impl Inside {
    #[inline]
    fn new(depth: fn(&Watch) -> &Cell<usize>) -> Self {
        Watch::with(|watch| depth(watch).set(depth(watch).get().wrapping_add(1)));
        Self(depth)
    }
}

impl Drop for Inside {
    #[inline]
    fn drop(&mut self) {
        Watch::with(|watch| self.0(watch).set(self.0(watch).get().wrapping_sub(1)));
    }
}
