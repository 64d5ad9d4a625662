//! One row of an unwind table: where the caller's registers are, for one instruction.

use std::sync::Arc;

use gimli::{
    CfaRule, Encoding, EndianSlice, EvaluationResult, Expression, LittleEndian, Register,
    RegisterRule, UnwindExpression, UnwindTableRow, Value,
};

use super::memory::Memory;
use super::registers::Registers;

const STACK_POINTER: Register =
    if cfg!(target_arch = "x86_64") { gimli::X86_64::RSP } else { gimli::AArch64::SP };
const FRAME_POINTER: Register =
    if cfg!(target_arch = "x86_64") { gimli::X86_64::RBP } else { gimli::AArch64::X29 };
const RETURN_ADDRESS: Register =
    if cfg!(target_arch = "x86_64") { gimli::X86_64::RA } else { gimli::AArch64::X30 };

/// How to undo a frame that is at one instruction.
#[derive(Clone, Debug)]
pub struct Rule {
    /// How many bytes of its function come before the instruction, and how many there are.
    pub(super) offset: u64,
    pub(super) length: u64,
    /// The caller's stack pointer, which DWARF calls the canonical frame address.
    stack_pointer: CfaRule<usize>,
    frame_pointer: Option<RegisterRule<usize>>,
    return_address: Option<RegisterRule<usize>>,
    /// The table, in which expressions lie.
    section: Arc<Vec<u8>>,
    encoding: Encoding,
}

impl Rule {
    /// `None` if `row` needs a register that we do not follow.
    pub(super) fn new(
        row: &UnwindTableRow<usize>,
        [offset, length]: [u64; 2],
        section: &Arc<Vec<u8>>,
        encoding: Encoding,
    ) -> Option<Self> {
        let is_followed = match row.cfa() {
            CfaRule::RegisterAndOffset { register, .. } => {
                [STACK_POINTER, FRAME_POINTER].contains(register)
            }
            CfaRule::Expression(_) => true,
        };
        is_followed.then(|| Self {
            offset,
            length,
            stack_pointer: row.cfa().clone(),
            frame_pointer: row.register(FRAME_POINTER),
            return_address: row.register(RETURN_ADDRESS),
            section: Arc::clone(section),
            encoding,
        })
    }

    /// Whether the table says that a thread begins here.
    pub(super) fn is_outermost(&self) -> bool {
        self.return_address == Some(RegisterRule::Undefined)
    }

    pub(super) fn caller(&self, memory: &mut impl Memory, frame: &Registers) -> Option<Registers> {
        let stack_pointer = match self.stack_pointer {
            CfaRule::RegisterAndOffset { register, offset } => {
                value_of(register, frame)?.wrapping_add_signed(offset)
            }
            CfaRule::Expression(expression) => self.evaluate(expression, None, memory, frame)?,
        };
        let mut restore = |rule: &Option<RegisterRule<usize>>, unchanged| match *rule {
            None | Some(RegisterRule::SameValue) => unchanged,
            Some(RegisterRule::Offset(offset)) => {
                memory.word(stack_pointer.wrapping_add_signed(offset))
            }
            Some(RegisterRule::Register(register)) => value_of(register, frame),
            Some(RegisterRule::Expression(expression)) => {
                let address = self.evaluate(expression, Some(stack_pointer), memory, frame)?;
                memory.word(address)
            }
            Some(_) => None,
        };
        let return_address = restore(&self.return_address, frame.link)?;
        // Most callers do not need it. One that does finds nothing at 0.
        let frame_pointer = restore(&self.frame_pointer, Some(frame.frame_pointer)).unwrap_or(0);
        Registers::at_return(return_address, stack_pointer, frame_pointer)
    }

    /// Runs a DWARF expression, as the linker's stubs have, and functions that realign their stack.
    fn evaluate(
        &self,
        UnwindExpression { offset, length }: UnwindExpression<usize>,
        argument: Option<u64>,
        memory: &mut impl Memory,
        frame: &Registers,
    ) -> Option<u64> {
        /// An expression can jump, and so can loop.
        const MOST_OPERATIONS: u32 = 100;
        let bytes = EndianSlice::new(self.section.get(offset..)?.get(..length)?, LittleEndian);
        let mut evaluation = Expression(bytes).evaluation(self.encoding);
        evaluation.set_max_iterations(MOST_OPERATIONS);
        if let Some(argument) = argument {
            evaluation.set_initial_value(argument);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => return evaluation.value_result()?.to_u64(!0).ok(),
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(value_of(register, frame)?))
                }
                EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                    evaluation.resume_with_memory(Value::Generic(memory.word(address)?))
                }
                _ => return None,
            };
        }
    }
}

fn value_of(register: Register, frame: &Registers) -> Option<u64> {
    match register {
        STACK_POINTER => Some(frame.stack_pointer),
        FRAME_POINTER => Some(frame.frame_pointer),
        RETURN_ADDRESS if cfg!(target_arch = "x86_64") => Some(frame.instruction),
        RETURN_ADDRESS => frame.link,
        _ => None,
    }
}
