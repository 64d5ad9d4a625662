//! HotSpot's description of its own C++ structures.
//!
//! For its debugger, `libjvm.so` exports tables of the fields, types and constants of the very
//! build that is running. So no offset is written down here, only names. The tables are made in
//! HotSpot's `runtime/vmStructs.cpp`.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};

use crate::event::Memory;
use crate::target::bounded::{number, pointer};

/// A real table has about a thousand entries, of under 64 bytes.
const MOST_ENTRIES: u64 = 20_000;
const LONGEST_NAME: usize = 160;

/// The address in the process of a symbol that `libjvm.so` exports.
pub type Exports<'a> = &'a mut dyn FnMut(&str) -> Option<u64>;

/// Where a number or a pointer lies in a structure. A static member lies at an offset from 0.
#[derive(Clone, Copy)]
pub struct Field {
    pub offset: u64,
    size: u64,
}

pub struct Structs {
    /// By `Class::member`: the name of its type, and its offset or address.
    members: HashMap<String, (String, u64)>,
    sizes: HashMap<String, u64>,
    constants: HashMap<String, i32>,
}

impl Field {
    /// The member of the structure at `base`, without a sign.
    pub fn of(self, memory: &impl Memory, base: u64) -> Option<u64> {
        number(memory, (base != 0).then_some(base + self.offset)?, self.size)
    }

    /// The value of a static member.
    pub fn get(self, memory: &impl Memory) -> Option<u64> {
        number(memory, self.offset, self.size)
    }
}

impl Structs {
    pub fn read(memory: &impl Memory, exports: Exports) -> Result<Self> {
        let mut structs =
            Self { members: HashMap::new(), sizes: HashMap::new(), constants: HashMap::new() };
        let text = |column| c_string(memory, pointer(memory, column)?);

        let columns = ["TypeName", "FieldName", "TypeString", "IsStatic", "Offset", "Address"];
        for [class, member, kind, is_static, offset, address] in
            table(memory, exports, "Struct", columns)?
        {
            let place = if memory.int(is_static) == Some(0) { offset } else { address };
            if let (Some(class), Some(member), Some(place)) =
                (text(class), text(member), pointer(memory, place))
            {
                let kind = text(kind).unwrap_or_default();
                structs.members.insert(format!("{class}::{member}"), (kind, place));
            }
        }
        for [name, size] in table(memory, exports, "Type", ["TypeName", "Size"])? {
            structs.sizes.extend(text(name).zip(number(memory, size, 4)));
        }
        for [name, value] in table(memory, exports, "IntConstant", ["Name", "Value"])? {
            structs.constants.extend(text(name).zip(memory.int(value)));
        }
        Ok(structs)
    }

    /// A member by any of the names that it has had, written `Class::old|Class::new`.
    fn member(&self, names: &str) -> Result<&(String, u64)> {
        let found = names.split('|').find_map(|name| self.members.get(name));
        found.with_context(|| format!("it does not describe {names}"))
    }

    pub fn offset(&self, names: &str) -> Result<u64> {
        Ok(self.member(names)?.1)
    }

    pub fn type_of(&self, names: &str) -> Result<&str> {
        Ok(&self.member(names)?.0)
    }

    pub fn field(&self, names: &str) -> Result<Field> {
        let (kind, offset) = self.member(names)?;
        // A member with no type is a `void*`.
        let is_pointer = kind.is_empty() || kind.contains('*');
        let size = if is_pointer { 8 } else { self.size(kind.trim_start_matches("const "))? };
        ensure!(size <= 8, "its {names} is no number");
        Ok(Field { offset: *offset, size })
    }

    pub fn size(&self, names: &str) -> Result<u64> {
        let found = names.split('|').find_map(|name| self.sizes.get(name).copied());
        found.filter(|&size| size > 0).with_context(|| format!("it gives no size for {names}"))
    }

    pub fn constant(&self, names: &str) -> Result<i32> {
        let found = names.split('|').find_map(|name| self.constants.get(name).copied());
        found.with_context(|| format!("it gives no value for {names}"))
    }

    /// The release, such as 17. JDK 8 has HotSpot 25, and is told by a number that it lacks.
    pub fn release(&self, memory: &impl Memory) -> Result<u64> {
        if self.member("Abstract_VM_Version::_vm_security_version").is_err() {
            return Ok(8);
        }
        let major = self.field("Abstract_VM_Version::_vm_major_version")?;
        major.get(memory).context("its version cannot be read")
    }

    /// Which of the `-XX:+` options are on, whether the user or the JVM chose them.
    pub fn options<const N: usize>(
        &self,
        memory: &impl Memory,
        wanted: [&str; N],
    ) -> Result<[bool; N]> {
        let field = |name| self.field(&format!("JVMFlag::{name}|Flag::{name}"));
        let (name, value) = (field("_name")?, field("_addr")?);
        let table = field("flags")?.get(memory).zip(field("numFlags")?.get(memory));
        let (first, count) = table.context("its options cannot be read")?;
        let size = self.size("JVMFlag|Flag")?;
        let mut are_on = [false; N];
        for option in (0..count.min(MOST_ENTRIES)).map(|index| first + index * size) {
            let name = name.of(memory, option).and_then(|name| c_string(memory, name));
            if let Some(index) = wanted.iter().position(|&it| Some(it) == name.as_deref()) {
                let value = value.of(memory, option).and_then(|at| number(memory, at, 1));
                are_on[index] = value.context("its options cannot be read")? != 0;
            }
        }
        Ok(are_on)
    }
}

/// The address of each of the `columns` in each row. The first column is null after the last row.
fn table<const N: usize>(
    memory: &impl Memory,
    exports: Exports,
    kind: &str,
    columns: [&str; N],
) -> Result<Vec<[u64; N]>> {
    let mut exported = |ending: &str, size| {
        let name = format!("gHotSpotVM{kind}{ending}");
        let value = exports(&name).and_then(|address| number(memory, address, size));
        value.with_context(|| format!("it does not export {name}"))
    };
    let (first, stride) = (exported("s", 8)?, exported("EntryArrayStride", 2)?);
    let mut offsets = [0; N];
    for (offset, column) in offsets.iter_mut().zip(columns) {
        *offset = exported(&format!("Entry{column}Offset"), 2)?;
    }
    let rows = (0..MOST_ENTRIES).map(|row| offsets.map(|offset| first + row * stride + offset));
    Ok(rows.take_while(|row| pointer(memory, row[0]).is_some_and(|name| name != 0)).collect())
}

pub fn c_string(memory: &impl Memory, address: u64) -> Option<String> {
    let mut bytes = [0; LONGEST_NAME];
    let length = memory.read(address, &mut bytes);
    Some(std::ffi::CStr::from_bytes_until_nul(&bytes[..length]).ok()?.to_str().ok()?.to_owned())
}
