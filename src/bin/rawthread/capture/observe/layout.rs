//! Finds a thread's stack, guard, thread-locals and control block.
//!
//! There are two witnesses: the calls that mapped the memory, where they were followed, and the
//! libc's control block, where there is one.

use super::space::{AddressSpace, PAGE};
use crate::event::{CloneRequest, FirstInstruction, Libc, MemoryMap, Part, Span};
use crate::target::Tracee;
use crate::target::control_block::ControlBlock;
use crate::target::maps::Mapping;

/// No libc's control block is larger. glibc's is a little over 2 KiB.
const LARGEST_CONTROL_BLOCK: u64 = 8 << 10;

/// The stack and its guard, at the moment of the clone.
pub fn of_new(
    request: &CloneRequest,
    control_block: Option<&ControlBlock>,
    space: &AddressSpace,
) -> MemoryMap {
    let musls = control_block.filter(|control_block| control_block.libc == Libc::Musl);
    let mut map = MemoryMap::default();
    map.stack_top = Some(request.stack_top).filter(|&top| top != 0);
    map.tid_word = request.tid_word();
    map.join_word = musls.map(ControlBlock::join_word).or(request.tid_word());

    let block = control_block.and_then(|it| Some((it.stack_block.clone()?, it.guard)));
    let bottom = request.stack_bottom.or(block.as_ref().map(|(block, _)| block.start));
    let mut from_calls = map.clone();
    find_stack(&mut from_calls, bottom, request.stack_top, space);
    let is_libcs = control_block.is_some_and(|it| !it.is_supplied);
    match block {
        // The `mmap` of a stack that is static, or older than the trace, was not seen either.
        Some((block, guard)) if space.has_gaps || from_calls.stack_mapping.is_none() => {
            add_stack(&mut map, &block, guard, request.stack_top);
            let seen = from_calls.stack_mapping.filter(|it| it.start == block.start);
            map.stack_mapping = seen.or(Some(block));
            if is_libcs { map } else { with_neighbouring_guard(map, space) }
        }
        _ if is_libcs => from_calls,
        _ => with_neighbouring_guard(from_calls, space),
    }
}

/// The stack and guard of a thread that is older than the trace. Its libc's thread-locals, in
/// `tls_blocks`, and its control block begin where the stack ends.
pub fn of_old(control_block: &ControlBlock, tls_blocks: &[u64]) -> MemoryMap {
    let mut map = MemoryMap::default();
    map.join_word = Some(control_block.join_word());
    map.tid_word = map.join_word.filter(|_| control_block.libc != Libc::Musl);
    if let Some(block) = &control_block.stack_block {
        let above = tls_blocks.iter().copied().chain([control_block.address()]);
        let top = above.filter(|address| block.contains(address)).min().unwrap_or(block.end);
        (map.stack_top, map.stack_mapping) = (Some(top), Some(block.clone()));
        add_stack(&mut map, block, control_block.guard, top);
    }
    map
}

/// The stack that the kernel gave a main thread, as far as it may grow.
pub fn of_main(mappings: &[Mapping], thread: &Tracee) -> MemoryMap {
    let mut map = MemoryMap::default();
    let stack = mappings.iter().rfind(|mapping| mapping.path.as_os_str() == "[stack]");
    if let Some((stack, limit)) = stack.zip(thread.stack_limit()) {
        // A limit that was raised after the start does not move what lies below.
        let below = mappings.iter().rfind(|mapping| mapping.span.end <= stack.span.start);
        let floor = below.map_or(0, |mapping| mapping.span.end);
        map.add(Part::Stack, stack.span.end.saturating_sub(limit).max(floor)..stack.span.end);
    }
    map
}

