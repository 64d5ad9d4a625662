//! Tells apart the few instructions that a single step must know. It is no disassembler: the
//! processor finds where each instruction begins.

use crate::event::Flow;

/// Enough code to judge one instruction by.
pub type Bytes = [u8; 64];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Steppable(Flow),
    SystemCall,
    /// It has to run at full speed, until it leaves by one of these.
    Unsteppable(Vec<Exit>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit {
    /// Where it goes on, from its own address.
    pub to: i64,
    /// How many instructions have run by then.
    pub instructions: usize,
}

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

#[cfg(target_arch = "x86_64")]
mod x86_64 {
    use super::{Bytes, Exit, Flow, Kind};

    /// `int3`.
    pub const BREAKPOINT: &[u8] = &[0xcc];
    /// How far behind a breakpoint the thread stops.
    pub const PAST_BREAKPOINT: u64 = 1;
    pub const SYSTEM_CALL_LENGTH: u64 = 2;

    pub fn kind(code: &Bytes) -> Kind {
        const REP: u8 = 0xf3;
        let is_prefix =
            |byte: &&u8| matches!(**byte, 0x2e | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf2 | REP);
        let (prefixes, rest) = code.split_at(code.iter().take_while(is_prefix).count());
        Kind::Steppable(match *rest {
            [0x0f, 0x05, ..] => return Kind::SystemCall,
            // `rep movs` and `rep stos` would stop once for each byte.
            [0xa4 | 0xa5 | 0xaa | 0xab, ..] if prefixes.contains(&REP) => {
                let to = prefixes.len() as i64 + 1;
                return Kind::Unsteppable(vec![Exit { to, instructions: 1 }]);
            }
            [0xe8, ..] => Flow::Call,
            [0xff, operand, ..] if operand >> 3 & 7 == 2 => Flow::Call,
            [0xc3, ..] => Flow::Return,
            // `pause`.
            [0x90, ..] if prefixes == [REP] => Flow::Spin,
            _ => Flow::Plain,
        })
    }
}

#[cfg(target_arch = "aarch64")]
mod aarch64 {
    use super::{Bytes, Exit, Flow, Kind};

    /// `brk #0`.
    pub const BREAKPOINT: &[u8] = &0xd420_0000_u32.to_le_bytes();
    /// How far behind a breakpoint the thread stops.
    pub const PAST_BREAKPOINT: u64 = 0;
    pub const SYSTEM_CALL_LENGTH: u64 = 4;

    /// The bits that tell `ldxr` and `stxr`, of any size and ordering, from all else.
    const EXCLUSIVE: u32 = 0x3fc0_0000;
    const LOAD_EXCLUSIVE: u32 = 0x0840_0000;
    const STORE_EXCLUSIVE: u32 = 0x0800_0000;

    pub fn kind(code: &Bytes) -> Kind {
        const SVC: u32 = 0xd400_0001;
        const ISB: u32 = 0xd503_3fdf;
        const YIELD: u32 = 0xd503_203f;
        let words: Vec<_> = code.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
        Kind::Steppable(match words[0] {
            SVC => return Kind::SystemCall,
            word if is_exclusive(word, LOAD_EXCLUSIVE) => return exclusive_pair(&words),
            // `bl`; and `blr` and `ret`, with or without a signed pointer.
            word if word >> 26 == 0b10_0101 || word & 0xfeff_f000 == 0xd63f_0000 => Flow::Call,
            word if word & 0xffff_f000 == 0xd65f_0000 => Flow::Return,
            ISB | YIELD => Flow::Spin,
            _ => Flow::Plain,
        })
    }

    fn is_exclusive(word: u32, which: u32) -> bool {
        // `casp` has the same bits, but for these two.
        word & EXCLUSIVE == which && word & 0x8020_0000 != 0x0020_0000
    }

    /// A stop between the load and the store makes the store fail, and the loop round them go on for
    /// ever. The pair ends after the store, or at a branch out of it.
    fn exclusive_pair(words: &[u32]) -> Kind {
        let Some(store) = words.iter().position(|&word| is_exclusive(word, STORE_EXCLUSIVE)) else {
            return Kind::Steppable(Flow::Plain);
        };
        let end = Exit { to: 4 * (store as i64 + 1), instructions: store + 1 };
        let branches = words[..store].iter().enumerate().filter_map(|(index, &word)| {
            Some(Exit { to: 4 * (index as i64 + branch(word)?), instructions: index + 1 })
        });
        let out = branches.filter(|exit| !(0..=end.to).contains(&exit.to));
        Kind::Unsteppable(out.chain([end]).collect())
    }

    /// How many instructions a conditional branch jumps: `b.cond` and `cbz`, or `tbz`.
    fn branch(word: u32) -> Option<i64> {
        let bits = match word >> 24 {
            0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => 19,
            0x36 | 0x37 | 0xb6 | 0xb7 => 14,
            _ => return None,
        };
        Some(i64::from((word << (27 - bits)) as i32 >> (32 - bits)))
    }
}
