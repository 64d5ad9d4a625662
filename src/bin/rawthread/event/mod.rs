//! The words that capturing and the model have in common: facts about threads, and what they are
//! made of. All of it is plain data, which needs no process.

mod call;
mod circumstances;
mod fact;
mod flags;
mod frame;
mod inside;
mod memory_map;
mod position;
mod signals;
mod task;

pub use call::{AltStack, Call, CloneRequest, Futex, Memory, Op, Outcome, Span, Tid};
pub use circumstances::{Arenas, Circumstances, Need, Shortage, ThreadLocals};
pub use fact::{
    Birth, Bound, Crash, Fact, FirstInstruction, Gap, Libc, Maker, Origin, RefusedCall, Serial,
    StackUse, What, Whereabouts,
};
pub use flags::{Advice, CloneFlags, FutexCommand, MapFlags, MaskChange, Protection};
pub use frame::{Frame, Frames, Language};
pub use inside::{
    BlockAtClone, Both, Flow, Instruction, KernelAct, KernelEvent, Place, Stepped, SteppedCall,
    Track, Watched,
};
pub use memory_map::{MemoryMap, Part, WORD, overlap};
pub use position::{Awaited, Position, State, Wait};
pub use signals::{Signals, signal_name};
pub use task::{Backtrace, Code, Registers, Task};
