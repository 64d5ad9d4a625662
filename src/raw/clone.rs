//! The system call that makes a thread, in its old form and its new one.
//!
//! The call cannot be made from Rust, since the child returns from it on another stack. So `asm/` makes
//! it, as glibc's `clone.S` does. The kernel's side is `kernel_clone` in `kernel/fork.c`.

#![allow(unsafe_code)]

use core::ffi::c_void;
use core::ops::Range;
use core::ptr::{null_mut, slice_from_raw_parts};

use linux_raw_sys::general as linux;

use super::{Clone3Flags, CloneFlags, Entry, Errno, arch, valgrind};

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
    /// Where [`CloneFlags::PIDFD`] stores the descriptor. If this is null, [`clone`] uses `parent_tid`.
    pub pidfd: *mut i32,
    /// Only for [`clone3`], as the next two are.
    pub clone3_flags: Clone3Flags,
    /// The ids that the task is to have, from its innermost pid namespace outward. Unless it is empty,
    /// it takes `CAP_CHECKPOINT_RESTORE`.
    pub set_tid: *const [u32],
    /// For [`Clone3Flags::INTO_CGROUP`]: a descriptor of the cgroup's folder.
    pub cgroup: i32,
}

impl CloneArgs {
    /// Arguments with nothing but `flags` and `stack`.
    pub const fn new(flags: CloneFlags, stack: Range<usize>) -> Self {
        Self {
            flags,
            stack,
            parent_tid: null_mut(),
            child_tid: null_mut(),
            thread_pointer: null_mut(),
            exit_signal: 0,
            pidfd: null_mut(),
            clone3_flags: Clone3Flags::empty(),
            set_tid: slice_from_raw_parts(null_mut(), 0),
            cgroup: 0,
        }
    }

    /// In `clone` a larger number would turn into flags.
    pub(super) fn has_bad_signal(&self) -> bool {
        !(0..=64).contains(&self.exit_signal)
    }

    pub(super) fn needs_clone3(&self) -> bool {
        !self.clone3_flags.is_empty() || !self.set_tid.is_empty()
    }

    fn for_kernel(&self) -> linux::clone_args {
        // valgrind takes the mapping at the first stack pointer for the thread's stack.
        let spare = if valgrind::is_running() { 16 } else { 0 };
        linux::clone_args {
            flags: u64::from(self.flags.bits()) | self.clone3_flags.bits(),
            stack: self.stack.start as u64,
            stack_size: self.stack.len().saturating_sub(spare) as u64,
            parent_tid: self.parent_tid as u64,
            child_tid: self.child_tid as u64,
            tls: self.thread_pointer as u64,
            pidfd: self.pidfd as u64,
            exit_signal: self.exit_signal as u64,
            set_tid: if self.set_tid.is_empty() { 0 } else { self.set_tid.cast::<u32>() as u64 },
            set_tid_size: self.set_tid.len() as u64,
            cgroup: self.cgroup as u64,
        }
    }
}

/// Makes a thread that runs `entry(argument)`, with one `clone` system call. Returns its tid.
/// After an error, [`CloneArgs::broken_rule`] may say why.
///
/// # Safety
///
/// - The stack is writable, large enough and the thread's alone until the thread is gone, and the
///   words that the flags name stay valid for as long. `set_tid` can be read.
/// - Unless the thread pointer is one that the libc knows, `entry` and every signal handler that
///   the inherited mask lets in keep to the rules for [bare threads](super::bare::spawn).
pub unsafe fn clone(args: &CloneArgs, entry: Entry, argument: *mut c_void) -> Result<u32, Errno> {
    let mut raw = args.for_kernel();
    // This call has the exit signal in the low byte of the flags, and no place of its own for a pidfd.
    raw.flags |= raw.exit_signal;
    if args.flags.contains(CloneFlags::PIDFD) && !args.pidfd.is_null() {
        raw.parent_tid = raw.pidfd;
    }
    if args.has_bad_signal() || args.needs_clone3() {
        return Err(Errno::INVAL);
    }
    // SAFETY: the stack and the words outlive the thread, and `entry` is fit to run on it.
    Ok(Errno::check(unsafe { arch::clone(&raw, entry, argument) })? as u32)
}

/// [`clone`] through the newer `clone3`, which old kernels and many sandboxes answer with
/// [`Errno::NOSYS`].
///
/// # Safety
///
/// As for [`clone`].
pub unsafe fn clone3(args: &CloneArgs, entry: Entry, argument: *mut c_void) -> Result<u32, Errno> {
    // SAFETY: as in `clone`.
    Ok(Errno::check(unsafe { arch::clone3(&args.for_kernel(), entry, argument) })? as u32)
}
