//! Getting a stack: map stack, guard stack.
//!
//! One mapping holds all that a thread needs:
//!
//! ```text
//! low | red zone | yellow zone | usable, filled downward | thread area | guard page | signal stack |
//! ```

use std::cell::Cell;

use linux_raw_sys::general::__NR_mlock;

use super::attributes::{Attributes, Residence, Shape, StackSource};
use super::cache::{self, with_room};
use super::census::Counted;
use super::failure::Failure;
use super::record::Mapping;
use crate::host::{Host, Libc};
use crate::raw::{self, Error, Guard, StackLayout, StackSizes, Step, page_size, syscall};

/// Returns a mapping for a new thread, and the stack that the thread is to run on.
pub(super) fn take(
    host: &Host,
    attributes: &Attributes<'_>,
) -> Result<(Mapping, StackLayout), Failure> {
    let (mapping, stack) = match attributes.stack {
        StackSource::Mapped(shape) => {
            // A stack that is all in memory is too dear to keep.
            let is_cached = attributes.residence == Residence::OnDemand;
            let mapping = if is_cached { reuse_or_map(host, shape) } else { map(host, shape) }?;
            let stack = mapping.stack.layout();
            (mapping, stack)
        }
        StackSource::Supplied { layout, signal_stack } => {
            let sizes = StackSizes::new(0).yellow_zone(0).red_zone(0).signal_stack(signal_stack);
            let shape = Shape { sizes, guard: Guard::Mprotect };
            // A thread area alone needs no tidying. C programs also count on it to outlast its thread
            // for a moment, as glibc's does in their own memory.
            let is_cached = signal_stack == 0;
            (if is_cached { reuse_or_map(host, shape) } else { map(host, shape) }?, layout)
        }
    };
    make_resident(&stack, attributes.residence)?;
    Ok((mapping, stack))
}

fn reuse_or_map(host: &Host, shape: Shape) -> Result<Mapping, Failure> {
    match cache::take(shape) {
        Some(mapping) => Ok(mapping),
        None => Ok(Mapping { shape: Some(shape), ..map(host, shape)? }),
    }
}

fn map(host: &Host, shape: Shape) -> Result<Mapping, Failure> {
    let sizes = shape.sizes.thread_area(host.area_size());
    with_room(|| map_and_guard(sizes, shape.guard)).map_err(|error| {
        let bytes = sizes.lay_out(page_size()).map_or(0, |layout| layout.whole().len());
        Failure::from(error).needing(bytes)
    })
}

fn map_and_guard(sizes: StackSizes, guard: Guard) -> Result<Mapping, Error> {
    /// With more stacks than this, the limit on mappings matters more than gdb does.
    const FEW: usize = 4096;
    let (count, others) = Counted::new();

    // Map stack. The kernel only sets addresses aside: a page takes memory when it is first touched.
    let mut stack = raw::Stack::map_unguarded(sizes)?;

    // Guard stack. Without the zones, an overflow would write on in whatever is mapped below.
    stack.close_zones(guard)?;

    // The signal stack can overflow too, and the thread area lies below it. A guard region saves
    // two mappings, but gdb leaves a mapping that has one out of the cores that it writes.
    stack.guard_signal_stack(if others < FEW { guard } else { Guard::Region })?;

    Ok(Mapping { stack, shape: None, kept_from: Cell::new(0), _count: count })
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
