//! Getting a stack: map stack, guard stack.
//!
//! One mapping holds all that a thread needs:
//!
//! ```text
//! low | red zone | yellow zone | usable, filled downward | thread area | guard page | signal stack |
//! ```
//!
//! It mirrors `allocate_stack` in glibc's `nptl/allocatestack.c`.

#![allow(unsafe_code)]

use std::cell::Cell;

use linux_raw_sys::general::__NR_mlock;

use super::attributes::{Attributes, Residence, Shape, StackSource, Upkeep};
use super::cache::{self, with_room};
use super::census::Counted;
use super::failure::Failure;
use super::record::Mapping;
use crate::host::{Host, Libc, StackOrigin};
use crate::raw::{self, Error, Guard, StackLayout, StackSizes, Step, page_size, syscall};

/// What we have mapped for a new thread, the stack that it is to run on, and whose that is.
type Taken = (Option<Mapping>, StackLayout, StackOrigin);

/// Each source has a function of its own, since the creator's stack may be as small as 16 KiB, and an
/// unoptimised frame holds the variables of all its branches.
pub(super) fn take(host: &Host, attributes: &Attributes) -> Result<Taken, Failure> {
    let taken = match attributes.stack {
        StackSource::Mapped(shape) => ours(host, shape, attributes.residence),
        #[cfg(stand_in)]
        StackSource::LikeLibcs(wanted) => like_libcs(wanted),
        StackSource::Supplied { layout, signal_stack } => supplied(host, layout, signal_stack),
    };
    if let Ok((_, stack, _)) = &taken {
        make_resident(stack, attributes.residence)?;
    }
    taken
}

fn ours(
    host: &Host,
    Shape { sizes, guard }: Shape,
    residence: Residence,
) -> Result<Taken, Failure> {
    let shape = Shape { sizes: sizes.thread_area(host.area_size()), guard };
    // A stack that is all in memory is too dear to keep.
    let upkeep = if residence == Residence::OnDemand { Upkeep::Clean } else { Upkeep::None };
    let mapping = reuse_or_map(shape, upkeep, map_and_guard)?;
    let stack = mapping.stack.layout();
    Ok((Some(mapping), stack, StackOrigin::Ours))
}

/// Only for the stand-in, which lays a stack out as glibc does.
#[cfg(stand_in)]
fn like_libcs(wanted: super::attributes::PthreadStack) -> Result<Taken, Failure> {
    let sizes = StackSizes::new(wanted.size).guard_alone(wanted.guard_size);
    let map = |Shape { sizes, guard }, _| raw::Stack::map_like_libc(sizes, guard);
    let mapping = reuse_or_map(Shape { sizes, guard: wanted.guard }, wanted.upkeep, map)?;
    let pages = mapping.stack.layout();
    let stack = pages.with_thread_area(pages.usable().start + wanted.size, wanted.area);
    Ok((Some(mapping), stack, StackOrigin::LikeLibcs))
}

/// The caller's own stack. We map only what it lacks: a thread area and a signal stack.
fn supplied(host: &Host, stack: StackLayout, signal_stack: usize) -> Result<Taken, Failure> {
    let area = if stack.thread_area().is_empty() { host.area_size() } else { 0 };
    let sizes = StackSizes::new(0).yellow_zone(0).red_zone(0);
    let sizes = sizes.thread_area(area).signal_stack(signal_stack);
    let map = || reuse_or_map(Shape { sizes, guard: Guard::Mprotect }, Upkeep::None, map_and_guard);
    Ok(((area + signal_stack != 0).then(map).transpose()?, stack, StackOrigin::Supplied))
}

/// `map` is also told how many other stacks there are.
fn reuse_or_map(
    shape: Shape,
    upkeep: Upkeep,
    map: fn(Shape, usize) -> Result<raw::Stack, Error>,
) -> Result<Mapping, Failure> {
    if upkeep != Upkeep::None
        && let Some(mapping) = cache::take(shape)
    {
        return Ok(mapping);
    }
    let (count, others) = Counted::new();
    let stack = with_room(|| map(shape, others)).map_err(|error| {
        let bytes = shape.sizes.lay_out(page_size()).map_or(0, |layout| layout.whole().len());
        Failure::from(error).needing(bytes)
    })?;
    Ok(Mapping { stack, shape, upkeep, dtv: Cell::new(None), _count: count })
}

fn map_and_guard(Shape { sizes, guard }: Shape, others: usize) -> Result<raw::Stack, Error> {
    /// With more stacks than this, the limit on mappings matters more than gdb does.
    const FEW: usize = 4096;

    // Map stack. The kernel only sets addresses aside: a page takes memory when it is first touched.
    let mut stack = raw::Stack::map_unguarded(sizes)?;

    // Guard stack. Without the zones, an overflow would write on in whatever is mapped below.
    stack.close_zones(guard)?;

    // The signal stack can overflow too, and the thread area lies below it. A guard region saves
    // two mappings, but gdb leaves a mapping that has one out of the cores that it writes.
    stack.guard_signal_stack(if others < FEW { guard } else { Guard::Region })?;

    Ok(stack)
}

/// Lock stack, or only touch each page.
fn make_resident(stack: &StackLayout, residence: Residence) -> Result<(), Failure> {
    let usable = stack.usable();
    if residence == Residence::Locked {
        // SAFETY: locking changes no content.
        let lock = || unsafe { syscall(__NR_mlock, [usable.start, usable.len()]) };
        with_room(|| lock().map_err(|errno| Step::LockStack.failed(errno)))
            .map_err(|error| Failure::from(error).needing(usable.len()))?;
    }
    // Locking leaves a file's pages read-only until the first write.
    if residence != Residence::OnDemand {
        for page in usable.step_by(page_size()) {
            // SAFETY: the stack is the creator's, and has no thread yet.
            unsafe { (page as *mut u8).write_volatile(0) };
        }
    }
    Ok(())
}
