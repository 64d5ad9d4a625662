//! Where a thread's stack, guard, thread-locals and control block lie.

use super::FirstInstruction;
use super::control_block::{ControlBlock, Libc};
use super::space::{AddressSpace, PAGE, overlap};
use crate::event::{CloneRequest, Span};

/// No libc's control block is larger. glibc's is a little over 2 KiB.
const LARGEST_CONTROL_BLOCK: u64 = 8 << 10;

/// HotSpot's gate is a condition variable, whose waiters take turns at two neighbouring words.
pub const WORD: u64 = 4;

/// What a range of memory is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Guard,
    GuardZones,
    Stack,
    Tls,
    ControlBlock,
    SignalGuard,
    SignalStack,
}

impl Part {
    pub const ALL: [Self; 7] = [
        Self::Guard,
        Self::GuardZones,
        Self::Stack,
        Self::Tls,
        Self::ControlBlock,
        Self::SignalGuard,
        Self::SignalStack,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Guard => "guard",
            Self::GuardZones => "guard zones",
            Self::Stack => "stack",
            Self::Tls => "TLS",
            Self::ControlBlock => "control block",
            Self::SignalGuard => "signal guard",
            Self::SignalStack => "signal stack",
        }
    }

    pub fn faults(self) -> bool {
        matches!(self, Self::Guard | Self::GuardZones | Self::SignalGuard)
    }
}

/// The parts that could be found. None overlap.
#[derive(Clone, Debug, Default)]
pub struct MemoryMap {
    parts: Vec<(Part, Span)>,
    /// The `mmap` that the stack is part of, if it was made for that.
    pub stack_mapping: Option<Span>,
    /// The `mmap` that the thread pointer points into, if that is another.
    pub control_mapping: Option<Span>,
    /// Known even where the stack's size is not.
    pub stack_top: Option<u64>,
    /// Whether the guard is rawthread's red and yellow zones.
    pub has_zones: bool,
    /// The word that the kernel clears at the thread's end.
    pub tid_word: Option<u64>,
    /// The word that a joiner sleeps on: the tid word, except on musl.
    pub join_word: Option<u64>,
    pub handshake_word: Option<u64>,
    /// The lock with which a libc holds the thread back while it applies the attributes.
    pub start_lock: Option<u64>,
    /// The address space that malloc reserved for the thread.
    pub arena: Option<Span>,
}

impl MemoryMap {
    /// The stack and its guard, at the moment of the clone.
    pub(super) fn new(
        request: &CloneRequest,
        control_block: Option<&ControlBlock>,
        space: &AddressSpace,
    ) -> Self {
        let musls = control_block.filter(|control_block| control_block.libc == Libc::Musl);
        let mut map = Self {
            stack_top: Some(request.stack_top).filter(|&top| top != 0),
            tid_word: request.tid_word(),
            join_word: musls.map(ControlBlock::join_word).or(request.tid_word()),
            ..Self::default()
        };
        let stack_block =
            control_block.and_then(|control_block| control_block.stack_block.as_ref());
        map.find_stack(
            request.stack_bottom.or(stack_block.map(|it| it.start)),
            request.stack_top,
            space,
        );
        // We saw no `mmap` of a stack that is static, or older than the trace.
        if let Some(control_block) = control_block.filter(|_| map.stack_mapping.is_none()) {
            map.take_stack_from(control_block, request.stack_top);
        }
        map
    }

    /// The stack and guard of a thread that is older than the trace. Its libc's thread-locals, in
    /// `tls_blocks`, and its control block begin where the stack ends.
    pub(super) fn of_running(control_block: &ControlBlock, tls_blocks: &[u64]) -> Self {
        let mut map = Self { join_word: Some(control_block.join_word()), ..Self::default() };
        map.tid_word = map.join_word.filter(|_| control_block.libc != Libc::Musl);
        if let Some(stack_block) = &control_block.stack_block {
            let above = tls_blocks.iter().copied().chain([control_block.address()]);
            let top = above
                .filter(|address| stack_block.contains(address))
                .min()
                .unwrap_or(stack_block.end);
            map.stack_top = Some(top);
            map.take_stack_from(control_block, top);
        }
        map
    }

    fn take_stack_from(&mut self, control_block: &ControlBlock, top: u64) {
        let Some(stack_block) = &control_block.stack_block else { return };
        let bottom = stack_block.start + control_block.guard;
        self.parts.clear();
        self.add(Part::Stack, bottom..top);
        self.add(Part::Guard, stack_block.start..bottom);
        self.stack_mapping = Some(stack_block.clone());
    }

