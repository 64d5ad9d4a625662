//! Zones at the low end of a stack that is not ours.
//!
//! It mirrors `create_stack_guard_pages` in HotSpot's `share/runtime/stackOverflow.cpp`.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::fmt;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use linux_raw_sys::general::{__NR_rt_sigprocmask, SIG_BLOCK};

use super::Watch;
use crate::process::fork::{Registration, Reset};
use crate::process::{Chain, Generation, loader};
use crate::raw::{Error, Guard, StackLayout, StackSizes, Step, arch, page_size, syscall};

/// The main thread's stack may have no limit, and zones must lie somewhere.
const MOST_STACK: usize = 1 << 30;
/// What must be left between the zones and the caller's frame.
const LEAST_LEFT: usize = 16 << 10;

thread_local! {
    /// From the start to the end of all zones that the thread has had. See [`own_stack`].
    static FORMER_ZONES: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

/// Chooses the zones' sizes, given the bytes of stack that are left.
pub(crate) type Sizing<'a> = &'a dyn Fn(usize) -> StackSizes;

/// Why a thread cannot be given zones.
pub(crate) enum NoZones {
    /// They do not fit in this many bytes of stack.
    NoRoom(usize),
    Failed(Error),
}

impl From<Error> for NoZones {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl fmt::Display for NoZones {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoRoom(0) => f.write_str("the thread is not running on its own stack"),
            Self::NoRoom(free) => write!(
                f,
                "the zones and {LEAST_LEFT} bytes must fit in the {free} bytes of stack left"
            ),
            Self::Failed(error) => error.fmt(f),
        }
    }
}

/// All zones that may be closed. After a fork, the libc reuses the other threads' stacks.
static CLOSED: Chain<Closed> = Chain::new();

/// Free while `start` is 0, and empty while `end` is.
struct Closed {
    start: AtomicUsize,
    end: AtomicUsize,
}

/// Closed zones on the calling thread's stack. Dropping this opens them.
pub(super) struct Zones {
    pub(super) stack: StackLayout,
    closed: &'static Closed,
}

impl Zones {
    pub(super) fn close(sizes: Sizing<'_>) -> Result<Self, NoZones> {
        static REGISTRATION: Registration = Registration::new();
        REGISTRATION.ensure(&OrphanedZones);
        let stack = lay_out_own_stack(sizes)?;
        let Range { start, end } = stack.zones();
        FORMER_ZONES.set((start, end.max(FORMER_ZONES.get().1)));
        let claim =
            |closed: &&Closed| closed.start.compare_exchange(0, start, SeqCst, SeqCst).is_ok();
        let add = || CLOSED.push(Closed { start: start.into(), end: 0.into() });
        let zones = Self { stack, closed: CLOSED.iter().find(claim).unwrap_or_else(add) };
        zones.closed.end.store(end, SeqCst);
        // SAFETY: the zones are this thread's, and lie well below its frames.
        unsafe { Guard::Mprotect.close(start..end) }
            .map_err(|errno| Step::GuardStack.failed(errno))?;
        Ok(zones)
    }
}

impl Drop for Zones {
    fn drop(&mut self) {
        self.closed.open();
    }
}

impl Closed {
    fn open(&self) {
        let zones = self.start.load(SeqCst)..self.end.load(SeqCst);
        // This fails only if the process is out of writable memory. The stack then stays shorter.
        // SAFETY: the stack's own guard is still below them.
        let _ = unsafe { Guard::Mprotect.open(zones) };
        self.end.store(0, SeqCst);
        self.start.store(0, SeqCst);
    }
}

/// In the child of a fork, opens the zones of the threads that stayed behind.
struct OrphanedZones;

impl Reset for OrphanedZones {
    unsafe fn reset(&self, _: Generation) {
        let own = Watch::with(Watch::stack).map(|stack| stack.zones().start);
        let is_orphaned = |closed: &&Closed| {
            closed.end.load(SeqCst) != 0 && Some(closed.start.load(SeqCst)) != own
        };
        CLOSED.iter().filter(is_orphaned).for_each(Closed::open);
    }
}

/// The pages of the calling thread's stack.
fn own_stack() -> Result<Range<usize>, Error> {
    let Range { start, end } =
        loader::own_stack().map_err(|errno| Step::WatchStack.failed(errno))?;
    // Zones split the main thread's stack into several mappings, which stay apart in the child of a
    // fork. glibc then takes the lower ones for someone else's.
    let (lowest, highest) = FORMER_ZONES.get();
    let start = if (lowest..=highest).contains(&start) { lowest } else { start };
    // A libc may begin the stack in the middle of a page, and no frame must be left out.
    let page = page_size();
    let end = end.next_multiple_of(page);
    Ok(start.max(end.saturating_sub(MOST_STACK)).next_multiple_of(page)..end)
}

/// Where the zones go on the calling thread's stack.
fn lay_out_own_stack(sizes: Sizing<'_>) -> Result<StackLayout, NoZones> {
    let pages = own_stack()?;
    let here = arch::stack_pointer();
    let free = if pages.contains(&here) { here - pages.start } else { 0 };
    let plan = sizes(free).lay_out(page_size());
    let plan = plan.filter(|plan| plan.zones().len() + LEAST_LEFT <= free);
    let stack = plan.and_then(|plan| plan.within(pages, 0)).ok_or(NoZones::NoRoom(free))?;
    // The main thread's stack is mapped as it is touched. We have the kernel touch its low end, by
    // storing our mask there, since the kernel fails where we would crash.
    let arguments = [SIG_BLOCK as usize, 0, stack.red_zone().start, 8];
    // SAFETY: the word is on this thread's stack, far below its frames.
    unsafe { syscall(__NR_rt_sigprocmask, arguments) }
        .map_err(|errno| Step::MapStack.failed(errno))?;
    Ok(stack)
}
