//! Reads a stack, and the code that it refers to.

/// The memory of the process whose thread is being unwound. Any address may be asked for.
pub trait Memory {
    /// Fills all of `buffer` from `address`, or returns `None`.
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> Option<()>;

    /// The `N` bytes at `address`.
    fn bytes<const N: usize>(&mut self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    /// The word at `address`.
    fn word(&mut self, address: u64) -> Option<u64> {
        self.bytes(address).map(u64::from_ne_bytes)
    }
}
