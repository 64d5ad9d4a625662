//! What failed, and at which step.

use core::{fmt, ptr};

use linux_raw_sys::errno;

use super::rule::{Rule, TEXTS};

/// An error number from the kernel, and the [rule](Self::rule) that was broken, if we know it.
///
/// Only the number counts in comparisons and patterns.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Errno {
    code: u16,
    /// Always refers to a 0; which of [`MARKS`] it is tells the rule. A constant such as `INVAL` works
    /// as a pattern only if equality is derived, and that sees the 0 and not its address.
    mark: &'static u8,
}

static MARKS: [u8; TEXTS.len()] = [0; TEXTS.len()];
static NO_MARK: u8 = 0;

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
        self.code as i32
    }

    /// The flag or rule at fault, in words. `Display` shows it too.
    ///
    /// ```
    /// use rawthread::raw::{self, CloneArgs, CloneFlags, Errno};
    ///
    /// extern "C" fn never_runs(_: *mut core::ffi::c_void) {}
    /// let args = CloneArgs::new(CloneFlags::MINIMAL - CloneFlags::VM, 0..0);
    /// // SAFETY: no kernel makes a thread with these flags.
    /// let errno = unsafe { raw::clone(&args, never_runs, core::ptr::null_mut()) }.unwrap_err();
    /// assert_eq!(errno, Errno::INVAL);
    /// assert!(errno.rule().unwrap().starts_with("CLONE_SIGHAND needs CLONE_VM"));
    /// ```
    pub fn rule(self) -> Option<&'static str> {
        MARKS.iter().position(|mark| ptr::eq(mark, self.mark)).map(|index| TEXTS[index])
    }

    pub(crate) fn because(self, rule: Rule) -> Self {
        Self { mark: &MARKS[rule as usize], ..self }
    }

    pub(crate) const fn from_code(code: i32) -> Self {
        // Not a literal, which the compiler would be free to find among the marks.
        Self { code: code as u16, mark: &NO_MARK }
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
        write!(f, "os error {}", self.code)?;
        self.rule().map_or(Ok(()), |rule| write!(f, ": {rule}"))
    }
}

impl fmt::Debug for Errno {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut tuple = f.debug_tuple("Errno");
        tuple.field(&self.code);
        if let Some(rule) = self.rule() {
            tuple.field(&rule);
        }
        tuple.finish()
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
        Error { step: self, errno }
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
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} failed: {}", self.step, self.errno)
    }
}

impl core::error::Error for Error {}
