//! Reads memory that may hold anything, within bounds.

use crate::event::Memory;

/// No address is this large, and no number that is read here. So sums of them cannot overflow.
pub const TOO_LARGE: u64 = 1 << 56;

/// How many of a thread's innermost Java or Python frames are read.
pub const MOST_FRAMES: usize = 128;

/// The `size` bytes at `address`, without a sign.
pub fn number(memory: &impl Memory, address: u64, size: u64) -> Option<u64> {
    let mut bytes = [0; 8];
    let wanted = bytes.get_mut(..size as usize)?;
    let is_whole = memory.read(address, wanted) == wanted.len();
    Some(u64::from_le_bytes(bytes)).filter(|&number| is_whole && number < TOO_LARGE)
}

pub fn pointer(memory: &impl Memory, address: u64) -> Option<u64> {
    number(memory, address, 8)
}

/// The caller bounds `length`.
pub fn bytes(memory: &impl Memory, address: u64, length: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; length as usize];
    (memory.read(address, &mut bytes) == bytes.len()).then_some(bytes)
}