/// What the program has closed at the bottom of `stack`, as HotSpot does for its guard zones.
pub fn zones(stack: &Span, mappings: &[Mapping]) -> Option<Span> {
    let from = mappings.partition_point(|mapping| mapping.span.end <= stack.start);
    let closed = mappings[from..].iter().take_while(|mapping| !mapping.is_readable);
    let end = closed.last().filter(|_| mappings[from].span.contains(&stack.start))?.span.end;
    (end < stack.end).then_some(stack.start..end)
}

fn add_stack(map: &mut MemoryMap, block: &Span, guard: u64, top: u64) {
    let bottom = block.start.saturating_add(guard);
    map.add(Part::Stack, bottom..top);
    map.add(Part::Guard, block.start..bottom);
}

/// A program may guard a stack with another mapping, as when it maps the stack into a closed range.
fn with_neighbouring_guard(mut map: MemoryMap, space: &AddressSpace) -> MemoryMap {
    let bottom = map.find(Part::Stack).filter(|_| map.guard_size() == Some(0)).map(|it| it.start);
    let below = bottom.and_then(|it| Some(space.mapping_at(it.checked_sub(1)?)?.span.start..it));
    let guard = below.and_then(|below| space.closed(&below).pop());
    if let Some(guard) = guard.filter(|guard| Some(guard.end) == bottom) {
        map.add(Part::Guard, guard);
    }
    map
}

fn find_stack(map: &mut MemoryMap, bottom: Option<u64>, top: u64, space: &AddressSpace) {
    let mapping = space.mapping_at(top.wrapping_sub(1));
    let below = mapping.map(|mapping| mapping.span.start..top);
    let guard = below.and_then(|below| space.closed(&below).pop());
    // A stack can be a small piece of a heap, whose start then says nothing about it.
    let guard = guard.filter(|guard| guard.end >= bottom.unwrap_or(0));
    let own = mapping.filter(|mapping| mapping.is_for_stack() || guard.is_some());
    map.stack_mapping = own.map(|mapping| mapping.span.clone());

    let start = bottom.or(own.map(|mapping| mapping.span.start));
    if let Some(bottom) = guard.as_ref().map(|guard| guard.end).or(start) {
        map.add(Part::Stack, bottom..top);
    }
    if let Some(guard) = guard {
        map.add(Part::Guard, guard);
    }
}

