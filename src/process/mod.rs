//! What belongs to the process and outlives its threads, and how that follows a `fork`.

mod chain;
mod deadline;
pub(crate) mod elf;
pub(crate) mod environment;
pub(crate) mod fork;
mod fork_local;
pub(crate) mod loader;
mod once;

pub(crate) use chain::Chain;
pub(crate) use deadline::Deadline;
pub(crate) use fork::Generation;
pub(crate) use fork_local::ForkLocal;
pub(crate) use once::Once;
