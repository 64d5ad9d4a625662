//! What HotSpot keeps of a class file: the names of a class, its methods and fields, and its lines.
//!
//! ```text
//! Method -> ConstMethod -> ConstantPool -> InstanceKlass -> the class's name, its fields
//!           bytecodes,     the names of methods,
//!           line table     fields and the source file
//! ```
//!
//! None of these is in the Java heap, so no collector moves them.

use anyhow::Result;

use super::stream::Encoding;
use super::structs::{Field, Structs};
use crate::event::{Frame, Language, Memory};
use crate::target::bounded::{bytes, number, pointer};

/// In bytes. Generated names reach a few hundred.
const LONGEST_SYMBOL: u64 = 4096;
/// A class file counts its fields, and a method's lines, in 16 bits.
const MOST_ENTRIES: u64 = u16::MAX as u64;

/// A place in a method: a `Method*`, and the index of a bytecode in it, if that is known.
#[derive(Clone, Copy)]
pub struct Place {
    pub method: u64,
    pub bytecode: Option<u64>,
}

pub struct Classes {
    encoding: Encoding,
    const_method: Field,
    const_method_size: u64,
    code_size: Field,
    method_flags: Field,
    has_lines: u64,
    method_name: Field,
    method_pool: Field,
    pool_size: u64,
    pool_tags: Field,
    pool_holder: Field,
    source_file: SourceFile,
    class_name: Field,
    class_pool: Field,
    fields: Fields,
    symbol_length: Field,
    symbol_body: u64,
    /// Where the elements of an `Array<u1>` or `Array<u2>` begin.
    array_data: u64,
}

/// Where the pool's index of the source file's name is kept.
enum SourceFile {
    InClass(Field),
    /// From JDK 15.
    InPool(Field),
}

enum Fields {
    /// Six 16-bit numbers for each field.
    Table { table: Field, count: Field },
    /// From JDK 21.
    Stream(Field),
}

impl Classes {
    pub fn new(structs: &Structs, encoding: Encoding) -> Result<Self> {
        let has_lines = "ConstMethod::_has_linenumber_table|\
                         ConstMethodFlags::_misc_has_linenumber_table";
        Ok(Self {
            encoding,
            const_method: structs.field("Method::_constMethod")?,
            const_method_size: structs.size("ConstMethod")?,
            code_size: structs.field("ConstMethod::_code_size")?,
            method_flags: structs.field("ConstMethod::_flags|ConstMethod::_flags._flags")?,
            has_lines: structs.constant(has_lines)? as u64,
            method_name: structs.field("ConstMethod::_name_index")?,
            method_pool: structs.field("ConstMethod::_constants")?,
            pool_size: structs.size("ConstantPool")?,
            pool_tags: structs.field("ConstantPool::_tags")?,
            pool_holder: structs.field("ConstantPool::_pool_holder")?,
            source_file: match structs.field("ConstantPool::_source_file_name_index") {
                Ok(field) => SourceFile::InPool(field),
                _ => SourceFile::InClass(structs.field("InstanceKlass::_source_file_name_index")?),
            },
            class_name: structs.field("Klass::_name")?,
            class_pool: structs.field("InstanceKlass::_constants")?,
            fields: match structs.field("InstanceKlass::_fieldinfo_stream") {
                Ok(stream) => Fields::Stream(stream),
                _ => Fields::Table {
                    table: structs.field("InstanceKlass::_fields")?,
                    count: structs.field("InstanceKlass::_java_fields_count")?,
                },
            },
            symbol_length: structs.field("Symbol::_length")?,
            symbol_body: structs.offset("Symbol::_body")?,
            array_data: structs.offset("Array<u1>::_data")?,
        })
    }

    /// The place that the interpreter is at, from its pointer into the method's bytecodes.
    pub fn place(&self, memory: &impl Memory, method: u64, pointer: u64) -> Option<Place> {
        let bytecodes = self.const_method.of(memory, method)? + self.const_method_size;
        // While it collects, JDK 8 may keep the index itself.
        Some(Place { method, bytecode: Some(pointer.checked_sub(bytecodes).unwrap_or(pointer)) })
    }

    /// `None` if `place` is in no method.
    pub fn frame(&self, memory: &impl Memory, place: Place) -> Option<Frame> {
        let method = self.const_method.of(memory, place.method)?;
        let pool = self.method_pool.of(memory, method)?;
        let class = self.pool_holder.of(memory, pool)?;
        let class_name = self.name(memory, class)?;
        let name = self.pool_text(memory, pool, self.method_name.of(memory, method)?)?;
        let file = match self.source_file {
            SourceFile::InClass(index) => index.of(memory, class),
            SourceFile::InPool(index) => index.of(memory, pool),
        };
        // A native method has no bytecodes.
        let code_size = self.code_size.of(memory, method)?;
        let bytecode = place.bytecode.filter(|&index| index < code_size);
        let lines = method + self.const_method_size + code_size;
        let has_lines = self.method_flags.of(memory, method)? & self.has_lines != 0;
        Some(Frame {
            function: Some(format!("{class_name}.{name}").into()),
            file: file.and_then(|index| self.pool_text(memory, pool, index)).map(Into::into),
            line: bytecode.filter(|_| has_lines).and_then(|index| self.line(memory, lines, index)),
            module: None,
            address: bytecode.unwrap_or(0),
            language: Some(Language::Java),
        })
    }

