//! Asking how threads will be made, before making one.

use super::error::SpawnError;
use crate::host::{Host, Libc};

/// How this process's threads are made. It is chosen once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SpawnMethod {
    /// rawthread builds the libc's state for each thread, and calls `clone`.
    RawClone,
    /// The libc's `pthread_create` starts each thread on rawthread's stack. This needs the feature
    /// `pthread-fallback`, and is chosen only where `spawn` would otherwise fail.
    #[non_exhaustive]
    PthreadCreate {
        /// Why rawthread does not build threads for this libc.
        reason: &'static str,
    },
}

/// Tells how threads are made, or why none can be. It checks the libc, as the first spawn does.
///
/// From then on, the libc may count the process as multi-threaded.
///
/// ```
/// if let rawthread::SpawnMethod::PthreadCreate { reason, .. } = rawthread::spawn_method()? {
///     eprintln!("threads come from pthread_create: {reason}");
/// }
/// # Ok::<(), rawthread::SpawnError>(())
/// ```
pub fn spawn_method() -> Result<SpawnMethod, SpawnError> {
    let host = Host::get().map_err(|refusal| SpawnError::new(refusal.into(), None))?;
    let fallback = host.fallback_reason().map(|reason| SpawnMethod::PthreadCreate { reason });
    Ok(fallback.unwrap_or(SpawnMethod::RawClone))
}
