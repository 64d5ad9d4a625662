//! Reads a thread's name, and what it has parked on, out of the Java heap.
//!
//! ```text
//! JavaThread -> java.lang.Thread -name-> java.lang.String -value-> byte[]
//!           <-eetop-
//! ```
//!
//! A collector may move these objects while we read. So each must be of the class that we expect,
//! the `Thread` must point back, and two readings must agree.

use anyhow::{Context, Result};

use super::classes::Classes;
use super::structs::{Field, Structs};
use super::zgc::Zgc;
use crate::event::Memory;
use crate::target::bounded::{bytes, number, pointer};

/// In characters. A longer name is cut.
const LONGEST_NAME: u64 = 1024;

pub struct Heap {
    references: References,
    header: Header,
    thread_object: u64,
    /// From JDK 16, the JVM refers to an object by a handle, which points at the reference.
    is_handle: bool,
    layout_helper: Field,
    string_class: u64,
    /// The offsets of the Java fields of these names.
    eetop: u64,
    name: u64,
    park_blocker: u64,
    value: u64,
    /// From JDK 9, a string is in Latin-1 if this field is 0.
    coder: Option<u64>,
}

/// How a field of an object refers to another object.
enum References {
    Plain,
    Compressed(Compression),
    Zgc(Zgc),
}

/// How an object gives its class. The first word is the mark word.
#[derive(Clone, Copy)]
enum Header {
    /// In the second word.
    Plain,
    /// In 32 bits after the mark word.
    Compressed(Compression),
    /// In the top 22 bits of the mark word: `-XX:+UseCompactObjectHeaders`.
    Compact(Compression),
}

#[derive(Clone, Copy)]
struct Compression {
    base: u64,
    shift: u64,
}

impl Compression {
    /// `class` is where JDK 13 and later keep the two numbers, and `name` what older ones call them.
    fn read(memory: &impl Memory, structs: &Structs, class: &str, name: &str) -> Result<Self> {
        let value = |part| {
            let names = format!("{class}::{part}|{class}::{name}.{part}|Universe::{name}.{part}");
            structs.field(&names)?.get(memory).context("its heap cannot be read")
        };
        Ok(Self { base: value("_base")?, shift: value("_shift")? % 16 })
    }

    fn expand(self, narrow: u64) -> u64 {
        self.base + (narrow << self.shift)
    }
}

impl Heap {
    /// The JVM must have started its first thread, since it settles all this as it starts.
    pub fn new(memory: &impl Memory, structs: &Structs, classes: &Classes) -> Result<Self> {
        let [uses_zgc, compresses_references, compresses_classes, is_compact] = structs.options(
            memory,
            [
                "UseZGC",
                "UseCompressedOops",
                "UseCompressedClassPointers",
                "UseCompactObjectHeaders",
            ],
        )?;
        let compression = |class, name| Compression::read(memory, structs, class, name);
        let class_compression = compression("CompressedKlassPointers", "_narrow_klass")?;
        let class = |name| {
            let names = format!(
                "vmClasses::_klasses[static_cast<int>(vmClassID::{name}_klass_knum)]|\
                 SystemDictionary::_well_known_klasses[SystemDictionary::{name}_klass_knum]"
            );
            structs.field(&names)?.get(memory).context("its classes cannot be read")
        };
        let (thread_class, string_class) = (class("Thread")?, class("String")?);
        let offset = |class, name| {
            classes.field_offset(memory, class, name).with_context(|| format!("no field is {name}"))
        };
        Ok(Self {
            references: match (uses_zgc, compresses_references) {
                (true, _) => References::Zgc(Zgc::new(memory, structs)?),
                (_, true) => References::Compressed(compression("CompressedOops", "_narrow_oop")?),
                _ => References::Plain,
            },
            header: match (is_compact, compresses_classes) {
                (true, _) => Header::Compact(class_compression),
                (_, true) => Header::Compressed(class_compression),
                _ => Header::Plain,
            },
            thread_object: structs.offset("JavaThread::_threadObj")?,
            is_handle: structs.type_of("JavaThread::_threadObj")? == "OopHandle",
            layout_helper: structs.field("Klass::_layout_helper")?,
            string_class,
            eetop: offset(thread_class, "eetop")?,
            name: offset(thread_class, "name")?,
            park_blocker: offset(thread_class, "parkBlocker")?,
            value: offset(string_class, "value")?,
            coder: offset(string_class, "coder").ok(),
        })
    }

