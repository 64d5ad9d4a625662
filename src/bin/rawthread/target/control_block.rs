//! Reads a libc's `struct pthread` in another process.
//!
//! It holds what no system call shows: the start routine, and whether the thread was joined or
//! detached. A static, stripped program has no symbol to find it by, but `clone` is given the address
//! of its tid field. The fields that we need lie at the same distance from that on both processors,
//! and a pointer that the control block has to itself proves what it is.

use crate::event::{CloneRequest, Libc, Memory, Span, Tid};

/// glibc's fields, from the tid field.
mod glibc {
    /// How far the control block begins before it.
    pub const START: u64 = if cfg!(target_arch = "x86_64") { 0x2d0 } else { 0xd0 };
    /// How far the link to the next thread in its list lies before it.
    pub const LIST_BEFORE: u64 = 16;
    pub const CANCEL_HANDLING: u64 = 0x38;
    /// A bit of that: the start routine has returned.
    pub const EXITING: i32 = 1 << 4;
    /// Another: the stack was given back.
    pub const TERMINATED: i32 = 1 << 5;
    pub const FIRST_KEYS: u64 = 0x40;
    /// It begins with a pointer to the first keys.
    pub const KEY_TABLE: u64 = 0x240;
    /// `user_stack`, a boolean in the third byte; from 2.42 `stack_mode`, in the upper half.
    pub const STACK_MODE: u64 = 0x340;
    pub const USER_STACK_MODE: u64 = 2;
    /// Or a word later, from 2.42, and on x86_64 before 2.36.
    pub const START_ROUTINE: u64 = 0x368;
    /// How far `joinid`, from 2.43 `joinstate`, lies before the start routine.
    pub const JOIN_STATE_BEFORE: u64 = 24;
    pub const JOIN_STATE: u64 = START_ROUTINE + 8 - JOIN_STATE_BEFORE;
    pub const DETACHED: i32 = 3;
    /// `stackblock`, its size, and its guard's as made and as reported are somewhere from here.
    pub const STACK_BLOCK_FROM: u64 = 0x380;
    pub const WORDS: usize = 128;
}

/// musl's fields, from the tid field.
mod musl {
    pub const START: u64 = if cfg!(target_arch = "x86_64") { 48 } else { 32 };
    pub const DETACH_STATE: u64 = 8;
    pub const EXITED: i32 = 0;
    pub const DETACHED: i32 = 3;
    /// `map_base`, `map_size`, `stack`, `stack_size` and `guard_size`.
    pub const STACK: u64 = 24;
}

#[derive(Clone, Debug)]
pub struct ControlBlock {
    pub libc: Libc,
    pub tid_field: u64,
    /// The field that says whether the thread is detached.
    state: u64,
    /// `None` if libc's `pthread_create` did not make the thread, or no longer says.
    pub start_routine: Option<u64>,
    /// The stack, with its guard and what libc keeps at its top.
    pub stack_block: Option<Span>,
    pub guard: u64,
    /// Whether the program brought the stack.
    pub is_supplied: bool,
}

/// What a control block says of a thread that has ended and was not detached then.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AfterExit {
    /// libc keeps the stack for a join.
    Kept,
    Joined,
    Detached,
    /// It was joined or detached. The control block does not say which, or is no longer its own.
    Released,
    /// A join would have left no sign.
    Unknown,
}

/// The tid of the thread whose `pthread_t` is `address`, as its own process knows it.
pub fn tid_of(address: u64, memory: &impl Memory) -> Option<Tid> {
    let tid_field = address + glibc::START;
    memory.int(if is_glibcs(tid_field, memory) { tid_field } else { address + musl::START })
}

/// The same of the thread that is being joined, if `word` is where a joiner sleeps `while_value`.
pub fn joined_at(word: u64, while_value: u32, memory: &impl Memory) -> Option<Tid> {
    // The kernel may have cleared the word since.
    if is_glibcs(word, memory) {
        return while_value.try_into().ok();
    }
    let (glibcs, musls) = (word.checked_sub(glibc::JOIN_STATE)?, word - musl::DETACH_STATE);
    let is_musls = || memory.word(musls - musl::START) == Some(musls - musl::START);
    match while_value {
        1..=3 if is_glibcs(glibcs, memory) => memory.int(glibcs),
        1..=3 if is_musls() => memory.int(musls),
        _ => None,
    }
}