/// ```text
/// x86_64    low | TLS | thread pointer -> control block | high
/// aarch64   low | control block, thread pointer -> its last 16 bytes | TLS | high
/// ```
pub fn add_thread_locals(map: &mut MemoryMap, first: &FirstInstruction, space: &AddressSpace) {
    let (top, pointer) = (map.stack_top.unwrap_or(0), first.thread_pointer);
    let with_stack = map.stack_mapping.as_ref().filter(|it| (top..it.end).contains(&pointer));
    let room = if let Some(mapping) = with_stack {
        // rawthread's mappings go on above the block, with the signal stack.
        let guard = space.closed(&(pointer..mapping.end)).into_iter().next();
        top..guard.map_or(mapping.end, |guard| guard.start)
    } else {
        let Some(mapping) = space.mapping_at(pointer).map(|it| it.span.clone()) else { return };
        // One mapping may hold many threads' blocks. Take the pages that this one's are on.
        let blocks = first.tls_blocks.iter().copied();
        let blocks = blocks.filter(|block| mapping.contains(block));
        let (Some(low), Some(high)) = (blocks.clone().min(), blocks.max()) else { return };
        map.control_mapping = Some(mapping);
        low.min(pointer - 1) / PAGE * PAGE..(high.max(pointer) + 16).next_multiple_of(PAGE)
    };
    let (control_block, tls) = if cfg!(target_arch = "x86_64") {
        (pointer..room.end, room.start..pointer)
    } else {
        (room.start..pointer + 16, pointer + 16..room.end)
    };
    if control_block.end - control_block.start <= LARGEST_CONTROL_BLOCK {
        map.add(Part::ControlBlock, control_block);
        map.add(Part::Tls, tls);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use syscalls::Sysno;

    use super::*;
    use crate::event::{Advice, Call, CloneFlags, MapFlags, Op, Outcome, Protection};

    // The layout of a glibc thread with 1 MiB of stack.
    const BASE: u64 = 0x7f00_0000_0000;
    const END: u64 = BASE + (1 << 20) + 4096;
    const TOP: u64 = END - 4224;
    const THREAD_POINTER: u64 = if cfg!(target_arch = "x86_64") { END - 2368 } else { TOP + 1856 };
    const GUARD: Span = BASE..BASE + 4096;

    /// After an `mmap` of `length` bytes, and then `calls`.
    fn space(length: u64, calls: impl IntoIterator<Item = (Op, Outcome)>) -> AddressSpace {
        let protection = Protection::PROT_READ | Protection::PROT_WRITE;
        let flags = MapFlags::MAP_ANONYMOUS | MapFlags::MAP_STACK;
        let map = (Op::Map { address: 0, length, protection, flags }, Ok(BASE));
        let mut space = AddressSpace::default();
        for (op, outcome) in [map].into_iter().chain(calls) {
            space.apply(&Call {
                at: Duration::ZERO,
                tid: 1,
                op,
                outcome: Some(outcome),
                took: None,
            });
        }
        space
    }

    fn map_in(space: &AddressSpace) -> MemoryMap {
        let request = CloneRequest {
            call: Sysno::clone,
            flags: CloneFlags::CLONE_THREAD,
            stack_bottom: None,
            stack_top: TOP,
            parent_tid: 0,
            child_tid: 0,
            tls: THREAD_POINTER,
        };
        of_new(&request, None, space)
    }

    #[test]
    fn a_guard_is_found_however_it_was_made() {
        let region = Op::Advise(GUARD, Advice::MADV_GUARD_INSTALL);
        let protect = (Op::Protect(GUARD, Protection::empty()), Ok(0));
        for calls in [vec![(region.clone(), Ok(0))], vec![(region, Err(libc::EINVAL)), protect]] {
            let map = map_in(&space(END - BASE, calls));
            assert_eq!(map.parts(), [(Part::Guard, GUARD), (Part::Stack, GUARD.end..TOP)]);
        }
    }

    #[test]
    fn a_guard_may_be_another_mapping() {
        let (below, protection) = (BASE - 8192..BASE, Protection::empty());
        let guard =
            Op::Map { address: 0, length: 8192, protection, flags: MapFlags::MAP_ANONYMOUS };
        let map = map_in(&space(END - BASE, [(guard, Ok(below.start))]));
        assert_eq!(map.parts(), [(Part::Guard, below), (Part::Stack, BASE..TOP)]);
    }

    #[test]
    fn a_stack_from_nowhere_has_no_size() {
        let mut space = space(END - BASE, []);
        assert_eq!(map_in(&space).size(Part::Stack), Some(TOP - BASE));
        space.lose_track();
        assert_eq!((map_in(&space).size(Part::Stack), map_in(&space).guard_size()), (None, None));
    }

    #[test]
    fn a_slow_munmap_does_not_erase_the_next_mapping() {
        let space = space(END - BASE, [(Op::Unmap(BASE..END), Ok(0))]);
        assert_eq!(map_in(&space).size(Part::Stack), Some(TOP - BASE));
    }

    #[test]
    fn a_control_block_ends_at_the_signal_stacks_guard() {
        let guard = Op::Advise(END..END + 4096, Advice::MADV_GUARD_INSTALL);
        let space = space(2 << 20, [(guard, Ok(0))]);
        let first = FirstInstruction { thread_pointer: THREAD_POINTER, ..Default::default() };
        let mut map = map_in(&space);
        add_thread_locals(&mut map, &first, &space);
        assert!(map.find(Part::ControlBlock).unwrap().contains(&THREAD_POINTER));
        assert_eq!(map.parts().last().unwrap().1.end, END);
    }
}
