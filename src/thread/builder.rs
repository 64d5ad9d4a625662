//! The options of a thread, and the ways to make one.

#![allow(unsafe_code)]

use std::io;

use memmap2::MmapMut;

use super::error::expect_thread;
use super::handle::{Initialized, JoinHandle};
use super::make;
use super::memory::StackMemory;
use super::options::Options;
use super::supplied::SuppliedStack;
use crate::native::{CpuSet, Policy};
use crate::raw::Guard;

/// Spawns a thread with the default options.
///
/// # Panics
///
/// If the thread cannot be made. [`Builder::spawn`] returns the error.
#[track_caller]
pub fn spawn<F, T>(f: F) -> JoinHandle<T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    expect_thread(Builder::new().spawn(f))
}

/// Sets a thread's options, and makes it.
///
/// Every option is in force before the closure's first instruction. If one is wrong or cannot be
/// applied, the closure is dropped without running, and the [`io::Error`] holds a
/// [`SpawnError`](crate::SpawnError) that names it.
///
/// ```
/// let worker = rawthread::Builder::new().name("worker".to_owned()).stack_size(256 << 10).nice(19);
/// let waiting = worker.create(|| 6 * 7)?;
/// assert_eq!(waiting.thread().state(), rawthread::State::Initialized);
/// assert_eq!(waiting.start().join().unwrap(), 42);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug, Default)]
#[must_use = "a builder makes no thread until `spawn` or `create`"]
pub struct Builder(pub(super) Options);

impl Builder {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names the thread. The name may be of any length, but may not contain NUL.
    pub fn name(mut self, name: String) -> Self {
        self.0.traits.name = Some(name);
        self
    }

    /// Sets the stack that the closure can use, at least 16 KiB. Zones, thread-locals and the signal
    /// stack come on top. The default is `RUST_MIN_STACK` (`65536`, `64k`, `8 MiB`), or else 2 MiB.
    pub fn stack_size(mut self, size: usize) -> Self {
        self.0.stack_size = Some(size);
        self
    }

    /// Sets the zone in which an [overflow](crate::overflow) can be survived: 128 KiB by default.
    /// It must hold all that runs between two polls, and the unwinding. With 0, overflows are fatal.
    pub fn yellow_zone(mut self, bytes: usize) -> Self {
        self.0.yellow_zone = Some(bytes);
        self
    }

    /// Sets the zone that ends the process: 64 KiB by default, and at least a page. It must be
    /// larger than any frame of C code that was built without stack probes.
    pub fn red_zone(mut self, bytes: usize) -> Self {
        self.0.red_zone = Some(bytes);
        self
    }

    /// Chooses how the zones are made. [`Thread::stack_layout`](crate::Thread::stack_layout) says
    /// which way was used.
    pub fn guard(mut self, guard: Guard) -> Self {
        self.0.guard = guard;
        self
    }

    /// Touches every page of the stack ahead, so that the closure takes no page fault on it.
    pub fn prefault_stack(mut self, prefault: bool) -> Self {
        self.0.prefault_stack = prefault;
        self
    }

    /// Prefaults the stack and locks it in memory, within `RLIMIT_MEMLOCK`.
    pub fn lock_stack(mut self, lock: bool) -> Self {
        self.0.lock_stack = lock;
        self
    }

    /// Runs the thread on `memory`: huge pages, say, or a file. What it holds is lost.
    ///
    /// The zones are made from its low end by `mprotect`, each in whole pages, huge ones if that is
    /// what it has. The rest is the stack, and must hold [`stack_size`](Self::stack_size) if that is
    /// set. If it is private memory of ordinary pages and has room to spare, the thread-locals go at its
    /// top, as a pthread's do. [`JoinHandle::join_with_stack`] gives the memory back, as does
    /// [`SpawnError::take_stack`](crate::SpawnError::take_stack) if no thread is made; otherwise it
    /// is unmapped after the thread has ended: by its join or, if it is detached, by the next spawn or exit.
    ///
    /// Whoever maps a file promises that no other process changes it. A `fork` on a shared mapping
    /// would do so, and [`std::process::Command`] may fork: for such a thread, use `map_copy`.
    pub fn stack(self, memory: MmapMut) -> Self {
        self.stack_memory(memory)
    }

