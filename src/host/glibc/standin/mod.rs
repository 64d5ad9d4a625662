//! What only the stand-in needs of glibc: the parts that a C program sees through glibc's own calls.

mod attributes;
mod control_blocks;
mod undisturbed;

pub(crate) use attributes::{PthreadAttributes, Scheduling};
pub(crate) use control_blocks::ControlBlocks;
pub(crate) use undisturbed::undisturbed;