    /// What `Thread.getName()` would return, for the `JavaThread` at `thread`.
    pub fn thread_name(&self, memory: &impl Memory, thread: u64) -> Option<String> {
        const TRIES: usize = 3;
        let read = || self.name_once(memory, thread);
        (0..TRIES).find_map(|_| read().filter(|name| read().as_ref() == Some(name)))
    }

    /// The object that the `JavaThread` at `thread` gave to `LockSupport.park`.
    pub fn park_blocker(&self, memory: &impl Memory, thread: u64) -> Option<u64> {
        self.follow(memory, self.object_of(memory, thread)? + self.park_blocker)
    }

    /// The `JavaThread` of `object`, if that is a `Thread` that is alive.
    pub fn java_thread(&self, memory: &impl Memory, object: u64) -> Option<u64> {
        let thread = pointer(memory, object + self.eetop)?;
        (self.object_of(memory, thread)? == object).then_some(thread)
    }

    /// The object that the JVM's own field at `address` refers to.
    pub fn root(&self, memory: &impl Memory, address: u64) -> Option<u64> {
        let reference = if self.is_handle { pointer(memory, address)? } else { address };
        match &self.references {
            References::Zgc(zgc) => zgc.object(memory, memory.word(reference)?),
            // Only references within the heap are compressed.
            _ => pointer(memory, reference),
        }
    }

    /// The `Thread` of the `JavaThread` at `thread`.
    fn object_of(&self, memory: &impl Memory, thread: u64) -> Option<u64> {
        let object = self.root(memory, thread + self.thread_object)?;
        (pointer(memory, object + self.eetop)? == thread).then_some(object)
    }

    fn name_once(&self, memory: &impl Memory, thread: u64) -> Option<String> {
        let string = self.follow(memory, self.object_of(memory, thread)? + self.name)?;
        self.class(memory, string).filter(|&class| class == self.string_class)?;
        let is_latin1 = match self.coder {
            Some(coder) => number(memory, string + coder, 1)? == 0,
            None => false,
        };
        let bytes = self.elements(memory, self.follow(memory, string + self.value)?)?;
        let units: Vec<u16> = match is_latin1 {
            true => bytes.into_iter().map(u16::from).collect(),
            false => bytes.as_chunks().0.iter().map(|&unit| u16::from_ne_bytes(unit)).collect(),
        };
        Some(String::from_utf16_lossy(&units[..units.len().min(LONGEST_NAME as usize)]))
    }

    /// The object that the field at `address` refers to.
    pub fn follow(&self, memory: &impl Memory, address: u64) -> Option<u64> {
        match &self.references {
            References::Plain => pointer(memory, address),
            References::Compressed(how) => {
                Some(how.expand(number(memory, address, 4).filter(|&it| it != 0)?))
            }
            References::Zgc(zgc) => zgc.object(memory, memory.word(address)?),
        }
    }

    pub fn class(&self, memory: &impl Memory, object: u64) -> Option<u64> {
        match self.header {
            Header::Plain => pointer(memory, object + 8),
            Header::Compressed(how) => Some(how.expand(number(memory, object + 8, 4)?)),
            Header::Compact(how) => Some(how.expand(memory.word(object)? >> 42)),
        }
    }

    /// The contents of a `byte[]` or a `char[]`, up to what the longest name needs.
    fn elements(&self, memory: &impl Memory, array: u64) -> Option<Vec<u8>> {
        const OF_PRIMITIVES: u8 = 0xc0;
        const CHAR: u8 = 5;
        const BYTE: u8 = 8;
        let layout = self.layout_helper.of(memory, self.class(memory, array)?)? as u32;
        let [OF_PRIMITIVES, header_size, CHAR | BYTE, shift @ (0 | 1)] = layout.to_be_bytes()
        else {
            return None;
        };
        let after_class = match self.header {
            Header::Plain => 16,
            Header::Compressed(_) => 12,
            Header::Compact(_) => 8,
        };
        let size = number(memory, array + after_class, 4)? << shift;
        bytes(memory, array + u64::from(header_size), size.min(2 * LONGEST_NAME))
    }
}
