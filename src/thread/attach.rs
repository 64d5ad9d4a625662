//! Attaching a thread that someone else made.

use std::io;

use super::builder::Builder;
use super::error::SpawnError;
use crate::native::Failure;
use crate::runtime::api::Attached;
use crate::runtime::attach_with;

/// [`Builder::attach`] with the default options.
///
/// ```
/// let _attached = rawthread::attach()?;
/// assert!(rawthread::stack::remaining().is_some());
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn attach() -> io::Result<Attached> {
    Builder::new().attach()
}

impl Builder {
    /// Gives the calling thread, the main thread above all, what rawthread's own threads have: zones
    /// and [overflow recovery](crate::overflow), safepoints, and a place in [`threads`](crate::threads).
    ///
    /// The zones are made from the low end of its stack, of which at most 1 GiB is used. The libc
    /// still counts them as stack, so a library that asks it, such as `stacker`, needs a margin
    /// larger than both. This works with any libc.
    ///
    /// [`affinity`](Self::affinity), [`policy`](Self::policy) and [`nice`](Self::nice) are given to the
    /// thread, and stay after it detaches. [`yellow_zone`](Self::yellow_zone), [`red_zone`](Self::red_zone)
    /// and [`safepoints`](Self::safepoints) change nothing on a thread that is rawthread's own, or is
    /// attached already, and inside [`catch`](crate::overflow::catch) the zones stay as they are.
    /// An attached thread is always a [`daemon`](Self::daemon), and any other option is an error.
    pub fn attach(self) -> io::Result<Attached> {
        if let Some(option) = self.0.for_new_threads_only() {
            let failure = Failure::bad_option(option, "it does not apply to an attached thread");
            return Err(SpawnError::new(failure, self.0.supplied_stack).into());
        }
        let attach = || {
            self.0.schedule.check()?;
            let attached = attach_with(self.0.with_zones(0)?, self.0.traits.ignores_world)?;
            self.0.schedule.change(0).map(|()| attached)
        };
        attach().map_err(|failure| SpawnError::new(failure, None).into())
    }
}
