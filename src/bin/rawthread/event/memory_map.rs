//! Where a thread's stack, guard, thread-locals and control block lie.

use super::call::Span;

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
    /// Adds a part, which takes its room from any part whose lower end it covers.
    pub fn add(&mut self, part: Part, span: Span) {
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

    /// Whether `span` meets the stack, or what was mapped with it.
    pub fn touches_stack(&self, span: &Span) -> bool {
        let whole = self.stack_mapping.as_ref().or(self.find(Part::Stack));
        whole.is_some_and(|whole| overlap(whole, span) > 0)
    }
}

/// How many bytes two spans have in common.
pub fn overlap(a: &Span, b: &Span) -> u64 {
    a.end.min(b.end).saturating_sub(a.start.max(b.start))
}
