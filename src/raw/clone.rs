//! The system call that makes a thread.

use core::ffi::c_void;
use core::ops::Range;
use core::ptr::null_mut;

use linux_raw_sys::general as linux;

use super::refusal::{Call, explain};
use super::rule::Rule;
use super::{Entry, Errno, arch, valgrind};

bitflags::bitflags! {
    /// What a new task shares with its creator, and what the kernel does for it.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct CloneFlags: u32 {
        /// Share the address space.
        const VM = linux::CLONE_VM;
        /// Share the working directory, the root and the umask.
        const FS = linux::CLONE_FS;
        /// Share the table of file descriptors.
        const FILES = linux::CLONE_FILES;
        /// Share signal handlers. Needs `VM`.
        const SIGHAND = linux::CLONE_SIGHAND;
        /// Join the creator's thread group: one pid, one exit. Needs `SIGHAND`.
        const THREAD = linux::CLONE_THREAD;
        /// Share System V semaphore undo records. Without it, the thread's `SEM_UNDO` operations
        /// are undone when it exits, while the process still relies on them.
        const SYSVSEM = linux::CLONE_SYSVSEM;
        /// Give the thread its own thread pointer. Without it, `errno`, malloc's cache and every
        /// other thread-local are its creator's.
        const SETTLS = linux::CLONE_SETTLS;
        /// Store the new tid before either thread goes on. Without it, the child may run before
        /// anyone has written its tid down.
        const PARENT_SETTID = linux::CLONE_PARENT_SETTID;
        /// Clear a word and wake its futex when the thread is gone. Without it, nothing says when
        /// the stack may be reused, unless the thread asks with `set_tid_address`.
        const CHILD_CLEARTID = linux::CLONE_CHILD_CLEARTID;
    }
}

impl CloneFlags {
    /// The five flags that make a thread.
    pub const MINIMAL: Self =
        Self::VM.union(Self::FS).union(Self::FILES).union(Self::SIGHAND).union(Self::THREAD);

    /// Those and the four that make it a usable one: what `pthread_create` passes.
    pub const USABLE: Self = Self::MINIMAL
        .union(Self::SYSVSEM)
        .union(Self::SETTLS)
        .union(Self::PARENT_SETTID)
        .union(Self::CHILD_CLEARTID);
}

/// The arguments of [`clone`] and [`clone3`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CloneArgs {
    /// The flags.
    pub flags: CloneFlags,
    /// The stack's addresses. The thread starts at the end.
    pub stack: Range<usize>,
    /// Where [`CloneFlags::PARENT_SETTID`] stores the tid.
    pub parent_tid: *mut u32,
    /// The word that [`CloneFlags::CHILD_CLEARTID`] clears.
    pub child_tid: *mut u32,
    /// The thread pointer that [`CloneFlags::SETTLS`] sets: the `fs` base, or `tpidr_el0`.
    pub thread_pointer: *mut c_void,
    /// The signal that the parent gets when the task ends, or 0. Only a process has one, and with
    /// `SIGCHLD` a plain `waitpid` sees it.
    ///
    /// ```
    /// use rawthread::raw::{self, CloneArgs, CloneFlags, Guard, Stack, StackSizes};
    ///
    /// extern "C" fn child(_: *mut core::ffi::c_void) {}
    /// let stack = Stack::map(StackSizes::new(64 << 10), Guard::Mprotect)?;
    /// let mut args = CloneArgs::new(CloneFlags::empty(), stack.layout().usable());
    /// args.exit_signal = 17; // SIGCHLD
    /// // SAFETY: the child has a copy of all memory, and does nothing.
    /// let pid = unsafe { raw::clone(&args, child, core::ptr::null_mut()) }?;
    /// # #[cfg(feature = "std")]
    /// assert_eq!(unsafe { libc::waitpid(pid as i32, &mut 0, 0) }, pid as i32);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub exit_signal: i32,
}

impl CloneArgs {
    /// Arguments whose three pointers are null, with no exit signal.
    pub const fn new(flags: CloneFlags, stack: Range<usize>) -> Self {
        Self {
            flags,
            stack,
            parent_tid: null_mut(),
            child_tid: null_mut(),
            thread_pointer: null_mut(),
            exit_signal: 0,
        }
    }

    fn for_kernel(&self) -> Result<linux::clone_args, Errno> {
        // In `clone` a larger number would turn into flags.
        if !(0..=64).contains(&self.exit_signal) {
            return Err(Errno::INVAL.because(Rule::NotASignal));
        }
        // valgrind takes the mapping at the first stack pointer for the thread's stack.
        let spare = if valgrind::is_running() { 16 } else { 0 };
        Ok(linux::clone_args {
            flags: self.flags.bits().into(),
            stack: self.stack.start as u64,
            stack_size: self.stack.len().saturating_sub(spare) as u64,
            parent_tid: self.parent_tid as u64,
            child_tid: self.child_tid as u64,
            tls: self.thread_pointer as u64,
            pidfd: 0,
            exit_signal: self.exit_signal as u64,
            set_tid: 0,
            set_tid_size: 0,
            cgroup: 0,
        })
    }
}

/// Makes a thread that runs `entry(argument)`, with one `clone` system call. Returns its tid.
/// An error names the [rule](Errno::rule) that the arguments break.
///
/// # Safety
///
/// - The stack is writable, large enough and the thread's alone until the thread is gone, and the
///   words that the flags name stay valid for as long.
/// - Unless the thread pointer is one that the libc knows, `entry` and every signal handler that
///   the inherited mask lets in keep to the rules for [bare threads](super::bare::spawn).
pub unsafe fn clone(args: &CloneArgs, entry: Entry, argument: *mut c_void) -> Result<u32, Errno> {
    let mut args = args.for_kernel()?;
    // This call has the exit signal in the low byte of the flags.
    args.flags |= args.exit_signal;
    // SAFETY: the stack and the words outlive the thread, and `entry` is fit to run on it.
    let tid = Errno::check(unsafe { arch::clone(&args, entry, argument) });
    tid.map(|tid| tid as u32).map_err(|errno| explain(errno, Call::Clone, &args))
}

/// [`clone`] through the newer `clone3`, which old kernels and many sandboxes answer with
/// [`Errno::NOSYS`].
///
/// # Safety
///
/// As for [`clone`].
pub unsafe fn clone3(args: &CloneArgs, entry: Entry, argument: *mut c_void) -> Result<u32, Errno> {
    let args = args.for_kernel()?;
    // SAFETY: as in `clone`.
    let tid = Errno::check(unsafe { arch::clone3(&args, entry, argument) });
    tid.map(|tid| tid as u32).map_err(|errno| explain(errno, Call::Clone3, &args))
}
