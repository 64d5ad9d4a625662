//! A new thread's registers and memory, read before it has run.

use crate::event::{FirstInstruction, Libc, Memory};
use crate::target::Tracee;

/// `None` if the thread has been killed.
pub(super) fn read(
    thread: &Tracee,
    libc: Option<Libc>,
    creator_thread_pointer: u64,
    tid_word: Option<u64>,
) -> Option<FirstInstruction> {
    let registers = thread.registers()?;
    let pointer = registers.thread_pointer;
    // The words at the thread pointer that the compiler and the loader agree on.
    let header = |pointer| thread.words::<6>(pointer).filter(|_| cfg!(target_arch = "x86_64"));
    let headers = header(pointer).zip(header(creator_thread_pointer));
    Some(FirstInstruction {
        stack_pointer: registers.stack_pointer,
        thread_pointer: pointer,
        creator_thread_pointer,
        tid_word: tid_word.and_then(|word| thread.bytes(word)).map(u32::from_ne_bytes),
        points_at_itself: headers.is_some_and(|([itself, ..], _)| itself == pointer),
        has_creators_canary: headers.is_some_and(|([.., own], [.., other])| own == other),
        tls_blocks: libc.and_then(|libc| tls_blocks(libc, pointer, thread)).unwrap_or_default(),
    })
}

/// Reads the dynamic thread vector. glibc's entries are two words each: at -1 is its length, at 0 a
/// generation count, and from 1 a block's address, if the block is allocated. musl's are one word,
/// with the length at 0.
pub(super) fn tls_blocks(libc: Libc, pointer: u64, memory: &impl Memory) -> Option<Vec<u64>> {
    const UNALLOCATED: u64 = u64::MAX;
    const LONGEST: u64 = 1024;
    let (from_pointer, entry, length_before) = match (libc, cfg!(target_arch = "x86_64")) {
        (Libc::Musl, true) => (8, 8, 0),
        (Libc::Musl, false) => (-8, 8, 0),
        (_, true) => (8, 16, 16),
        (_, false) => (0, 16, 16),
    };
    let vector = memory.word(pointer.wrapping_add_signed(from_pointer))?;
    let length = memory.word(vector.checked_sub(length_before)?).filter(|&it| it <= LONGEST)?;
    let mut words = vec![[0; 8]; (length * entry / 8) as usize];
    memory.read(vector + entry, words.as_flattened_mut());
    let blocks = words.into_iter().step_by(entry as usize / 8).map(u64::from_ne_bytes);
    Some(blocks.filter(|&block| block != 0 && block != UNALLOCATED).collect())
}
