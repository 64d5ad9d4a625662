//! The feature `pthread-fallback`: where we would refuse the libc, its `pthread_create` starts the
//! thread on our stack.
//!
//! [`pthreads`] is that host, and [`either`] chooses between it and the usual one.

mod either;
mod pthreads;

pub(crate) use either::Either;
