//! Which of the kernel's rules refused a `clone`. It has many, and one error number for most.
//!
//! They are looked at only after a refusal, so a kernel that drops one is not held to it. They are those
//! of `clone3_args_valid` and `copy_process` in `kernel/fork.c`, in the same order.

#![allow(unsafe_code)]

use core::ffi::CStr;

use linux_raw_sys::errno::{EEXIST, EINVAL, EPERM};
use linux_raw_sys::general::{__NR_getpid, __NR_readlinkat, AT_FDCWD, CLONE_NEWTIME, CSIGNAL};

use super::{Clone3Flags, CloneArgs, CloneFlags, Errno, syscall};

/// Which of the two system calls was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CloneCall {
    /// [`clone`](super::clone).
    Clone,
    /// [`clone3`](super::clone3).
    Clone3,
}

impl CloneArgs {
    /// Why `call` refused these arguments with `errno`, in words, if they break a rule that gives it.
    ///
    /// ```
    /// use rawthread::raw::{self, CloneArgs, CloneCall, CloneFlags};
    ///
    /// extern "C" fn never_runs(_: *mut core::ffi::c_void) {}
    /// let args = CloneArgs::new(CloneFlags::MINIMAL - CloneFlags::VM, 0..0);
    /// // SAFETY: no kernel makes a thread with these flags.
    /// let errno = unsafe { raw::clone(&args, never_runs, core::ptr::null_mut()) }.unwrap_err();
    /// let rule = args.broken_rule(CloneCall::Clone, errno).unwrap();
    /// assert!(rule.starts_with("CLONE_SIGHAND needs CLONE_VM"));
    /// ```
    pub fn broken_rule(&self, call: CloneCall, errno: Errno) -> Option<&'static str> {
        match errno.code() as u32 {
            EINVAL => self.invalid(call == CloneCall::Clone3),
            EPERM => self.forbidden(),
            EEXIST if !self.set_tid.is_empty() => Some("an id in set_tid is in use"),
            _ => None,
        }
    }

    fn invalid(&self, is_3: bool) -> Option<&'static str> {
        use CloneFlags as F;
        let all = |flags| self.flags.contains(flags);
        Some(match () {
            _ if self.has_bad_signal() => {
                "the exit signal must be 0 or a signal's number, up to 64"
            }
            _ if !is_3 && self.needs_clone3() => "only clone3 takes clone3_flags and set_tid",
            _ if is_3 && self.flags.bits() & CSIGNAL & !CLONE_NEWTIME != 0 => {
                "clone3 takes the exit signal in exit_signal, not among the flags"
            }
            _ if is_3 && all(F::DETACHED) => "clone3 does not take CLONE_DETACHED",
            _ if is_3 && self.flags.intersects(F::THREAD | F::PARENT) && self.exit_signal != 0 => {
                "clone3 takes no exit signal with CLONE_THREAD or CLONE_PARENT"
            }
            _ if is_3 && (self.stack.start == 0) != self.stack.is_empty() => {
                "clone3 needs both an address and a size for the stack, or neither"
            }
            _ if is_3
                && self.clone3_flags.contains(Clone3Flags::CLEAR_SIGHAND)
                && all(F::SIGHAND) =>
            {
                "CLONE_CLEAR_SIGHAND cannot go with CLONE_SIGHAND: the creator would lose its handlers"
            }
            _ if all(F::PIDFD | F::PARENT_SETTID)
                && (!is_3 || self.pidfd == self.parent_tid.cast()) =>
            {
                "CLONE_PIDFD and CLONE_PARENT_SETTID cannot store to the same word"
            }
            _ if all(F::NEWNS | F::FS) => {
                "CLONE_NEWNS cannot go with CLONE_FS: the root would lie in another namespace"
            }
            _ if all(F::NEWUSER | F::FS) => {
                "CLONE_NEWUSER cannot go with CLONE_FS: the child could change its creator's root"
            }
            _ if all(F::THREAD) && !all(F::SIGHAND) => {
                "CLONE_THREAD needs CLONE_SIGHAND: the threads of a process share its handlers"
            }
            _ if all(F::SIGHAND) && !all(F::VM) => {
                "CLONE_SIGHAND needs CLONE_VM: a handler is an address in memory"
            }
            _ if all(F::PARENT) && is_init() => {
                "the init process of a pid namespace cannot use CLONE_PARENT"
            }
            _ if all(F::THREAD | F::NEWUSER) => {
                "CLONE_THREAD cannot go with CLONE_NEWUSER: a process has one user namespace"
            }
            _ if all(F::THREAD | F::NEWPID) => {
                "CLONE_THREAD cannot go with CLONE_NEWPID: a process has one pid namespace"
            }
            _ if all(F::THREAD) && children_get_other_pids() => {
                "CLONE_THREAD cannot follow an unshare or setns of the pid namespace"
            }
            _ if all(F::PIDFD | F::DETACHED) => "CLONE_PIDFD cannot go with CLONE_DETACHED",
            _ if all(F::NEWIPC | F::SYSVSEM) => {
                "CLONE_NEWIPC cannot go with CLONE_SYSVSEM: the semaphores would be out of reach"
            }
            // Last, since a newer kernel allows it.
            _ if all(F::PIDFD | F::THREAD) => {
                "CLONE_PIDFD cannot go with CLONE_THREAD before Linux 6.9"
            }
            _ => return None,
        })
    }

    fn forbidden(&self) -> Option<&'static str> {
        use CloneFlags as F;
        let namespaces = F::NEWNS | F::NEWUTS | F::NEWIPC | F::NEWPID | F::NEWNET | F::NEWCGROUP;
        if self.flags.contains(F::NEWUSER) {
            Some("CLONE_NEWUSER is not allowed to this process")
        } else if self.flags.intersects(namespaces)
            || self.clone3_flags.contains(Clone3Flags::NEWTIME)
        {
            Some("a new namespace needs CAP_SYS_ADMIN, or CLONE_NEWUSER beside it")
        } else {
            (!self.set_tid.is_empty())
                .then_some("set_tid needs CAP_CHECKPOINT_RESTORE or CAP_SYS_ADMIN")
        }
    }
}

fn is_init() -> bool {
    // SAFETY: getpid only returns a number.
    unsafe { syscall(__NR_getpid, []) == Ok(1) }
}

fn children_get_other_pids() -> bool {
    let namespace = |link: &CStr| {
        let mut name = [0u8; 32];
        let arguments =
            [AT_FDCWD as usize, link.as_ptr() as usize, name.as_mut_ptr() as usize, name.len()];
        // SAFETY: the kernel writes no more than the length given.
        unsafe { syscall(__NR_readlinkat, arguments) }.ok().map(|_| name)
    };
    // The link leads nowhere until the new namespace has a process. Under gVisor there is no link.
    let link = c"/proc/thread-self/ns/pid_for_children";
    let mut status = [0u64; 32];
    let (flags, status) =
        (super::linux::AT_SYMLINK_NOFOLLOW as usize, status.as_mut_ptr() as usize);
    let arguments = [AT_FDCWD as usize, link.as_ptr() as usize, status, flags];
    // SAFETY: a `stat` fits in that room.
    let exists = unsafe { syscall(super::linux::__NR_newfstatat, arguments) }.is_ok();
    exists && namespace(c"/proc/thread-self/ns/pid") != namespace(link)
}
