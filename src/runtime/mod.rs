//! What HotSpot adds to a native thread: an identity, a list of all threads, parking, safepoints,
//! roots, attaching, dumps and hooks.
//!
//! [`life`] is where it meets the native layer.

mod attach;
mod away;
mod current;
mod daemons;
mod dump;
pub(crate) mod hooks;
mod identity;
pub(crate) mod life;
mod panics;
mod park;
mod parker;
mod position;
mod registry;
mod roots;
mod safepoint;
mod scope_data;
mod state;
mod system_arc;
mod tid;
mod world;

pub(crate) use attach::attach_with;
pub(crate) use current::is_current;
pub(crate) use identity::Traits;
pub(crate) use registry::sweep;
pub(crate) use scope_data::ScopeData;

/// The public part.
pub(crate) mod api {
    pub use super::attach::Attached;
    pub use super::away::{blocking, checkpoint, enter_blocking, leave_blocking, try_checkpoint};
    pub use super::current::current;
    pub use super::daemons::wait_for_non_daemons;
    pub use super::dump::{Dump, Frame, MissingFrames, ThreadDump, dump};
    pub use super::hooks::add_hooks;
    pub use super::identity::{Thread, ThreadId};
    pub use super::panics::show_names_in_panics;
    pub use super::park::{
        Interrupted, interrupted, park, park_timeout, sleep, sleep_interruptibly,
    };
    #[allow(deprecated)]
    pub use super::park::{park_timeout_ms, sleep_ms};
    pub use super::registry::threads;
    pub use super::roots::Roots;
    pub use super::state::State;
    pub use super::world::{Stragglers, stop_the_world, stop_threads};
}
