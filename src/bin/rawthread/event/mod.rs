//! What the tracer saw, and what it can be asked: all that the model knows of it.

mod call;
mod circumstances;
mod flags;
mod frame;
mod kind;
mod signals;
mod tracee;

pub use call::{AltStack, Call, CloneRequest, Futex, Memory, Op, Outcome, Span, Tid};
pub use circumstances::{Arenas, Circumstances, Need, Shortage, ThreadLocals};
pub use flags::{Advice, CloneFlags, FutexCommand, MapFlags, MaskChange, Protection};
pub use frame::{Frame, Frames};
pub use kind::{Delivery, Event, EventKind};
pub use signals::{Signals, signal_name};
pub use tracee::{Backtrace, Code, Inspect, Registers, SignalState, Task, Tracee};
