//! Decodes the call that comes before a return address, to see which function it called.

use crate::event::Memory;

/// The function called by the instruction that ends at `after`, if it is a direct call or one
/// through the linker's tables.
#[cfg(target_arch = "x86_64")]
pub fn callee(after: u64, memory: &impl Memory) -> Option<u64> {
    const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
    const BND: [u8; 1] = [0xf2];
    let relative =
        |end: u64| Some(end.wrapping_add_signed(memory.int(end.checked_sub(4)?)?.into()));
    let target = match memory.bytes(after.checked_sub(6)?)? {
        // call *slot(%rip)
        [0xff, 0x15] => return memory.word(relative(after)?),
        // call target
        [_, 0xe8] => relative(after)?,
        _ => return None,
    };
    let stub = memory.bytes::<7>(target)?;
    let jump = stub.strip_prefix(&ENDBR64).unwrap_or(&stub);
    let jump = jump.strip_prefix(&BND).unwrap_or(jump);
    match jump {
        // jmp *slot(%rip)
        [0xff, 0x25, ..] => memory.word(relative(target + (stub.len() - jump.len()) as u64 + 6)?),
        _ => Some(target),
    }
}

/// The function called by the instruction that ends at `after`, if it is a direct call or one
/// through the linker's tables.
#[cfg(target_arch = "aarch64")]
pub fn callee(after: u64, memory: &impl Memory) -> Option<u64> {
    const BTI_C: u32 = 0xd503_245f;
    let instruction = |address| memory.bytes(address).map(u32::from_le_bytes);
    let signed = |value: u32, bits: u32| i64::from((value << (32 - bits)) as i32 >> (32 - bits));
    let at = after.checked_sub(4)?;
    // bl target
    let call = instruction(at).filter(|call| call >> 26 == 0b10_0101)?;
    let target = at.wrapping_add_signed(signed(call, 26) * 4);
    let stub = if instruction(target)? == BTI_C { target + 4 } else { target };
    let (page, load) = (instruction(stub)?, instruction(stub + 4)?);
    // adrp x16, slot; ldr x17, [x16, slot]
    if page & 0x9f00_001f != 0x9000_0010 || load & 0xffc0_03ff != 0xf940_0211 {
        return Some(target);
    }
    let pages = signed((page >> 5 << 2) | (page >> 29 & 3), 21);
    let slot = (stub & !0xfff).wrapping_add_signed(pages << 12) + u64::from(load >> 10 & 0xfff) * 8;
    memory.word(slot)
}