fn is_glibcs(tid_field: u64, memory: &impl Memory) -> bool {
    let field = |offset| tid_field.wrapping_add(offset);
    memory.word(field(glibc::KEY_TABLE)) == Some(field(glibc::FIRST_KEYS))
}

impl ControlBlock {
    /// How far below the end of its mapping one is looked for. On aarch64 the thread-locals lie above it.
    pub const REACH: u64 = if cfg!(target_arch = "x86_64") { 8 << 10 } else { 128 << 10 };

    /// That of the thread that `request` is about to make.
    pub fn of_new(request: &CloneRequest, memory: &impl Memory) -> Option<Self> {
        let mut found = Self::read(request.parent_tid, request.stack_top.wrapping_sub(1), memory)?;
        if found.libc == Libc::Musl {
            // Its `clone` leaves a pointer to the start routine's place on the child's stack.
            let slot = request.stack_top + if cfg!(target_arch = "x86_64") { 0 } else { 8 };
            let place = memory.word(slot).filter(|place| place.wrapping_sub(slot) <= 32);
            found.start_routine = place.and_then(|place| memory.word(place));
        }
        Some(found)
    }

    /// That of a thread that runs already. It lies next to the thread pointer, and holds the tid.
    pub fn of_running(tid: Tid, pointer: u64, stack: u64, memory: &impl Memory) -> Option<Self> {
        let mut near = match cfg!(target_arch = "x86_64") {
            true => pointer..pointer.saturating_add(glibc::START + 8),
            false => pointer.saturating_sub(4096)..pointer,
        }
        .step_by(8);
        near.find_map(|at| (memory.int(at)? == tid).then(|| Self::read(at, stack, memory))?)
    }

    /// The one whose pointer to itself is in `span`, which is a page or less.
    pub fn within(span: &Span, memory: &impl Memory) -> Option<Self> {
        let mut words = vec![[0; 8]; (span.end - span.start) as usize / 8];
        memory.read(span.start, words.as_flattened_mut());
        let words = words.into_iter().map(u64::from_ne_bytes);
        span.clone().step_by(8).zip(words).find_map(|(at, word)| {
            if word == at {
                let tid_field = at + musl::START;
                let [_, _, top] = memory.words(tid_field + musl::STACK)?;
                if let Some(found) = Self::musls(tid_field, top.wrapping_sub(1), memory) {
                    return Some(found);
                }
            }
            let tid_field = at.checked_sub(glibc::KEY_TABLE)?;
            (word == tid_field + glibc::FIRST_KEYS)
                .then(|| Self::glibcs(tid_field, tid_field, memory))?
        })
    }

    /// The next in glibc's circular list of threads.
    pub fn next(&self, memory: &impl Memory) -> Option<Self> {
        let link = Some(self.tid_field - glibc::LIST_BEFORE).filter(|_| self.libc != Libc::Musl)?;
        let owner = |link: u64| {
            let tid_field = link.checked_add(glibc::LIST_BEFORE)?;
            Self::glibcs(tid_field, tid_field, memory)
        };
        // The list's head is in no control block.
        let next = memory.word(link)?;
        owner(next).or_else(|| owner(memory.word(next)?))
    }

    /// `on_stack` is an address on the thread's stack.
    fn read(tid_field: u64, on_stack: u64, memory: &impl Memory) -> Option<Self> {
        Self::glibcs(tid_field, on_stack, memory)
            .or_else(|| Self::musls(tid_field, on_stack, memory))
    }

