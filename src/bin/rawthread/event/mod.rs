//! What the tracer saw, as plain data: all that the model knows of it.

mod call;
mod flags;
mod kind;
mod signals;

pub use call::{AltStack, Call, CloneRequest, Futex, Memory, Op, Outcome, Span, Tid};
pub use flags::{Advice, CloneFlags, FutexCommand, MapFlags, MaskChange, Protection};
pub use kind::{Event, EventKind, FirstInstruction};
pub use signals::{Signals, signal_name};
