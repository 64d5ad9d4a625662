//! What the `rawthread` command knows this library's work by, when it traces another process.

/// These bytes follow the code that clones a thread and the code that starts one. They are never
/// executed, and a stripped program still has them.
pub const CLONE: u64 = u64::from_le_bytes(*b"rawclone");

/// They end within this many bytes of the system call, and of the call of the entry function.
pub const CLONE_REACH: usize = 24;

/// The stack that musl's `pthread_create` is asked for once, so that it fails.
pub const IMPOSSIBLE_STACK: usize = usize::MAX / 4;