    fn glibcs(tid_field: u64, on_stack: u64, memory: &impl Memory) -> Option<Self> {
        use glibc::*;
        let words = memory.words::<WORDS>(tid_field)?;
        let word = |offset: u64| words[offset as usize / 8];
        if word(KEY_TABLE) != tid_field + FIRST_KEYS {
            return None;
        }
        // Before the start routine come a priority and a policy, which are two small numbers.
        let is_pointer = |word: u64| word & !0x7_0000_00ff != 0;
        let start = START_ROUTINE + if is_pointer(word(START_ROUTINE)) { 0 } else { 8 };
        let state = start - JOIN_STATE_BEFORE;
        let has_join_state = (1..=DETACHED).contains(&(word(state) as i32));
        let stacks = words[STACK_BLOCK_FROM as usize / 8..].windows(4).filter_map(|fields| {
            // rawthread reports its zones as the guard, and leaves them out of the block.
            let (guard, below) =
                if fields[2] == 0 { (fields[3], fields[3]) } else { (fields[2], 0) };
            let stack_block = fields[0].checked_sub(below)?..fields[0].checked_add(fields[1])?;
            let is_ours = stack_block.contains(&on_stack) || stack_block.contains(&tid_field);
            (is_ours && stack_block.start != 0 && fields[2] < fields[1])
                .then_some((stack_block, guard))
        });
        // `pthread_exit` leaves two addresses just before those, which pass for a huge block.
        let (stack_block, guard) = stacks.min_by_key(|(block, _)| block.end - block.start).unzip();
        let mode = word(STACK_MODE);
        Some(Self {
            libc: if has_join_state { Libc::GlibcWithJoinState } else { Libc::Glibc },
            tid_field,
            state: tid_field + state,
            start_routine: Some(word(start)).filter(|&start| start != 0),
            stack_block,
            guard: guard.unwrap_or(0),
            is_supplied: (mode >> 16) as u8 == 1 || mode >> 32 == USER_STACK_MODE,
        })
    }

    fn musls(tid_field: u64, on_stack: u64, memory: &impl Memory) -> Option<Self> {
        let start = tid_field.checked_sub(musl::START)?;
        memory.word(start).filter(|&itself| itself == start)?;
        let [base, size, top, stack_size, guard] = memory.words(tid_field + musl::STACK)?;
        let stack = Some(top.checked_sub(stack_size)?..top).filter(|it| it.contains(&on_stack))?;
        let mapping = Some(base..base.checked_add(size)?).filter(|it| it.contains(&on_stack));
        Some(Self {
            libc: Libc::Musl,
            tid_field,
            state: tid_field + musl::DETACH_STATE,
            start_routine: None,
            guard: if mapping.is_some() { guard } else { 0 },
            is_supplied: mapping.is_none(),
            stack_block: mapping.or(Some(stack)),
        })
    }

    /// Where it begins: the thread's `pthread_t`.
    pub fn address(&self) -> u64 {
        self.tid_field - if self.libc == Libc::Musl { musl::START } else { glibc::START }
    }

    /// What the start routine is given. musl keeps it elsewhere.
    pub fn argument(&self, memory: &impl Memory) -> Option<u64> {
        (self.libc != Libc::Musl).then(|| memory.word(self.state + glibc::JOIN_STATE_BEFORE + 8))?
    }

    /// The word that a joiner sleeps on.
    pub fn join_word(&self) -> u64 {
        if self.libc == Libc::Glibc { self.tid_field } else { self.state }
    }

    /// Of a thread that is making its `exit` call.
    pub fn exits_detached(&self, memory: &impl Memory) -> bool {
        // From 2.43 the state says only "exiting" by now. But no one else can have freed it yet.
        self.is_detached(memory) || self.libc != Libc::Musl && self.is_freed(memory) == Some(true)
    }

    fn is_freed(&self, memory: &impl Memory) -> Option<bool> {
        Some(memory.int(self.tid_field + glibc::CANCEL_HANDLING)? & glibc::TERMINATED != 0)
    }

    pub fn is_detached(&self, memory: &impl Memory) -> bool {
        match self.libc {
            Libc::Glibc => memory.word(self.state) == Some(self.address()),
            Libc::GlibcWithJoinState => memory.int(self.state) == Some(glibc::DETACHED),
            Libc::Musl => memory.int(self.state) == Some(musl::DETACHED),
        }
    }

    /// For a thread that ended with the id `tid`. `None` if the memory cannot be read.
    pub fn after_exit(&self, tid: Tid, memory: &impl Memory) -> Option<AfterExit> {
        let now = memory.int(self.tid_field)?;
        let is_same = [0, -1, tid].contains(&now);
        if self.libc == Libc::Musl {
            // A join unmaps what musl mapped, and does nothing else.
            let is_mapped = memory.word(self.tid_field + musl::STACK)? != 0;
            return Some(match () {
                _ if !is_same => AfterExit::Released,
                _ if is_mapped => AfterExit::Kept,
                _ => AfterExit::Unknown,
            });
        }
        let keys = memory.word(self.tid_field + glibc::KEY_TABLE)?;
        let is_freed = self.is_freed(memory)?;
        Some(match () {
            _ if !is_same || keys != self.tid_field + glibc::FIRST_KEYS => AfterExit::Released,
            _ if now == -1 => AfterExit::Joined,
            _ if self.is_detached(memory) => AfterExit::Detached,
            _ if is_freed => AfterExit::Released,
            _ => AfterExit::Kept,
        })
    }

