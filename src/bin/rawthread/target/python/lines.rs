//! Finds an instruction's line in a code object's table. CPython describes the two formats in
//! `Objects/lnotab_notes.txt` and `Objects/locations.md`.

/// The line of the instruction at byte `offset`, counted from the function's first, in 3.10.
///
/// Each pair of bytes is the length of a run of instructions, and the step to their line.
pub fn from_pairs(table: &[u8], offset: u64) -> Option<i64> {
    const NO_LINE: i8 = -128;
    let (mut end, mut line) = (0, 0);
    for &[length, step] in table.as_chunks().0 {
        let step = Some(step as i8).filter(|&step| step != NO_LINE);
        end += u64::from(length);
        line += i64::from(step.unwrap_or(0));
        if offset < end {
            return step.map(|_| line);
        }
    }
    None
}

/// The same, from 3.11.
///
/// Only the first byte of an entry has its top bit set. It holds the entry's form, and the length
/// of its run of instructions.
pub fn from_locations(table: &[u8], offset: u64) -> Option<i64> {
    let (mut end, mut line) = (0, 0);
    for entry in table.chunk_by(|_, &next| next < 0x80) {
        let step = match entry[0] >> 3 & 0xf {
            0..10 => Some(0),
            form @ 10..13 => Some(i64::from(form - 10)),
            13 | 14 => Some(signed(&entry[1..])?),
            _ => None,
        };
        end += 2 * (u64::from(entry[0] & 7) + 1);
        line += step.unwrap_or(0);
        if offset < end {
            return step.map(|_| line);
        }
    }
    None
}

/// Six bits in each byte, lowest first, with 0x40 set if more follow. The lowest bit is the sign.
fn signed(bytes: &[u8]) -> Option<i64> {
    let last = bytes.iter().take(6).position(|byte| byte & 0x40 == 0)?;
    let number = bytes[..=last].iter().rfold(0, |high, byte| high << 6 | i64::from(byte & 0x3f));
    Some(if number & 1 == 0 { number >> 1 } else { -(number >> 1) })
}
