//! A task made by `clone` with any flags, which the library's own threads would not allow.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ops::Range;
use std::thread::sleep;
use std::time::Duration;
use std::{error, fmt, fs};

use anyhow::Result;
use linux_raw_sys::general::__NR_tkill;
use nix::errno::Errno;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use rawthread::raw::{self, CloneArgs, CloneCall, CloneFlags, Guard, Stack, StackSizes};

/// The kernel's answer to a clone, and the rule that was broken.
#[derive(Debug)]
pub struct Refused(raw::Errno, Option<&'static str>);

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the kernel refuses the clone with {:?}", Errno::from_raw(self.0.code()))?;
        self.1.map_or(Ok(()), |rule| write!(f, ": {rule}"))
    }
}

impl error::Error for Refused {}

/// Runs `body` in a task made with `flags`, and waits until the task is gone.
///
/// # Safety
///
/// As for [`beside`].
pub unsafe fn run(flags: CloneFlags, body: impl FnMut()) -> Result<()> {
    // SAFETY: `beside` asks of `flags` and `body` what this function does.
    unsafe { beside(|stack| CloneArgs::new(flags, stack), body, |_| {}) }
}

/// Runs `body` in a task made with the `arguments` for a stack, while the caller runs `meanwhile`
/// with its tid. Then waits until the task is gone.
///
/// # Safety
///
/// The task shares the caller's thread pointer, so `body` keeps to the rules for bare threads,
/// unless the damage is the point. `meanwhile` does not panic.
pub unsafe fn beside<Body: FnMut(), T>(
    arguments: impl FnOnce(Range<usize>) -> CloneArgs,
    mut body: Body,
    meanwhile: impl FnOnce(u32) -> T,
) -> Result<T> {
    unsafe extern "C" fn entry<Body: FnMut()>(body: *mut c_void) {
        // SAFETY: `beside` lends the closure until the task is gone.
        unsafe { (*body.cast::<Body>())() }
    }
    let stack = Stack::map(StackSizes::new(256 << 10), Guard::Mprotect)?;
    let arguments = arguments(stack.layout().usable());
    // SAFETY: the stack and the closure outlive the task, and the caller vouches for the body.
    let tid = unsafe { raw::clone(&arguments, entry::<Body>, (&raw mut body).cast()) }
        .map_err(|errno| Refused(errno, arguments.broken_rule(CloneCall::Clone, errno)))?;
    let result = meanwhile(tid);
    if arguments.flags.contains(CloneFlags::THREAD) {
        until(|| is_gone(tid));
    } else if arguments.flags.contains(CloneFlags::PARENT) {
        // It is our sibling, and not ours to reap.
        until(|| {
            fs::read_to_string(format!("/proc/{tid}/stat")).map_or(true, |it| it.contains(") Z "))
        });
    } else {
        waitpid(Pid::from_raw(tid as i32), Some(WaitPidFlag::__WALL))?;
    }
    Ok(result)
}

/// Asks the kernel, since a tid word is one of the things that may be missing.
pub fn is_gone(tid: u32) -> bool {
    // SAFETY: signal 0 only asks. This call leaves `errno`, which the task shares, alone.
    unsafe { raw::syscall(__NR_tkill, [tid as usize, 0]) }.is_err()
}

/// Waits for `condition`. The trial's time limit covers it.
pub fn until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        sleep(Duration::from_micros(200));
    }
}
