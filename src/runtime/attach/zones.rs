//! Zones at the low end of a stack that is not ours.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use linux_raw_sys::general::{__NR_rt_sigprocmask, SIG_BLOCK};

use crate::native::{Failure, LEAST_STACK};
use crate::overflow::Watch;
use crate::process::fork::{Registration, Reset};
use crate::process::{Chain, Generation, loader};
use crate::raw::stack::whole_pages;
use crate::raw::{Guard, StackLayout, StackSizes, Step, arch, page_size, syscall};

/// The main thread's stack may have no limit, and zones must lie somewhere.
const MOST_STACK: usize = 1 << 30;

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
    pub(super) fn close(sizes: StackSizes) -> Result<Self, Failure> {
        static REGISTRATION: Registration = Registration::new();
        REGISTRATION.ensure(&OrphanedZones);
        let stack = lay_out_own_stack(sizes)?;
        let Range { start, end } = stack.zones();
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

/// Where the zones go on the calling thread's stack.
fn lay_out_own_stack(sizes: StackSizes) -> Result<StackLayout, Failure> {
    let Range { start, end } =
        loader::own_stack().map_err(|errno| Step::WatchStack.failed(errno))?;
    let page = page_size();
    let pages = whole_pages(start.max(end.saturating_sub(MOST_STACK))..end, page);
    let free = Some(arch::stack_pointer()).filter(|here| (pages.start..end).contains(here));
    let free = free.map_or(0, |here| here - pages.start);
    let plan = sizes.lay_out(page);
    let plan = plan.filter(|plan| plan.zones().len() + LEAST_STACK <= free);
    let Some(stack) = plan.and_then(|plan| plan.within(pages, 0)) else {
        let why =
            format!("the zones and {LEAST_STACK} bytes must fit in the {free} bytes of stack left");
        return Err(Failure::bad_option("yellow_zone and red_zone", why));
    };
    // The main thread's stack is mapped as it is touched. We have the kernel touch its low end, by
    // storing our mask there, since the kernel fails where we would crash.
    let arguments = [SIG_BLOCK as usize, 0, stack.red_zone().start, 8];
    // SAFETY: the word is on this thread's stack, far below its frames.
    unsafe { syscall(__NR_rt_sigprocmask, arguments) }
        .map_err(|errno| Step::MapStack.failed(errno))?;
    Ok(stack)
}
