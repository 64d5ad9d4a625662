//! The stand-in: `pthread_create`, the joins and the detach of an unmodified program, done by
//! the `native` layer.
//!
//! Our threads have control blocks that glibc takes for its own. So its `pthread_exit`,
//! `pthread_cancel`, `pthread_kill`, keys and all the rest work on them, and need no stand-in.
//!
//! This module is not part of the API. It is public only for `src/bin/rawthread-stand-in`, which gives
//! these functions their C names.

#![allow(clippy::missing_safety_doc, reason = "each asks what glibc's function of its name asks")]

mod c11;
mod create;
mod depth;
mod join;
mod left_behind;
pub mod loading;
pub mod next;
mod pthread;
mod report;
mod settings;
mod setup;
mod stack;
mod stderr;
mod summary;
mod symbols;
mod wait;

pub use c11::{thrd_create, thrd_detach, thrd_join};
pub use create::pthread_create;
pub use join::{
    pthread_clockjoin_np, pthread_detach, pthread_join, pthread_timedjoin_np, pthread_tryjoin_np,
};
pub use pthread::{C11Routine, Routine};
pub use report::at_exit;
pub use setup::at_load;
