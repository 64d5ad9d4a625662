//! Acting on a thread while it runs: waking, interrupting, suspending and stopping it.

mod away;
mod park;
mod safepoint;
mod world;

pub(super) use away::{Activity, Doing, while_away};
pub use away::{blocking, checkpoint};
pub(super) use park::Parker;
pub use park::{Interrupted, interrupted, park, park_timeout, sleep, sleep_interruptibly};
pub(super) use safepoint::{Hold, Safepoint};
pub use world::{Stragglers, stop_the_world};
