//! HotSpot's compressed numbers, in which it keeps lines, inlined calls and the fields of classes.
//!
//! The code is UNSIGNED5: a number takes one to five bytes, and a small byte is its last. See
//! HotSpot's `utilities/unsigned5.hpp`.

use crate::event::Memory;

/// Which bytes the code uses. From JDK 20 it leaves 0 out, and every byte is one larger.
#[derive(Clone, Copy)]
pub enum Encoding {
    WithZero,
    WithoutZero,
}

pub struct Stream<'a, M> {
    memory: &'a M,
    encoding: Encoding,
    /// Where the bytes after those in `buffer` lie.
    address: u64,
    buffer: [u8; 128],
    unread: std::ops::Range<usize>,
}

impl Encoding {
    pub fn of_release(release: u64) -> Self {
        if release < 20 { Self::WithZero } else { Self::WithoutZero }
    }

    pub fn stream<M>(self, memory: &M, address: u64) -> Stream<'_, M> {
        Stream { memory, encoding: self, address, buffer: [0; 128], unread: 0..0 }
    }
}

impl<M: Memory> Stream<'_, M> {
    pub fn byte(&mut self) -> Option<u8> {
        if self.unread.is_empty() {
            self.unread = 0..self.memory.read(self.address, &mut self.buffer);
            self.address += self.unread.end as u64;
        }
        Some(self.buffer[self.unread.next()?])
    }

    pub fn unsigned(&mut self) -> Option<u32> {
        /// A byte from here up has another after it.
        const HIGH: u8 = 192;
        let least = match self.encoding {
            Encoding::WithZero => 0,
            Encoding::WithoutZero => 1,
        };
        let mut sum = 0_u32;
        for place in 0..5 {
            let byte = self.byte()?;
            sum = sum.wrapping_add(u32::from(byte.checked_sub(least)?) << (6 * place));
            if byte < HIGH {
                break;
            }
        }
        Some(sum)
    }

    /// The lowest bit is the sign.
    pub fn signed(&mut self) -> Option<i32> {
        let number = self.unsigned()?;
        Some((number >> 1) as i32 ^ -((number & 1) as i32))
    }
}
