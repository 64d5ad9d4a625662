//! Why a thread could not be made.

use std::{error, fmt, io};

use memmap2::MmapMut;

use super::memory::StackMemory;
use super::supplied::SuppliedStack;
use crate::inspect::limits::Limit;
use crate::native::Failure;
use crate::raw::{self, Errno, Step};

/// Why a thread could not be made, or its scheduling changed.
///
/// It comes inside an [`io::Error`], whose `kind` follows the kernel's error
/// but whose `raw_os_error` is `None`: the number is in [`errno`](Self::errno).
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
    stack: Option<Box<SuppliedStack>>,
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
        self.take_stack_memory()
    }

    /// Takes back the memory given to [`Builder::stack_memory`](crate::Builder::stack_memory), if it
    /// is an `M`.
    pub fn take_stack_memory<M: StackMemory>(&mut self) -> Option<M> {
        self.stack.as_mut()?.take()
    }

    /// Looks for the limit behind `failure`, and hands `stack` back with it.
    pub(super) fn new(failure: Failure, stack: Option<Box<SuppliedStack>>) -> Self {
        let (&Failure { step, errno, .. }, mut detail) = (&failure, failure.detail());
        if let (Step::CheckLibc, Some(why)) = (step, &mut detail) {
            if cfg!(not(feature = "pthread-fallback")) {
                why.push_str(
                    "; the feature pthread-fallback would have the libc start our threads",
                );
            }
            why.push_str("; bare threads (rawthread::raw) work with any libc");
        }
        Self { step, errno, detail, limit: failure.likely_limit(), stack }
    }
}

impl From<raw::Error> for SpawnError {
    fn from(error: raw::Error) -> Self {
        Self::new(error.into(), None)
    }
}

impl From<SpawnError> for io::Error {
    fn from(error: SpawnError) -> Self {
        let kind = match (error.errno(), error.step) {
            (Some(libc::ESRCH), _) => io::ErrorKind::NotFound,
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
