//! Where a thread's stack, guard, thread-locals and control block lie.

use super::space::{AddressSpace, PAGE, overlap};
use crate::event::{CloneFlags, CloneRequest, FirstInstruction, Span};

/// No libc's thread descriptor is larger. glibc's is a little over 2 KiB.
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
    pub tid_word: Option<u64>,
    pub handshake_word: Option<u64>,
    /// The address space that malloc reserved for the thread.
    pub arena: Option<Span>,
}

impl MemoryMap {
    /// The stack and its guard, at the moment of the clone.
    pub(super) fn new(request: &CloneRequest, space: &AddressSpace) -> Self {
        let mut map = Self { tid_word: request.tid_word(), ..Self::default() };
        map.find_stack(request, space);
        map
    }

    fn find_stack(&mut self, request: &CloneRequest, space: &AddressSpace) {
        let top = request.stack_top;
        let mapping = space.mapping_at(top.wrapping_sub(1));
        let below = mapping.map(|mapping| mapping.span.start..top);
        let guard = below.and_then(|below| space.closed(&below).pop());
        // A stack can be a small piece of a heap, whose start then says nothing about it.
        let guard = guard.filter(|guard| guard.end >= request.stack_bottom.unwrap_or(0));
        let own = mapping.filter(|mapping| mapping.is_for_stack || guard.is_some());
        self.stack_mapping = own.map(|mapping| mapping.span.clone());

        let start = request.stack_bottom.or(own.map(|mapping| mapping.span.start));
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
        let is_own = request.flags.contains(CloneFlags::CLONE_SETTLS);
        let Some(mapping) = space.mapping_at(pointer).filter(|_| is_own) else { return };
        let mapping = mapping.span.clone();
        let room = if self.stack_mapping.as_ref() == Some(&mapping) && top <= pointer {
            // Our own mappings go on above the block, with the signal stack.
            let above = space.closed(&(pointer..mapping.end)).into_iter().map(|it| it.start).min();
            top..above.unwrap_or(mapping.end)
        } else {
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
        let parts = self.parts.iter().map(|(part, place)| (part.name(), place));
        let all = parts.chain(self.arena.iter().map(|arena| ("arena", arena)));
        let most = all.max_by_key(|(_, place)| overlap(place, span));
        most.filter(|(_, place)| overlap(place, span) > 0).map(|(name, _)| name)
    }

    pub fn is_handshake_word(&self, address: u64) -> bool {
        self.handshake_word.is_some_and(|word| word.abs_diff(address) <= WORD)
    }

    /// Whether `span` meets the stack, or what was mapped with it.
    pub(super) fn touches_stack(&self, span: &Span) -> bool {
        let whole = self.stack_mapping.as_ref().or(self.find(Part::Stack));
        whole.is_some_and(|whole| overlap(whole, span) > 0)
    }
}
