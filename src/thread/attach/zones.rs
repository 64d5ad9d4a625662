//! Zones at the low end of a stack that is not ours.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use linux_raw_sys::general::{__NR_rt_sigprocmask, SIG_BLOCK};

use crate::glibc;
use crate::overflow::Watch;
use crate::raw::stack::whole_pages;
use crate::raw::{Guard, StackLayout, Step, arch, page_size, syscall};
use crate::thread::SpawnError;
use crate::thread::chain::Chain;
use crate::thread::options::{LEAST_STACK, Options};

/// The main thread's stack may have no limit, and zones must lie somewhere.
const MOST_STACK: usize = 1 << 30;

/// All zones that may be closed. After a fork, the libc reuses the other threads' stacks.
static RECORDS: Chain<Record> = Chain::new();

/// Free while `start` is 0, and empty while `end` is.
struct Record {
    start: AtomicUsize,
    end: AtomicUsize,
}

/// Closed zones on the calling thread's stack. Dropping this opens them.
pub(super) struct Zones {
    pub(super) stack: StackLayout,
    record: &'static Record,
}

impl Zones {
    pub(super) fn close(options: &Options) -> Result<Self, SpawnError> {
        let stack = lay_out_own_stack(options)?;
        let Range { start, end } = stack.zones();
        let claim =
            |record: &&Record| record.start.compare_exchange(0, start, SeqCst, SeqCst).is_ok();
        let add = || RECORDS.push(Record { start: start.into(), end: 0.into() });
        let zones = Self { stack, record: RECORDS.iter().find(claim).unwrap_or_else(add) };
        zones.record.end.store(end, SeqCst);
        // SAFETY: the zones are this thread's, and lie well below its frames.
        unsafe { Guard::Mprotect.close(start..end) }
            .map_err(|errno| Step::GuardStack.failed(errno))?;
        Ok(zones)
    }
}

impl Drop for Zones {
    fn drop(&mut self) {
        self.record.open();
    }
}

impl Record {
    fn open(&self) {
        let zones = self.start.load(SeqCst)..self.end.load(SeqCst);
        // This fails only if the process is out of writable memory. The stack then stays shorter.
        // SAFETY: the stack's own guard is still below them.
        let _ = unsafe { Guard::Mprotect.open(zones) };
        self.end.store(0, SeqCst);
        self.start.store(0, SeqCst);
    }
}

/// In the child of a fork: opens the zones of the threads that stayed behind.
pub(crate) fn open_orphaned_zones() {
    let own = Watch::with(Watch::stack).map(|stack| stack.zones().start);
    let is_orphaned =
        |record: &&Record| record.end.load(SeqCst) != 0 && Some(record.start.load(SeqCst)) != own;
    RECORDS.iter().filter(is_orphaned).for_each(Record::open);
}

/// Where the zones go on the calling thread's stack.
fn lay_out_own_stack(options: &Options) -> Result<StackLayout, SpawnError> {
    let Range { start, end } =
        glibc::own_stack().map_err(|errno| Step::WatchStack.failed(errno))?;
    let page = page_size();
    let pages = whole_pages(start.max(end.saturating_sub(MOST_STACK))..end, page);
    let free = Some(arch::stack_pointer()).filter(|here| (pages.start..end).contains(here));
    let free = free.map_or(0, |here| here - pages.start);
    let plan = options.with_zones(0)?.lay_out(page);
    let plan = plan.filter(|plan| plan.zones().len() + LEAST_STACK <= free);
    let Some(stack) = plan.and_then(|plan| plan.within(pages, 0)) else {
        let why =
            format!("the zones and {LEAST_STACK} bytes must fit in the {free} bytes of stack left");
        return Err(SpawnError::bad_option("yellow_zone and red_zone", why));
    };
    // The main thread's stack is mapped as it is touched. We have the kernel touch its low end, by
    // storing our mask there, since the kernel fails where we would crash.
    let arguments = [SIG_BLOCK as usize, 0, stack.red_zone().start, 8];
    // SAFETY: the word is on this thread's stack, far below its frames.
    unsafe { syscall(__NR_rt_sigprocmask, arguments) }
        .map_err(|errno| Step::MapStack.failed(errno))?;
    Ok(stack)
}
