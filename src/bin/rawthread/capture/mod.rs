//! Where a report's facts come from: a command that we launch, a process that we attach to, a
//! snapshot of one, or a file. The first two run under ptrace.
//!
//! ```text
//! queue ---> stop ---> follow ---> event ---> observe ---> Fact
//! who has    why       resumes     what it    reads the
//! stopped              it: watch   means      thread
//! ```

mod attach;
mod event;
mod file;
mod follow;
mod hold;
pub mod inside;
mod launch;
mod leave;
mod observe;
mod pace;
mod queue;
pub mod recordings;
mod snapshot;
mod stop;
mod watch;

pub use attach::Target;
pub use follow::{Plan, Tracer, Wake};
pub use hold::Held;
pub use launch::{CannotRun, Launched};
pub use pace::Pace;
pub use queue::Sent;
pub use snapshot::Snapshot;
pub use watch::Calls;
