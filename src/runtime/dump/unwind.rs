//! Turns a sample into code addresses. It reads only copies, so a wrong table cannot crash it.

use std::iter;

use gimli::{CfaRule, Register, RegisterRule, UnwindTableRow};

use super::guess;
use super::sample::Sample;
use super::tables::Tables;
use crate::overflow::Registers;

pub(super) const MOST_FRAMES: usize = 256;

/// The DWARF numbers of the stack pointer, the frame pointer and the return address.
const NUMBERS: [Register; 3] = if cfg!(target_arch = "x86_64") {
    [gimli::X86_64::RSP, gimli::X86_64::RBP, gimli::X86_64::RA]
} else {
    [gimli::AArch64::SP, gimli::AArch64::X29, gimli::AArch64::X30]
};

/// On aarch64 a return address may be signed, in the bits above these.
const ADDRESS_BITS: usize = usize::MAX >> 16;

/// An address inside each frame's current instruction, innermost first.
pub(super) fn frames(sample: &Sample<'_>, tables: &mut Tables) -> Vec<usize> {
    /// A thread has at least this many frames outside any call of its own.
    const CONVINCING: usize = 4;
    let innermost = sample.position.registers;
    if cfg!(target_env = "musl") && tables.row_for(innermost.instruction).is_none() {
        let holds_up = |frame: &Registers, tables: &mut Tables| {
            walk(*frame, sample, tables).nth(CONVINCING).is_some()
        };
        let outer = guess::caller(sample, tables, holds_up).map(|it| walk(it, sample, tables));
        let outer = outer.into_iter().flatten();
        return iter::once(innermost.instruction).chain(outer).take(MOST_FRAMES).collect();
    }
    walk(innermost, sample, tables).take(MOST_FRAMES).collect()
}

fn walk(from: Registers, sample: &Sample<'_>, tables: &mut Tables) -> impl Iterator<Item = usize> {
    let next = |frame: &Registers| caller(frame, tables.row_for(frame.instruction)?, sample);
    iter::successors(Some(from), next).map(|frame| frame.instruction)
}

/// Follows the rules that compilers write. Any other, such as a signal frame's, ends the walk.
fn caller(
    frame: &Registers,
    row: &UnwindTableRow<usize>,
    sample: &Sample<'_>,
) -> Option<Registers> {
    let [sp, fp, return_address] = NUMBERS;
    let (base, offset) = match *row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } if register == sp => {
            (frame.stack_pointer, offset)
        }
        CfaRule::RegisterAndOffset { register, offset } if register == fp => {
            (frame.frame_pointer, offset)
        }
        _ => return None,
    };
    let stack_pointer = base.wrapping_add_signed(offset as isize);
    let restore = |register, unchanged| match row.register(register) {
        None | Some(RegisterRule::SameValue) => unchanged,
        Some(RegisterRule::Offset(offset)) => {
            sample.word_at(stack_pointer.wrapping_add_signed(offset as isize))
        }
        Some(_) => None,
    };
    Some(Registers {
        instruction: (restore(return_address, frame.link)? & ADDRESS_BITS).checked_sub(1)?,
        stack_pointer,
        frame_pointer: restore(fp, Some(frame.frame_pointer))?,
        link: None,
    })
}