    /// `java.lang.String`.
    pub fn name(&self, memory: &impl Memory, class: u64) -> Option<String> {
        let name = self.symbol(memory, self.class_name.of(memory, class)?)?;
        // HotSpot ends the name of a hidden class with its address, which no two runs share.
        Some(name.split("+0x").next()?.replace('/', "."))
    }

    /// The line table gives where each line starts, as steps from the entry before, in any order.
    fn line(&self, memory: &impl Memory, table: u64, bytecode: u64) -> Option<u32> {
        const END: u8 = 0;
        const LONG_STEP: u8 = 0xff;
        let mut stream = self.encoding.stream(memory, table);
        let (mut start, mut line, mut nearest) = (0_i64, 0_i64, None);
        for _ in 0..=MOST_ENTRIES {
            let (bytecodes, lines) = match stream.byte()? {
                END => return u32::try_from(nearest.map(|(_, line)| line)?).ok(),
                LONG_STEP => (stream.signed()?, stream.signed()?),
                both => (i32::from(both >> 3), i32::from(both & 7)),
            };
            start += i64::from(bytecodes);
            line += i64::from(lines);
            if start == bytecode as i64 {
                return u32::try_from(line).ok();
            }
            if start < bytecode as i64 && nearest.is_none_or(|(nearest, _)| start >= nearest) {
                nearest = Some((start, line));
            }
        }
        None
    }

    /// Where the objects of `class` have the field `name`, which the class itself declares.
    pub fn field_offset(&self, memory: &impl Memory, class: u64, name: &str) -> Option<u64> {
        let pool = self.class_pool.of(memory, class)?;
        let is_wanted = |index| self.pool_text(memory, pool, index).is_some_and(|it| it == name);
        match self.fields {
            Fields::Table { table, count } => {
                let first = table.of(memory, class)? + self.array_data;
                let rows = 0..count.of(memory, class)?.min(MOST_ENTRIES);
                let mut rows = rows.map(|row| first + row * 12);
                let row = rows.find(|row| number(memory, row + 2, 2).is_some_and(is_wanted))?;
                // The last two numbers are the offset, above a tag of two bits.
                Some(number(memory, row + 8, 4)? >> 2)
            }
            Fields::Stream(stream) => {
                /// Initialized, generic and contended: each of these flags adds a number.
                const OPTIONAL: u32 = 0b10101;
                let start = stream.of(memory, class)? + self.array_data;
                let mut stream = self.encoding.stream(memory, start);
                let (declared, _injected) = (stream.unsigned()?, stream.unsigned()?);
                for _ in 0..u64::from(declared).min(MOST_ENTRIES) {
                    let [name, _type, offset, _access, flags] = [(); 5].map(|()| stream.unsigned());
                    if is_wanted(name?.into()) {
                        return offset.map(u64::from);
                    }
                    for _ in 0..(flags? & OPTIONAL).count_ones() {
                        stream.unsigned()?;
                    }
                }
                None
            }
        }
    }

    /// The pool's own tag must say that the entry is text, which little else in memory would.
    fn pool_text(&self, memory: &impl Memory, pool: u64, index: u64) -> Option<String> {
        const UTF8: u64 = 1;
        let index = u64::from(u16::try_from(index).ok()?);
        let tags = self.pool_tags.of(memory, pool)? + self.array_data;
        number(memory, tags + index, 1).filter(|&tag| tag == UTF8)?;
        self.symbol(memory, pointer(memory, pool + self.pool_size + index * 8)?)
    }

    fn symbol(&self, memory: &impl Memory, symbol: u64) -> Option<String> {
        let length = self.symbol_length.of(memory, symbol)?;
        let length = Some(length).filter(|length| (1..=LONGEST_SYMBOL).contains(length))?;
        from_class_file(&bytes(memory, symbol + self.symbol_body, length)?)
    }
}

/// A class file's text is UTF-16, with each unit written as UTF-8 would write a character.
fn from_class_file(mut bytes: &[u8]) -> Option<String> {
    let bits = |byte: u8, count: u8| u16::from(byte & ((1 << count) - 1));
    let mut units = Vec::with_capacity(bytes.len());
    while !bytes.is_empty() {
        let (unit, length) = match *bytes {
            [a @ 1..0x80, ..] => (bits(a, 7), 1),
            [a @ 0xc0..0xe0, b @ 0x80..0xc0, ..] => (bits(a, 5) << 6 | bits(b, 6), 2),
            [a @ 0xe0..0xf0, b @ 0x80..0xc0, c @ 0x80..0xc0, ..] => {
                (bits(a, 4) << 12 | bits(b, 6) << 6 | bits(c, 6), 3)
            }
            _ => return None,
        };
        units.push(unit);
        bytes = &bytes[length..];
    }
    Some(String::from_utf16_lossy(&units))
}