    fn find_stack(&mut self, bottom: Option<u64>, top: u64, space: &AddressSpace) {
        let mapping = space.mapping_at(top.wrapping_sub(1));
        let below = mapping.map(|mapping| mapping.span.start..top);
        let guard = below.and_then(|below| space.closed(&below).pop());
        // A stack can be a small piece of a heap, whose start then says nothing about it.
        let guard = guard.filter(|guard| guard.end >= bottom.unwrap_or(0));
        let own = mapping.filter(|mapping| mapping.is_for_stack() || guard.is_some());
        self.stack_mapping = own.map(|mapping| mapping.span.clone());

        let start = bottom.or(own.map(|mapping| mapping.span.start));
        if let Some(bottom) = guard.as_ref().map(|guard| guard.end).or(start) {
            self.add(Part::Stack, bottom..top);
        }
        if let Some(guard) = guard {
            self.add(Part::Guard, guard);
        }
    }

    /// ```text
    /// x86_64    low | TLS | thread pointer -> control block | high
    /// aarch64   low | control block, thread pointer -> its last 16 bytes | TLS | high
    /// ```
    pub(super) fn find_thread_locals(
        &mut self,
        request: &CloneRequest,
        first: &FirstInstruction,
        space: &AddressSpace,
    ) {
        let (top, pointer) = (request.stack_top, request.tls);
        let with_stack = self.stack_mapping.as_ref().filter(|it| (top..it.end).contains(&pointer));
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
            self.control_mapping = Some(mapping);
            low.min(pointer - 1) / PAGE * PAGE..(high.max(pointer) + 16).next_multiple_of(PAGE)
        };
        let (control_block, tls) = if cfg!(target_arch = "x86_64") {
            (pointer..room.end, room.start..pointer)
        } else {
            (room.start..pointer + 16, pointer + 16..room.end)
        };
        if control_block.end - control_block.start <= LARGEST_CONTROL_BLOCK {
            self.add(Part::ControlBlock, control_block);
            self.add(Part::Tls, tls);
        }
    }

    /// Adds a part, which takes its room from any part whose lower end it covers.
    pub(super) fn add(&mut self, part: Part, span: Span) {
        for (_, other) in self.parts.iter_mut().filter(|(_, other)| span.contains(&other.start)) {
            other.start = span.end;
        }
        let is_inside_another = self.parts.iter().any(|(_, other)| overlap(other, &span) > 0);
        if !is_inside_another {
            self.parts.push((part, span));
        }
        self.parts.retain(|(_, span)| !span.is_empty());
        self.parts.sort_by_key(|(_, span)| span.start);
    }

    /// From low addresses to high.
    pub fn parts(&self) -> &[(Part, Span)] {
        &self.parts
    }

    pub fn find(&self, part: Part) -> Option<&Span> {
        self.parts.iter().find(|(kind, _)| *kind == part).map(|(_, span)| span)
    }

    pub fn size(&self, part: Part) -> Option<u64> {
        self.find(part).map(|span| span.end - span.start)
    }

    /// How much faults below the stack. `None` if the stack was not found.
    pub fn guard_size(&self) -> Option<u64> {
        let sizes = [Part::Guard, Part::GuardZones].into_iter().filter_map(|part| self.size(part));
        self.find(Part::Stack).map(|_| sizes.sum())
    }

    /// What to call the memory at `span`: the stack if it has any of that, else the part that it
    /// has most of.
    pub fn name_of(&self, span: &Span) -> Option<&'static str> {
        if self.find(Part::Stack).is_some_and(|stack| overlap(stack, span) > 0) {
            return Some(Part::Stack.name());
        }
        if self.control_mapping.as_ref() == Some(span) {
            return Some("control blocks");
        }
        let name = |part: Part| match part {
            Part::Guard if self.has_zones => "red and yellow zones",
            _ => part.name(),
        };
        let parts = self.parts.iter().map(|(part, place)| (name(*part), overlap(place, span)));
        // A part may lie in what was trimmed off the arena.
        let in_parts = parts.clone().map(|(_, share)| share).sum();
        let arena = self.arena.as_ref().map(|arena| overlap(arena, span).saturating_sub(in_parts));
        let all = parts.chain(arena.map(|share| ("arena", share)));
        all.filter(|&(_, share)| share > 0).max_by_key(|&(_, share)| share).map(|(name, _)| name)
    }

    pub fn is_handshake_word(&self, address: u64) -> bool {
        self.handshake_word.is_some_and(|word| word.abs_diff(address) <= WORD)
    }

    pub(super) fn is_guard(&self, address: u64) -> bool {
        let mut guards = [Part::Guard, Part::GuardZones].into_iter().filter_map(|it| self.find(it));
        guards.any(|guard| guard.contains(&address))
    }

    pub(super) fn is_below_stack(&self, address: u64) -> bool {
        self.find(Part::Stack).is_some_and(|stack| address < stack.start)
    }

    /// Whether `span` meets the stack, or what was mapped with it.
    pub(super) fn touches_stack(&self, span: &Span) -> bool {
        let whole = self.stack_mapping.as_ref().or(self.find(Part::Stack));
        whole.is_some_and(|whole| overlap(whole, span) > 0)
    }
}
