//! Why a thread could not be made.

use std::{error, fmt, io};

use memmap2::MmapMut;

use super::limits::{self, Limit};
use super::slot::SuppliedStack;
use crate::glibc::Refusal;
use crate::raw::{self, Errno, StackSizes, Step, page_size};

/// Why a thread could not be made. It comes inside an [`io::Error`], whose `kind` follows the
/// kernel's error but whose `raw_os_error` is `None`: the number is in [`errno`](Self::errno).
///
/// ```
/// use rawthread::{Builder, SpawnError, Step};
///
/// let error = Builder::new().stack_size(usize::MAX).spawn(|| ()).unwrap_err();
/// let cause = error.downcast::<SpawnError>().unwrap();
/// assert_eq!(cause.step(), Step::CheckOptions);
/// assert!(cause.to_string().contains("stack_size"));
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub struct SpawnError {
    step: Step,
    errno: Option<Errno>,
    detail: Option<String>,
    limit: Option<Limit>,
    stack: Option<MmapMut>,
}

impl SpawnError {
    /// The step that failed.
    pub fn step(&self) -> Step {
        self.step
    }

    /// The kernel's error number, if the kernel is what refused.
    pub fn errno(&self) -> Option<i32> {
        self.errno.map(Errno::code)
    }

    /// The limit that was hit. The kernel does not say, so this is one that can cause this error and
    /// had no room just afterwards. `None` if there was none, as when a sandbox refused.
    pub fn limit(&self) -> Option<&Limit> {
        self.limit.as_ref()
    }

    /// Takes back the memory given to [`Builder::stack`](crate::Builder::stack).
    pub fn take_stack(&mut self) -> Option<MmapMut> {
        self.stack.take()
    }

    fn new(step: Step) -> Self {
        Self { step, errno: None, detail: None, limit: None, stack: None }
    }

    pub(super) fn bad_option(option: &str, why: impl fmt::Display) -> Self {
        Self::new(Step::CheckOptions).because(format!("{option}: {why}"))
    }

    /// From a step that needed room for a stack of `sizes`.
    pub(super) fn mapping(error: raw::Error, sizes: StackSizes) -> Self {
        let bytes = sizes.lay_out(page_size()).map_or(0, |layout| layout.whole().len());
        Self::from_kernel(error, bytes).because(format!("for {bytes} bytes of stack and zones"))
    }

    fn from_kernel(error: raw::Error, bytes: usize) -> Self {
        Self {
            errno: Some(error.errno),
            limit: limits::likely(error, bytes as u64),
            ..Self::new(error.step)
        }
    }

    pub(super) fn because(self, detail: String) -> Self {
        Self { detail: Some(detail), ..self }
    }

    pub(super) fn returning(self, stack: Option<SuppliedStack>) -> Self {
        Self { stack: stack.and_then(SuppliedStack::into_memory), ..self }
    }
}

impl From<raw::Error> for SpawnError {
    fn from(error: raw::Error) -> Self {
        // A batch of control blocks, as a rule.
        Self::from_kernel(error, 1 << 20)
    }
}

impl From<Refusal> for SpawnError {
    fn from(Refusal(why): Refusal) -> Self {
        Self::new(Step::CheckLibc)
            .because(format!("{why}; bare threads (rawthread::raw) work with any libc"))
    }
}

impl From<SpawnError> for io::Error {
    fn from(error: SpawnError) -> Self {
        let kind = match (error.errno(), error.step) {
            (Some(code), _) => Self::from_raw_os_error(code).kind(),
            (None, Step::CheckLibc) => io::ErrorKind::Unsupported,
            (None, _) => io::ErrorKind::InvalidInput,
        };
        Self::new(kind, error)
    }
}

impl fmt::Display for SpawnError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} failed", self.step)?;
        if let Some(code) = self.errno() {
            write!(f, ": {}", io::Error::from_raw_os_error(code))?;
        }
        if let Some(detail) = &self.detail {
            write!(f, ": {detail}")?;
        }
        self.limit.iter().try_for_each(|limit| write!(f, "; likely limit: {limit}"))
    }
}

impl error::Error for SpawnError {}

#[track_caller]
pub(super) fn expect_thread<T>(spawned: io::Result<T>) -> T {
    match spawned {
        Ok(handle) => handle,
        Err(error) => panic!("failed to spawn thread: {error}"),
    }
}