    /// Like [`stack`](Self::stack), for any [`StackMemory`]. [`JoinHandle::join_with_stack_memory`]
    /// and [`SpawnError::take_stack_memory`](crate::SpawnError::take_stack_memory) give it back.
    ///
    /// ```
    /// let worker = rawthread::Builder::new().stack_memory(vec![0u8; 1 << 20]).spawn(|| 6 * 7)?;
    /// assert_eq!(worker.join().unwrap(), 42);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn stack_memory(mut self, memory: impl StackMemory) -> Self {
        self.0.supplied_stack = Some(SuppliedStack::new(memory));
        self
    }

    /// Lets the thread run on these CPUs only. Each must exist and be open to the process; numbers
    /// go up to 8191. By default it has its creator's set.
    pub fn affinity(mut self, cpus: impl IntoIterator<Item = usize>) -> Self {
        self.0.schedule.affinity = Some(CpuSet::of(cpus));
        self
    }

    /// Sets the nice value, from -20 (most CPU) to 19 (least). By default it has its creator's.
    pub fn nice(mut self, nice: i32) -> Self {
        self.0.schedule.nice = Some(nice);
        self
    }

    /// Sets the scheduling policy and priority. By default it has its creator's.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.0.schedule.policy = Some(policy);
        self
    }

    /// Starts the thread with these signals (1 to 64) blocked, in place of its creator's mask.
    ///
    /// glibc's own 32 and 33 stay open. With `SIGSEGV` blocked, an overflow kills the process.
    pub fn signal_mask(mut self, blocked: impl IntoIterator<Item = i32>) -> Self {
        self.0.set_signal_mask(blocked);
        self
    }

    /// Starts the thread with the default rounding mode and no flush-to-zero, in place of its
    /// creator's floating-point state.
    pub fn reset_float_state(mut self, reset: bool) -> Self {
        self.0.traits.reset_float_state = reset;
        self
    }

    /// Gives the thread its own working directory, root and umask, as copies of its creator's: it is
    /// cloned without `CLONE_FS`. The threads that it makes share them with it.
    ///
    /// ```
    /// let before = std::env::current_dir()?;
    /// let builder = rawthread::Builder::new().own_working_directory(true);
    /// builder.spawn(|| std::env::set_current_dir("/proc"))?.join().unwrap()?;
    /// assert_eq!(std::env::current_dir()?, before);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn own_working_directory(mut self, own: bool) -> Self {
        self.0.own_working_directory = own;
        self
    }

    /// Gives the thread its own table of file descriptors, as a copy of its creator's: it is cloned
    /// without `CLONE_FILES`. The threads that it makes share the table with it.
    ///
    /// Each copy keeps its file open, so a pipe's reader sees no end until the thread has closed its
    /// copy or is gone, which is certain after [`join_reaped`](JoinHandle::join_reaped).
    ///
    /// ```
    /// // SAFETY: the thread uses no descriptor, and closes only its own copy of standard output.
    /// unsafe {
    ///     let builder = rawthread::Builder::new().own_descriptor_table(true);
    ///     assert_eq!(builder.spawn(|| libc::close(1))?.join().unwrap(), 0);
    ///     assert_ne!(libc::fcntl(1, libc::F_GETFD), -1);
    /// }
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Safety
    ///
    /// Rust takes a descriptor to mean one file in the whole process, and [I/O
    /// safety](std::io#io-safety) rests on that. So a descriptor that is opened in one table after the
    /// `clone` must never be used or closed in the other.
    ///
    /// That goes for all that threads share: the closure's result, channels, statics, the state of
    /// libraries, [hooks](crate::add_hooks), signal handlers, and the [`StackMemory`] of a detached
    /// thread, which any thread may come to drop.
    pub unsafe fn own_descriptor_table(mut self, own: bool) -> Self {
        self.0.own_descriptor_table = own;
        self
    }

    /// Makes it a daemon: [`wait_for_non_daemons`](crate::wait_for_non_daemons) leaves it out.
    pub fn daemon(mut self, daemon: bool) -> Self {
        self.0.traits.daemon = daemon;
        self
    }

    /// Whether [`stop_the_world`](crate::stop_the_world) stops the thread and waits for it. It does
    /// by default. Say false for one that never polls and keeps away from what a stop protects.
    pub fn safepoints(mut self, takes_part: bool) -> Self {
        self.0.traits.ignores_world = !takes_part;
        self
    }

    /// Makes a thread that runs `f`, with one `clone`.
    pub fn spawn<F, T>(self, f: F) -> io::Result<JoinHandle<T>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        // SAFETY: nothing is borrowed.
        unsafe { make::spawn(self.0, None, f) }
    }

    /// Like [`spawn`](Self::spawn), for a closure that borrows.
    ///
    /// # Safety
    ///
    /// What `f` and its result borrow must outlive the thread, as it does if the thread is joined
    /// first.
    pub unsafe fn spawn_unchecked<F, T>(self, f: F) -> io::Result<JoinHandle<T>>
    where
        F: FnOnce() -> T + Send,
        T: Send,
    {
        // SAFETY: the caller keeps what is borrowed alive for that long.
        unsafe { make::spawn(self.0, None, f) }
    }

    /// Makes a thread, and returns when it is set up and waits to be [started](Initialized::start).
    pub fn create<F, T>(self, f: F) -> io::Result<Initialized<T>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        // SAFETY: nothing is borrowed.
        unsafe { make::create(self.0, None, f) }
    }
}
