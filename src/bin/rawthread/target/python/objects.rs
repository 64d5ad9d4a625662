//! Reads the few kinds of Python object that we need: strings, numbers, bytes, and an instance's attributes.

use std::ffi::CStr;

use super::layout::Layout;
use crate::event::Memory;
use crate::target::bounded::{bytes, number, pointer};

/// In characters: that of the longest path. A longer string is cut.
const LONGEST_TEXT: u64 = 4096;
/// The table of lines of a module with a million instructions is shorter.
const LONGEST_BYTES: u64 = 1 << 22;
/// A `Thread` gets its name among its first attributes, after any that a subclass sets before.
const MOST_ATTRIBUTES: u64 = 256;

pub struct Objects {
    pub layout: Layout,
}

/// Where the attributes of an instance are.
struct Attributes {
    /// A `PyDictKeysObject`.
    keys: u64,
    /// An array in the order of the keys, if those are shared with other instances.
    values: Option<u64>,
}

impl Objects {
    fn type_of(&self, memory: &impl Memory, object: u64) -> Option<u64> {
        pointer(memory, object + self.layout.header() - 8)
    }

    /// `None` unless the object's type has this name.
    pub fn is_a(&self, memory: &impl Memory, object: u64, name: &CStr) -> Option<()> {
        let (class, name) = (self.type_of(memory, object)?, name.to_bytes_with_nul());
        (bytes(memory, self.field(memory, class, 8)?, name.len() as u64)? == name).then_some(())
    }

    /// The word at `offset` after the object's header.
    pub fn field(&self, memory: &impl Memory, object: u64, offset: u64) -> Option<u64> {
        pointer(memory, object + self.layout.header() + offset)
    }

    /// A `str`, whose characters follow it, with one, two or four bytes for each.
    pub fn text(&self, memory: &impl Memory, object: u64) -> Option<String> {
        const COMPACT: u64 = 1 << 3;
        const ASCII: u64 = 1 << 4;
        self.is_a(memory, object, c"str")?;
        let Layout { minor, has_gil, .. } = self.layout;
        let body = object + self.layout.header();
        let length = pointer(memory, body)?.min(LONGEST_TEXT);
        let state = number(memory, body + 16, 2)? >> if has_gil || minor < 14 { 2 } else { 8 };
        let width = Some(state & 7).filter(|it| it.is_power_of_two() && state & COMPACT != 0)?;
        let start = match (minor, state & ASCII != 0) {
            (..12, true) => 32,
            (..12, false) => 56,
            (_, true) => 24,
            (_, false) => 40,
        };
        let bytes = bytes(memory, body + start, length * width)?;
        let character = |bytes: &[u8]| {
            let code = bytes.iter().rfold(0, |high, &byte| high << 8 | u32::from(byte));
            char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)
        };
        Some(bytes.chunks(width as usize).map(character).collect())
    }

    /// The contents of a `bytes`.
    pub fn bytes(&self, memory: &impl Memory, object: u64) -> Option<Vec<u8>> {
        self.is_a(memory, object, c"bytes")?;
        let length = self.field(memory, object, 0).filter(|&length| length <= LONGEST_BYTES)?;
        bytes(memory, object + self.layout.header() + 16, length)
    }

    /// An `int` that is known to be positive, and to fit in one digit of 30 bits.
    pub fn small_int(&self, memory: &impl Memory, object: u64) -> Option<i32> {
        self.is_a(memory, object, c"int")?;
        memory.int(object + self.layout.header() + 8)
    }

    /// What `object.__dict__[name]` would be.
    pub fn attribute(&self, memory: &impl Memory, object: u64, name: &str) -> Option<u64> {
        let Attributes { keys, values } = self.attributes(memory, object)?;
        // The entries follow a hash table. Each is a key and a value, and may begin with a hash.
        let (count, entries, has_hash) = if self.layout.minor == 10 {
            let slots = pointer(memory, keys + 8).filter(|&slots| slots < 1 << 16)?;
            let table = if slots < 1 << 8 { slots } else { 2 * slots };
            (pointer(memory, keys + 32)?, keys + 40 + table, true)
        } else {
            let table = 1 << number(memory, keys + 9, 1).filter(|&shift| shift < 32)?;
            (pointer(memory, keys + 24)?, keys + 32 + table, number(memory, keys + 10, 1)? == 0)
        };
        let key = |index: u64| entries + if has_hash { index * 24 + 8 } else { index * 16 };
        let is_wanted = |key| self.text(memory, key).is_some_and(|key| key == name);
        let mut indices = 0..count.min(MOST_ATTRIBUTES);
        let index = indices.find(|&index| pointer(memory, key(index)).is_some_and(is_wanted))?;
        pointer(memory, values.map_or(key(index) + 8, |values| values + index * 8))
    }

    /// From 3.11 an instance gets no dictionary until one is asked for. Its class has the keys.
    fn attributes(&self, memory: &impl Memory, object: u64) -> Option<Attributes> {
        const BASIC_SIZE: u64 = 16;
        const DICTIONARY_OFFSET: u64 = 272;
        let Layout { minor, has_gil, class_keys, .. } = self.layout;
        let class = self.type_of(memory, object)?;
        let before = |bytes| pointer(memory, object.checked_sub(bytes)?);
        let dictionary = match minor {
            10 => pointer(memory, object + self.field(memory, class, DICTIONARY_OFFSET)?)?,
            _ => before(if has_gil { 24 } else { 8 })?,
        };
        // From 3.13 the values follow a word of counts.
        let counts = if minor < 13 { 0 } else { 8 };
        let values = match minor {
            11 if dictionary == 0 => before(32)?,
            12 if dictionary & 1 == 1 => dictionary + 1,
            13.. if dictionary == 0 => object + self.field(memory, class, BASIC_SIZE)?,
            _ => {
                let values = Some(self.field(memory, dictionary, 24)?).filter(|&it| it != 0);
                let keys = self.field(memory, dictionary, 16)?;
                return Some(Attributes { keys, values: values.map(|values| values + counts) });
            }
        };
        Some(Attributes {
            keys: self.field(memory, class, class_keys)?,
            values: Some(values + counts),
        })
    }
}
