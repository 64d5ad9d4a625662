//! Decodes calls and jumps, to see whether an address is a return address, and from where.

use super::memory::Memory;

/// A call instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// It names this function, itself or through a stub that only a linker writes.
    Direct(u64),
    /// It goes through a variable, which holds this function now.
    Variable(u64),
    /// It goes through a pointer that is no longer known.
    Indirect,
}

impl Call {
    /// The function that it most likely went to.
    pub fn callee(self) -> Option<u64> {
        match self {
            Self::Direct(callee) | Self::Variable(callee) => Some(callee),
            Self::Indirect => None,
        }
    }
}

/// A jump instruction, or bytes that look like one.
#[derive(Clone, Copy)]
pub(super) enum Jump {
    To(u64),
    /// So short an instruction that many others contain it.
    #[cfg_attr(target_arch = "aarch64", expect(dead_code))]
    PerhapsTo(u64),
    Indirect,
}

/// The call that ends at `after`, if the bytes there can be one.
#[cfg(target_arch = "x86_64")]
pub fn call_before(memory: &mut impl Memory, after: u64) -> Option<Call> {
    let relative =
        |end: u64, distance| end.wrapping_add_signed(i32::from_le_bytes(distance).into());
    let bytes = memory.bytes::<7>(after.checked_sub(7)?)?;
    let is_indirect = (2..=7).any(|length| is_indirect_call(&bytes[7 - length..]));
    let target = match bytes {
        // call *slot(%rip)
        [_, 0xff, 0x15, distance @ ..] => memory.word(relative(after, distance)),
        // call target
        [_, _, 0xe8, distance @ ..] => Some(relative(after, distance)),
        _ => None,
    };
    let Some((target, stub)) = target.and_then(|it| Some((it, memory.bytes::<11>(it)?))) else {
        return is_indirect.then_some(Call::Indirect);
    };
    const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
    const BND: [u8; 1] = [0xf2];
    let jump = stub.strip_prefix(&ENDBR64).unwrap_or(&stub);
    match *jump.strip_prefix(&BND).unwrap_or(jump) {
        // jmp *slot(%rip)
        [0xff, 0x25, a, b, c, d, ref rest @ ..] => {
            let end = target.wrapping_add((stub.len() - rest.len()) as u64);
            Some(memory.word(relative(end, [a, b, c, d])).map_or(Call::Indirect, Call::Variable))
        }
        _ if bytes[1..3] == [0xff, 0x15] => Some(Call::Variable(target)),
        _ => Some(Call::Direct(target)),
    }
}

/// Whether `bytes` are exactly one `call *operand`: `ff`, a ModRM byte, and what that asks for.
#[cfg(target_arch = "x86_64")]
fn is_indirect_call(bytes: &[u8]) -> bool {
    let [0xff, mod_rm, rest @ ..] = bytes else { return false };
    let (mode, operation, base) = (mod_rm >> 6, mod_rm >> 3 & 7, mod_rm & 7);
    let has_index = mode != 3 && base == 4;
    let base = if has_index { rest.first().map_or(0, |index| index & 7) } else { base };
    let displacement = match (mode, base) {
        (1, _) => 1,
        (2, _) | (0, 5) => 4,
        _ => 0,
    };
    operation == 2 && rest.len() == usize::from(has_index) + displacement
}

/// The jumps in `code`, which lies at `start`. Any byte is taken to begin an instruction.
#[cfg(target_arch = "x86_64")]
pub(super) fn jumps(code: &[u8], start: u64) -> impl Iterator<Item = Jump> {
    (0..code.len()).filter_map(move |at| {
        let target = |length: usize, distance: i32| {
            start.wrapping_add((at + length) as u64).wrapping_add_signed(distance.into())
        };
        Some(match code[at..] {
            [0xeb | 0x70..=0x7f, by, ..] => Jump::PerhapsTo(target(2, (by as i8).into())),
            [0xe9, a, b, c, d, ..] => Jump::To(target(5, i32::from_le_bytes([a, b, c, d]))),
            [0x0f, 0x80..=0x8f, a, b, c, d, ..] => {
                Jump::To(target(6, i32::from_le_bytes([a, b, c, d])))
            }
            [0xff, mod_rm, ..] if mod_rm >> 3 & 7 == 4 => Jump::Indirect,
            // A retpoline: mov %register, (%rsp); ret
            [0x48 | 0x4c, 0x89, _, 0x24, 0xc3, ..] => Jump::Indirect,
            _ => return None,
        })
    })
}

/// The call that ends at `after`, if the bytes there can be one.
#[cfg(target_arch = "aarch64")]
pub fn call_before(memory: &mut impl Memory, after: u64) -> Option<Call> {
    const BTI_C: u32 = 0xd503_245f;
    let mut instruction = |address| memory.bytes(address).map(u32::from_le_bytes);
    let at = after.checked_sub(4).filter(|at| at % 4 == 0)?;
    let call = instruction(at)?;
    // blr, and its forms that check a signature
    if call & 0xfeff_f000 == 0xd63f_0000 {
        return Some(Call::Indirect);
    }
    // bl target
    let target = (call >> 26 == 0b10_0101).then(|| at.wrapping_add_signed(signed(call, 26) * 4))?;
    let stub = if instruction(target)? == BTI_C { target.wrapping_add(4) } else { target };
    let (page, load) = (instruction(stub)?, instruction(stub.wrapping_add(4))?);
    // adrp x16, slot; ldr x17, [x16, slot]
    if page & 0x9f00_001f != 0x9000_0010 || load & 0xffc0_03ff != 0xf940_0211 {
        return Some(Call::Direct(target));
    }
    let pages = signed((page >> 5 << 2) | (page >> 29 & 3), 21);
    let slot =
        (stub & !0xfff).wrapping_add_signed((pages << 12) + i64::from(load >> 10 & 0xfff) * 8);
    Some(memory.word(slot).map_or(Call::Indirect, Call::Direct))
}

/// The jumps in `code`, which lies at `start`.
#[cfg(target_arch = "aarch64")]
pub(super) fn jumps(code: &[u8], start: u64) -> impl Iterator<Item = Jump> {
    code.as_chunks().0.iter().enumerate().filter_map(move |(index, &bytes)| {
        let (at, word) = (start.wrapping_add(4 * index as u64), u32::from_le_bytes(bytes));
        let distance = match word >> 24 {
            // b
            0x14..=0x17 => signed(word, 26),
            // b.cond, cbz, cbnz
            0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => signed(word >> 5, 19),
            // tbz, tbnz
            0x36 | 0x37 | 0xb6 | 0xb7 => signed(word >> 5, 14),
            // br, and its forms that check a signature
            _ => return (word & 0xfeff_f000 == 0xd61f_0000).then_some(Jump::Indirect),
        };
        Some(Jump::To(at.wrapping_add_signed(distance * 4)))
    })
}

/// The low `bits` of `value`, with their sign.
#[cfg(target_arch = "aarch64")]
fn signed(value: u32, bits: u32) -> i64 {
    i64::from((value << (32 - bits)) as i32 >> (32 - bits))
}
