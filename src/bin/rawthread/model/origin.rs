//! Who made a thread: which program, which code, and from where.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::control_block::{ControlBlock, Libc};
use super::space::AddressSpace;
use crate::event::{Backtrace, CloneRequest, Code, Memory, Registers, Tracee};

/// Whose code called `clone`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Maker {
    Glibc,
    Musl,
    Rawthread,
    Go,
}

#[derive(Clone, Debug, Default)]
pub struct Origin {
    pub program: Option<Arc<str>>,
    pub maker: Option<Maker>,
    pub start_routine: Option<Code>,
    /// The creator's frames. Empty for a thread that is older than the trace.
    pub created_at: Backtrace,
}

impl Origin {
    /// Of the thread that `creator`, which has just entered `clone`, asks for.
    pub(super) fn of_new(
        request: &CloneRequest,
        control_block: Option<&ControlBlock>,
        space: &AddressSpace,
        creator: &mut Tracee,
    ) -> Self {
        let created_at = creator.callers();
        let clone = created_at.first().copied();
        let symbol = clone.and_then(|code| creator.inspect.symbol(code)).unwrap_or_default();
        let is_libcs_wrapper = matches!(symbol, "clone" | "__clone");
        let stack = space.mapping_at(request.stack_top.wrapping_sub(1));
        let from_libc = control_block.and_then(|control_block| control_block.start_routine);
        let maker = match control_block {
            _ if symbol.contains("rawthread") => Some(Maker::Rawthread),
            Some(control_block) if from_libc.is_some() => Some(libc(control_block)),
            // Nothing else fills in a libc's control block.
            Some(_) => Some(Maker::Rawthread),
            None if clone.is_some_and(|code| creator.inspect.is_go(code)) => Some(Maker::Go),
            None if !is_libcs_wrapper && stack.is_some_and(|it| it.is_like_rawthreads()) => {
                Some(Maker::Rawthread)
            }
            None => None,
        };
        let from_clone = || match maker {
            Some(Maker::Go) => Some(creator.registers()?.go_entry),
            Some(Maker::Rawthread) => Some(creator.registers()?.entry),
            None if is_libcs_wrapper && cfg!(target_arch = "x86_64") => {
                creator.word(request.stack_top)
            }
            None if is_libcs_wrapper => Some(creator.registers()?.entry),
            _ => None,
        };
        let from_clone = from_libc.is_none().then(from_clone).flatten();
        let start_routine = from_libc.map(|address| creator.code_at(address)).or_else(|| {
            from_clone.map(|address| creator.code_at(address)).filter(|code| code.module.is_some())
        });
        Self { program: None, maker, start_routine, created_at }
    }

    /// Of a thread that is older than the trace.
    pub(super) fn of_running(
        control_block: Option<&ControlBlock>,
        registers: &Registers,
        thread: &mut Tracee,
    ) -> Self {
        let start_routine = control_block.and_then(|control_block| control_block.start_routine);
        let place = thread.code_at(registers.instruction);
        let maker = match control_block {
            Some(control_block) if start_routine.is_some() || control_block.libc == Libc::Musl => {
                Some(libc(control_block))
            }
            Some(_) => Some(Maker::Rawthread),
            None => thread.inspect.is_go(place).then_some(Maker::Go),
        };
        let start_routine = start_routine.map(|address| thread.code_at(address));
        Self { maker, start_routine, ..Self::default() }
    }

    /// Whether a libc's `pthread_create` made the thread.
    pub fn is_pthread(&self) -> bool {
        matches!(self.maker, Some(Maker::Glibc | Maker::Musl))
    }
}

fn libc(control_block: &ControlBlock) -> Maker {
    if control_block.libc == Libc::Musl { Maker::Musl } else { Maker::Glibc }
}
