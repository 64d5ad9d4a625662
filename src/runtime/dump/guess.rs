//! Gets out of musl, which has no unwind tables, and where a blocked thread always is.
//!
//! We search the stack for the address that the call into musl will return to. Old return addresses
//! lie there too, so one counts only if its call can have gone to musl, and a walk from it holds up.

use std::iter;

use super::sample::{Sample, WORD};
use super::tables::Tables;
use crate::overflow::Registers;
use crate::raw::arch::peek;
use crate::raw::futex::is_readable;

/// More than musl's deepest frames take.
const MOST_SEARCHED: usize = 16 << 10;

/// The frame that called into musl. `holds_up` tries a walk from a frame.
pub(super) fn caller(
    sample: &Sample<'_>,
    tables: &mut Tables,
    holds_up: impl Fn(&Registers, &mut Tables) -> bool,
) -> Option<Registers> {
    let inner = &sample.position.registers;
    let words_below = |end: usize| {
        let slots = (inner.stack_pointer..end).step_by(WORD);
        slots.map_while(|slot| Some((sample.word_at(slot)?, slot + WORD)))
    };
    let in_register = inner.link.map(|link| (link, inner.stack_pointer));
    let on_stack = words_below(inner.stack_pointer.saturating_add(MOST_SEARCHED));
    in_register.into_iter().chain(on_stack).find_map(|(address, stack_pointer)| {
        let instruction = address.checked_sub(1)?;
        tables.row_for(instruction)?;
        if callee(address, tables).is_some_and(|callee| tables.row_for(callee).is_some()) {
            return None;
        }
        // musl has left the frame pointer alone, or has saved it.
        let saved = words_below(stack_pointer).map(|(word, _)| word);
        iter::once(inner.frame_pointer)
            .chain(saved)
            .map(|frame_pointer| Registers {
                instruction,
                stack_pointer,
                frame_pointer,
                link: None,
            })
            .find(|frame| holds_up(frame, tables))
    })
}

/// Where the call that returns to `address` went, if its instruction says.
#[cfg(target_arch = "x86_64")]
fn callee(address: usize, tables: &Tables) -> Option<usize> {
    let read = |address| read(address, tables);
    let relative =
        |from: usize, bytes: [u8; 4]| from.wrapping_add_signed(i32::from_le_bytes(bytes) as isize);
    let target = match read(address.wrapping_sub(WORD))?.to_le_bytes() {
        [.., 0xe8, a, b, c, d] => relative(address, [a, b, c, d]),
        // Through the global offset table.
        [.., 0xff, 0x15, a, b, c, d] => read(relative(address, [a, b, c, d]))?,
        _ => return None,
    };
    match read(target)?.to_le_bytes() {
        // A stub that jumps through that table.
        [0xff, 0x25, a, b, c, d, ..] => read(relative(target + 6, [a, b, c, d])),
        _ => Some(target),
    }
}

#[cfg(target_arch = "aarch64")]
fn callee(address: usize, tables: &Tables) -> Option<usize> {
    const BL: u32 = 0b100101;
    let instruction = (read(address.wrapping_sub(WORD), tables)? >> 32) as u32;
    // The low 26 bits are a signed number of instructions.
    let distance = (instruction << 6) as i32 >> 4;
    (instruction >> 26 == BL).then(|| (address - 4).wrapping_add_signed(distance as isize))
}

/// A word of a loaded object.
fn read(address: usize, tables: &Tables) -> Option<usize> {
    let ends = [address, address.wrapping_add(WORD - 1)];
    let is_there = ends.into_iter().all(|at| tables.covers(at) && is_readable(at & !3));
    // SAFETY: the kernel could read it, and musl never unloads an object.
    is_there.then(|| unsafe { peek(address) })
}
