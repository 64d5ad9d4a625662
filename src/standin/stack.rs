//! The stack that a program's attributes ask for, by glibc's rules.

use super::settings;
use crate::host::{ControlBlocks, PthreadAttributes};
use crate::native::{Failure, Shape, StackSource};
use crate::raw::{Errno, StackLayout, StackSizes, Step, page_size};

/// What glibc insists on having left for frames, beside the thread-locals.
const LEAST_ROOM: usize = 2048;
/// On aarch64 a compiler may count on this much guard, so any smaller one is widened.
const LEAST_GUARD: usize = if cfg!(target_arch = "aarch64") { 64 << 10 } else { 4 << 10 };
/// No address space has this much. Below it, our own sums cannot overflow.
const TOO_LARGE: usize = 1 << 60;

pub(super) fn source(
    control_blocks: &ControlBlocks,
    attributes: &PthreadAttributes,
) -> Result<StackSource, Failure> {
    let (size, tls) = (attributes.stack_size(), control_blocks.static_tls_size());
    if size < tls + LEAST_ROOM {
        let why = format!("{size} bytes leave no room beside {tls} of thread-locals");
        return Err(Failure::bad_option("stack size", why));
    }
    if let Some(memory) = attributes.supplied_stack() {
        let layout = StackLayout::without_zones(memory.start..memory.end & !15);
        return Ok(StackSource::Supplied { layout, signal_stack: 0 });
    }

    let guard = attributes.guard_size().checked_next_multiple_of(page_size());
    let guard = guard.map(|guard| if guard == 0 { 0 } else { guard.max(LEAST_GUARD) });
    let Some(guard) = guard.filter(|guard| guard.checked_add(size).is_some()) else {
        return Err(Failure::bad_option("guard size", "with the stack, it exceeds any address"));
    };
    if guard + size > TOO_LARGE {
        return Err(Failure::from(Step::MapStack.failed(Errno::NOMEM)).needing(guard + size));
    }
    let sizes = StackSizes::new(usable_size(size, tls, control_blocks.area_size()));
    let sizes = match guard {
        0 => sizes.without_zones(),
        _ => sizes.yellow_zone(0).red_zone(guard),
    };
    Ok(StackSource::Mapped(Shape { sizes, guard: settings::guard() }))
}

/// glibc takes the thread-locals out of the size that was asked for, to the byte. Our thread area
/// takes whole pages. A large stack bears the difference, and so has just the size that was asked
/// for. A small one might need those bytes, and grows instead.
fn usable_size(size: usize, tls: usize, area: usize) -> usize {
    /// More than our frames below the start routine exceed glibc's.
    const FRAMES: usize = 1024;
    let area = area.next_multiple_of(page_size());
    if area - tls <= (size - tls) / 32 { size - area } else { size - tls + FRAMES }
}
