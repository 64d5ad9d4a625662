//! What failed, and at which step.

use core::fmt;

use linux_raw_sys::errno;

/// An error number from the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Errno(u16);

impl Errno {
    /// `EAGAIN`: from `clone`, a limit on threads was reached.
    pub const AGAIN: Self = Self::from_code(errno::EAGAIN as i32);
    /// `EINVAL`.
    pub const INVAL: Self = Self::from_code(errno::EINVAL as i32);
    /// `ENOMEM`: out of memory, address space or mappings.
    pub const NOMEM: Self = Self::from_code(errno::ENOMEM as i32);
    /// `ENOSYS`: the kernel, or a sandbox, does not offer the call.
    pub const NOSYS: Self = Self::from_code(errno::ENOSYS as i32);

    /// The number, as in `errno`.
    pub const fn code(self) -> i32 {
        self.0 as i32
    }

    pub(crate) const fn from_code(code: i32) -> Self {
        Self(code as u16)
    }

    /// The kernel returns errors as the last 4095 values of the register.
    pub(super) fn check(answer: isize) -> Result<usize, Self> {
        match answer {
            -4095..0 => Err(Self::from_code(-answer as i32)),
            _ => Ok(answer as usize),
        }
    }
}

impl fmt::Display for Errno {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "os error {}", self.0)
    }
}

impl core::error::Error for Errno {}

/// A step in making a thread that can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Step {
    /// Checking the name, the sizes and the other options.
    CheckOptions,
    /// Checking that the libc is one whose threads we know how to build.
    CheckLibc,
    /// Installing the fault handler, or finding an attached thread's stack.
    WatchStack,
    /// `mmap` for the stack.
    MapStack,
    /// `mprotect` or `madvise` for the zones.
    GuardStack,
    /// `mlock` for a locked stack.
    LockStack,
    /// Allocating the thread's descriptor and thread-local storage.
    BuildControlBlock,
    /// The `clone` system call.
    Clone,
    /// `sched_setaffinity` on the waiting thread.
    SetAffinity,
    /// `sched_setscheduler` on the waiting thread.
    SetPolicy,
    /// `setpriority` on the waiting thread.
    SetNice,
}

impl Step {
    /// The name that messages, the docs and the command line use.
    pub const fn name(self) -> &'static str {
        match self {
            Self::CheckOptions => "check options",
            Self::CheckLibc => "check libc",
            Self::WatchStack => "watch stack",
            Self::MapStack => "map stack",
            Self::GuardStack => "guard stack",
            Self::LockStack => "lock stack",
            Self::BuildControlBlock => "build control block",
            Self::Clone => "clone",
            Self::SetAffinity => "set affinity",
            Self::SetPolicy => "set policy",
            Self::SetNice => "set nice",
        }
    }

    pub(crate) const fn failed(self, errno: Errno) -> Error {
        Error { step: self, errno, rule: None }
    }

    /// For a request that we refuse before the kernel sees it.
    pub(crate) const fn breaks(self, rule: &'static str) -> Error {
        Error { step: self, errno: Errno::INVAL, rule: Some(rule) }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Why a stack or a bare thread could not be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Error {
    /// The step that failed.
    pub step: Step,
    /// The kernel's reason, or `EINVAL` for a request that cannot be met.
    pub errno: Errno,
    /// What is wrong with such a request, in words.
    pub rule: Option<&'static str>,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} failed: {}", self.step, self.errno)?;
        self.rule.map_or(Ok(()), |rule| write!(f, ": {rule}"))
    }
}

impl core::error::Error for Error {}
