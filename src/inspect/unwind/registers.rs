//! The few registers that unwinding follows from frame to frame.

/// The registers that say where a frame is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    /// An address inside the current instruction.
    pub instruction: u64,
    /// `rsp` or `sp`.
    pub stack_pointer: u64,
    /// `rbp` or `x29`.
    pub frame_pointer: u64,
    /// On aarch64, where a function that calls no other keeps its return address.
    pub link: Option<u64>,
}

impl Registers {
    /// The frame that a call returns to, if `return_address` can be one.
    pub(super) fn at_return(
        return_address: u64,
        stack_pointer: u64,
        frame_pointer: u64,
    ) -> Option<Self> {
        let instruction = code_address(return_address)? - 1;
        Some(Self { instruction, stack_pointer, frame_pointer, link: None })
    }
}

/// `word` without the signature that aarch64 may give a return address, if code can lie there.
fn code_address(word: u64) -> Option<u64> {
    const ADDRESS_BITS: u64 = u64::MAX >> 16;
    const LOWEST: u64 = 4096;
    let address = if cfg!(target_arch = "aarch64") { word & ADDRESS_BITS } else { word };
    (LOWEST..=ADDRESS_BITS).contains(&address).then_some(address)
}
