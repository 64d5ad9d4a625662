//! Threads that may borrow from their creator's stack.
//!
//! It mirrors Rust's `library/std/src/thread/scoped.rs`.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::thread::Result;
use std::time::Duration;
use std::{fmt, io};

use memmap2::MmapMut;

use super::builder::Builder;
use super::error::{SpawnError, expect_thread};
use super::handle::{Initialized, JoinHandle};
use super::make;
use super::memory::StackMemory;
use super::options::Options;
use crate::native::Failure;
use crate::process::fork;
use crate::runtime::ScopeData;
use crate::runtime::api::{Thread, blocking};

/// Runs `f`, which may spawn threads that borrow, and waits for all of them.
///
/// When this returns, their thread-locals have been destroyed too.
///
/// ```
/// let mut counts = [0; 3];
/// rawthread::scope(|scope| {
///     for (index, count) in counts.iter_mut().enumerate() {
///         scope.spawn(move || *count = index * 10);
///     }
/// });
/// assert_eq!(counts, [0, 10, 20]);
/// ```
///
/// # Panics
///
/// If `f` does, or a thread that was not joined did. In the child of a `fork` made inside the
/// scope, if any of its threads stayed behind.
#[track_caller]
pub fn scope<'env, F, T>(f: F) -> T
where
    F: for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> T,
{
    // If this fails, so does every spawn.
    let _ = fork::follow();
    let scope = Scope { data: Arc::new(ScopeData::new()), scope: PhantomData, env: PhantomData };
    let result = catch_unwind(AssertUnwindSafe(|| f(&scope)));
    let all_ended = blocking(|| scope.data.wait());
    match result {
        Err(payload) => resume_unwind(payload),
        Ok(_) if !all_ended => panic!("a scoped thread was made before this process forked"),
        Ok(_) if scope.data.any_panicked() => panic!("a scoped thread panicked"),
        Ok(result) => result,
    }
}

/// Spawns the threads of one [`scope`].
pub struct Scope<'scope, 'env: 'scope> {
    data: Arc<ScopeData>,
    // Invariant, so that neither lifetime can be shortened.
    scope: PhantomData<&'scope mut &'scope ()>,
    env: PhantomData<&'env mut &'env ()>,
}

impl<'scope> Scope<'scope, '_> {
    /// Spawns a thread that ends before the scope does.
    ///
    /// # Panics
    ///
    /// If the thread cannot be made. [`Builder::spawn_scoped`] returns the error.
    #[track_caller]
    pub fn spawn<F, T>(&'scope self, f: F) -> ScopedJoinHandle<'scope, T>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        expect_thread(Builder::new().spawn_scoped(self, f))
    }
}

impl Builder {
    /// Spawns a thread that ends before `scope` does.
    pub fn spawn_scoped<'scope, 'env, F, T>(
        self,
        scope: &'scope Scope<'scope, 'env>,
        f: F,
    ) -> io::Result<ScopedJoinHandle<'scope, T>>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        let options = self.unless_forked(&scope.data)?;
        // SAFETY: the scope waits until the thread has ended and its result is gone.
        let thread = unsafe { make::spawn(options, Some(Arc::clone(&scope.data)), f) }?;
        Ok(ScopedJoinHandle(thread, PhantomData))
    }

    /// [Creates](Self::create) a thread that ends before `scope` does.
    ///
    /// ```
    /// let mut answer = 0;
    /// rawthread::scope(|scope| {
    ///     let waiting = rawthread::Builder::new().create_scoped(scope, || answer = 42).unwrap();
    ///     assert_eq!(waiting.thread().state(), rawthread::State::Initialized);
    ///     waiting.start();
    /// });
    /// assert_eq!(answer, 42);
    /// ```
    pub fn create_scoped<'scope, 'env, F, T>(
        self,
        scope: &'scope Scope<'scope, 'env>,
        f: F,
    ) -> io::Result<ScopedInitialized<'scope, T>>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        let options = self.unless_forked(&scope.data)?;
        // SAFETY: the scope waits until the thread has ended, and its closure and result are gone.
        let waiting = unsafe { make::create(options, Some(Arc::clone(&scope.data)), f) }?;
        Ok(ScopedInitialized(waiting, PhantomData))
    }

    fn unless_forked(self, scope: &ScopeData) -> io::Result<Options> {
        if scope.was_forked() {
            let failure = Failure::bad_option("scope", "it began before this process forked");
            return Err(SpawnError::new(failure, self.0.supplied_stack).into());
        }
        Ok(self.0)
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}

/// A scoped thread that waits at the gate. Each method is that of [`Initialized`].
///
/// Dropped unstarted, it is stillborn. If it is leaked, the scope waits for ever.
#[must_use = "a thread that is dropped unstarted never runs"]
pub struct ScopedInitialized<'scope, T>(Initialized<T>, PhantomData<&'scope ()>);

impl<'scope, T> ScopedInitialized<'scope, T> {
    /// See [`Initialized::thread`].
    pub fn thread(&self) -> &Thread {
        self.0.thread()
    }

    /// See [`Initialized::start`].
    pub fn start(self) -> ScopedJoinHandle<'scope, T> {
        ScopedJoinHandle(self.0.start(), PhantomData)
    }
}

impl<T> fmt::Debug for ScopedInitialized<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ScopedInitialized").field(self.thread()).finish()
    }
}

/// The right to join a scoped thread. Each method is that of [`JoinHandle`].
pub struct ScopedJoinHandle<'scope, T>(JoinHandle<T>, PhantomData<&'scope ()>);

impl<T> ScopedJoinHandle<'_, T> {
    /// See [`JoinHandle::thread`].
    pub fn thread(&self) -> &Thread {
        self.0.thread()
    }

    /// See [`JoinHandle::is_finished`].
    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }

    /// See [`JoinHandle::join`].
    pub fn join(self) -> Result<T> {
        self.0.join()
    }

    /// See [`JoinHandle::join_timeout`].
    pub fn join_timeout(self, timeout: Duration) -> std::result::Result<Result<T>, Self> {
        self.0.join_timeout(timeout).map_err(|handle| Self(handle, PhantomData))
    }

    /// See [`JoinHandle::try_join`].
    pub fn try_join(self) -> std::result::Result<Result<T>, Self> {
        self.join_timeout(Duration::ZERO)
    }

    /// See [`JoinHandle::join_reaped`].
    pub fn join_reaped(self) -> Result<T> {
        self.0.join_reaped()
    }

    /// See [`JoinHandle::join_with_stack`].
    pub fn join_with_stack(self) -> (Result<T>, Option<MmapMut>) {
        self.0.join_with_stack()
    }

    /// See [`JoinHandle::join_with_stack_memory`].
    pub fn join_with_stack_memory<M: StackMemory>(self) -> (Result<T>, Option<M>) {
        self.0.join_with_stack_memory()
    }
}

impl<T> fmt::Debug for ScopedJoinHandle<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ScopedJoinHandle").field(self.thread()).finish()
    }
}