    /// Whether its thread has ended, and has been neither joined nor detached.
    pub fn awaits_join(&self, memory: &impl Memory) -> bool {
        let has_ended = match self.libc {
            Libc::Musl => memory.int(self.state) == Some(musl::EXITED),
            _ => memory
                .int(self.tid_field + glibc::CANCEL_HANDLING)
                .is_some_and(|bits| bits & glibc::EXITING != 0),
        };
        has_ended && self.after_exit(0, memory) == Some(AfterExit::Kept)
    }

    /// Whether a join has marked it, as glibc's did up to 2.42.
    pub fn is_marked_joined(&self, memory: &impl Memory) -> bool {
        memory.int(self.tid_field) == Some(-1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TID_FIELD: u64 = 0x7f00_0010_0990;
    const START_ROUTINE: u64 = 0x40_1000;

    /// The words from the tid field on.
    struct Words([u64; glibc::WORDS]);

    impl Words {
        fn set(&mut self, offset: usize, value: u64) {
            self.0[offset / 8] = value;
        }
    }

    impl Memory for Words {
        fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
            let bytes = self.0.map(u64::to_ne_bytes).concat();
            let from = bytes.get(address.wrapping_sub(TID_FIELD) as usize..);
            let Some(read) = from.and_then(|bytes| bytes.get(..buffer.len())) else { return 0 };
            buffer.copy_from_slice(read);
            read.len()
        }
    }

    #[test]
    fn what_pthread_exit_leaves_is_not_taken_for_the_stack() {
        let (base, size) = (TID_FIELD - 0x10_0990, 0x10_1000);
        let mut memory = Words([0; glibc::WORDS]);
        memory.set(0x240, TID_FIELD + 0x40);
        let fields = [START_ROUTINE, TID_FIELD - 0x1000, base, size, 4096, 4096];
        fields.into_iter().zip((0x3b0..).step_by(8)).for_each(|(word, at)| memory.set(at, word));
        let found = ControlBlock::read(TID_FIELD, TID_FIELD - 0x2000, &memory).unwrap();
        assert_eq!((found.stack_block, found.guard), (Some(base..base + size), 4096));
    }

    /// The layouts that the other tests can meet only on a machine with that glibc.
    #[test]
    fn fates_are_read_from_each_glibcs_control_block() {
        const JOINED: (usize, u64, AfterExit) = (0, u32::MAX as u64, AfterExit::Joined);
        const FREED: (usize, u64, AfterExit) = (0x38, 1 << 5, AfterExit::Released);
        let itself = TID_FIELD - glibc::START;
        // The start routine's offset; the join state at birth, and when detached; the sign of a join.
        for (start, joinable, detached, (offset, joined, meaning)) in
            [(0x368, 0, itself, JOINED), (0x370, 0, itself, JOINED), (0x370, 2, 3, FREED)]
        {
            let mut memory = Words([0; glibc::WORDS]);
            assert!(ControlBlock::read(TID_FIELD, 0, &memory).is_none());
            memory.set(0x240, TID_FIELD + 0x40);
            // A priority and a policy.
            memory.set(0x368, 1 << 32 | 50);
            memory.set(start, START_ROUTINE);
            memory.set(start - 24, joinable);
            let found = ControlBlock::read(TID_FIELD, 0, &memory).unwrap();
            assert_eq!(found.start_routine, Some(START_ROUTINE));

            memory.set(start - 24, detached);
            assert!(found.exits_detached(&memory));
            memory.set(start - 24, 0);
            assert!(!found.exits_detached(&memory));
            assert_eq!(found.after_exit(101, &memory), Some(AfterExit::Kept));
            memory.set(offset, joined);
            assert_eq!(found.after_exit(101, &memory), Some(meaning));
        }
    }
}
