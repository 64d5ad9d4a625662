//! The stack that a program's attributes ask for, by the rules of glibc's `allocate_stack`.

use std::fmt;

use super::{settings, summary};
use crate::host::{ControlBlocks, PthreadAttributes};
use crate::native::{Failure, PthreadStack, StackSource, Upkeep};
use crate::raw::{Errno, Guard, StackLayout, Step, guard_regions_work, page_size};

/// What glibc insists on having left for frames, beside the thread-locals.
const LEAST_ROOM: usize = 2048;
/// On aarch64 a compiler may count on this much guard, so any smaller one is widened.
const LEAST_GUARD: usize = if cfg!(target_arch = "aarch64") { 64 << 10 } else { 4 << 10 };

pub(super) fn source(
    control_blocks: &ControlBlocks,
    attributes: &PthreadAttributes,
) -> Result<StackSource, Failure> {
    let (supplied, tls) = (attributes.supplied_stack(), control_blocks.static_tls_size());
    let (size, least) = match &supplied {
        Some(memory) => (memory.len(), tls + LEAST_ROOM),
        None => (
            attributes.stack_size() & !(control_blocks.alignment() - 1),
            (tls + LEAST_ROOM).next_multiple_of(page_size()),
        ),
    };
    let area = control_blocks.area_size_below(supplied.as_ref().map_or(size, |memory| memory.end));
    if size < least.max(area + LEAST_ROOM / 2) {
        return Err(invalid(
            "stack size",
            format_args!("{size} bytes leave no room beside {tls} of thread-locals"),
        ));
    }
    if let Some(memory) = supplied {
        let layout = StackLayout::without_zones(memory.clone()).with_thread_area(memory.end, area);
        return Ok(StackSource::Supplied { layout, signal_stack: 0 });
    }

    let guard_size = attributes.guard_size().checked_next_multiple_of(page_size());
    let guard_size = guard_size.map(|guard| if guard == 0 { 0 } else { guard.max(LEAST_GUARD) });
    let Some(guard_size) = guard_size.filter(|guard| guard.checked_add(size).is_some()) else {
        return Err(invalid("guard size", format_args!("with the stack, it exceeds any address")));
    };
    let wants_regions = settings::wants_guard_regions() && guard_regions_work();
    let guard = if wants_regions { Guard::Region } else { control_blocks.usual_guard() };
    let upkeep = if settings::wants_summary() { Upkeep::Clean } else { Upkeep::Trim };
    Ok(StackSource::LikeLibcs(PthreadStack { guard_size, guard, size, area, upkeep }))
}

/// Only a summary has a use for the words, and they take memory.
fn invalid(option: &str, why: fmt::Arguments<'_>) -> Failure {
    match summary::is_on() && summary::heap_has_room(summary::SMALL_THINGS) {
        true => Failure::bad_option(option, why),
        false => Step::CheckOptions.failed(Errno::INVAL).into(),
    }
}
