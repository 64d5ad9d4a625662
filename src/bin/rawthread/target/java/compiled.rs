//! Compiled code: which blob of the code cache an address is in, and which Java calls it stands for.
//!
//! A compiled method is a blob called an `nmethod`. For each call that it makes, the compiler
//! leaves a `PcDesc`, which leads to a chain of scopes: a method and a bytecode for each method
//! that was inlined there. See HotSpot's `code/nmethod.hpp` and `memory/heap.cpp`.

use anyhow::Result;

use super::classes::Place;
use super::stream::Encoding;
use super::structs::{Field, Structs, c_string};
use crate::event::Memory;
use crate::target::bounded::{number, pointer};

/// The compilers inline 15 calls deep, and more through method handles.
const MOST_SCOPES: usize = 256;

pub struct CodeCache {
    encoding: Encoding,
    heaps: Heaps,
    heap_code: u64,
    heap_map: u64,
    segment_shift: Field,
    low: Field,
    high: Field,
    block_header: u64,
    blob_name: Field,
    frame_words: Field,
    method: Field,
    code: Part,
    deoptimizers: Vec<Part>,
    original_pc: Field,
    descriptions: [Part; 2],
    description_size: u64,
    description_pc: Field,
    description_scope: Field,
    scopes: Part,
    methods: Part,
}

enum Heaps {
    /// JDK 8.
    One(Field),
    Several {
        array: Field,
        length: Field,
        elements: Field,
    },
}

/// How an `nmethod` says where one of its parts begins. Most releases have moved some.
#[derive(Clone, Copy)]
enum Part {
    Address(Field),
    /// From the `nmethod` itself.
    Offset(Field),
    /// From an address in another field.
    Outside(Field, Field),
    /// From an offset in another field.
    Within(Field, Field),
}

impl Part {
    fn of(self, memory: &impl Memory, blob: u64) -> Option<u64> {
        let value = |field: Field| field.of(memory, blob);
        Some(match self {
            Self::Address(address) => value(address)?,
            Self::Offset(offset) => blob + value(offset)?,
            Self::Outside(address, offset) => value(address)? + value(offset)?,
            Self::Within(outer, offset) => blob + value(outer)? + value(offset)?,
        })
    }
}

impl CodeCache {
    pub fn new(structs: &Structs, encoding: Encoding) -> Result<Self> {
        let field = |names| structs.field(names);
        let either = |address, offset| {
            field(address).map(Part::Address).or_else(|_| field(offset).map(Part::Offset))
        };
        let (descriptions, scopes) =
            ("nmethod::_scopes_pcs_offset", "nmethod::_scopes_data_offset");
        // From JDK 23, what the compiler leaves for debugging is outside the code cache.
        let outside = field("nmethod::_immutable_data").ok();
        let (descriptions, scopes) = match outside {
            Some(data) => {
                let scopes = Part::Outside(data, field(scopes)?);
                ([Part::Outside(data, field(descriptions)?), scopes], scopes)
            }
            None => (
                [field(descriptions)?, field("nmethod::_dependencies_offset")?].map(Part::Offset),
                either("CompiledMethod::_scopes_data_begin", scopes)?,
            ),
        };
        let methods = "nmethod::_metadata_offset";
        let methods = match (field("CodeBlob::_mutable_data"), outside) {
            (Ok(data), _) => Part::Outside(data, field("CodeBlob::_relocation_size")?),
            (_, Some(_)) => Part::Within(field("CodeBlob::_data_offset")?, field(methods)?),
            (_, None) => Part::Offset(field(methods)?),
        };
        let mut deoptimizers = vec![either(
            "CompiledMethod::_deopt_handler_begin",
            "nmethod::_deoptimize_offset|nmethod::_deopt_handler_offset|\
             nmethod::_deopt_handler_entry_offset",
        )?];
        deoptimizers.extend(either(
            "CompiledMethod::_deopt_mh_handler_begin",
            "nmethod::_deoptimize_mh_offset|nmethod::_deopt_mh_handler_offset",
        ));
        Ok(Self {
            encoding,
            heaps: match field("CodeCache::_heap") {
                Ok(heap) => Heaps::One(heap),
                _ => Heaps::Several {
                    array: field("CodeCache::_heaps")?,
                    length: field("GrowableArrayBase::_len|GenericGrowableArray::_len")?,
                    elements: field("GrowableArray<int>::_data")?,
                },
            },
            heap_code: structs.offset("CodeHeap::_memory")?,
            heap_map: structs.offset("CodeHeap::_segmap")?,
            segment_shift: field("CodeHeap::_log2_segment_size")?,
            low: field("VirtualSpace::_low")?,
            high: field("VirtualSpace::_high")?,
            block_header: structs.size("HeapBlock")?,
            blob_name: field("CodeBlob::_name")?,
            frame_words: field("CodeBlob::_frame_size")?,
            method: field("nmethod::_method|CompiledMethod::_method")?,
            code: either("CodeBlob::_code_begin", "CodeBlob::_code_offset")?,
            deoptimizers,
            original_pc: field("nmethod::_orig_pc_offset")?,
            descriptions,
            description_size: structs.size("PcDesc")?,
            description_pc: field("PcDesc::_pc_offset")?,
            description_scope: field("PcDesc::_scope_decode_offset")?,
            scopes,
            methods,
        })
    }

    /// The `CodeBlob` that `pc` is in.
    ///
    /// A heap has a map with a byte for each of its segments. That says how many segments to go
    /// back towards the start of the blob, and is 0 there.
    pub fn blob(&self, memory: &impl Memory, pc: u64) -> Option<u64> {
        const FREE: u64 = 0xff;
        const MOST_STEPS: usize = 4096;
        let (heap, low) = self.heaps(memory)?.into_iter().find_map(|heap| {
            let space = heap + self.heap_code;
            let code = self.low.of(memory, space)?..self.high.of(memory, space)?;
            code.contains(&pc).then_some((heap, code.start))
        })?;
        let shift = self.segment_shift.of(memory, heap).filter(|&shift| shift < 32)?;
        let map = self.low.of(memory, heap + self.heap_map)?;
        let mut segment = (pc - low) >> shift;
        for _ in 0..MOST_STEPS {
            match number(memory, map + segment, 1)? {
                0 => return Some(low + (segment << shift) + self.block_header),
                FREE => break,
                back => segment = segment.checked_sub(back)?,
            }
        }
        None
    }

    fn heaps(&self, memory: &impl Memory) -> Option<Vec<u64>> {
        const MOST_HEAPS: u64 = 8;
        match self.heaps {
            Heaps::One(heap) => Some(vec![heap.get(memory)?]),
            Heaps::Several { array, length, elements } => {
                let array = array.get(memory)?;
                let (first, length) = (elements.of(memory, array)?, length.of(memory, array)?);
                (0..length.min(MOST_HEAPS)).map(|it| pointer(memory, first + it * 8)).collect()
            }
        }
    }

    /// In bytes. Each blob has frames of one size, or makes none.
    pub fn frame_size(&self, memory: &impl Memory, blob: u64) -> Option<u64> {
        self.frame_words
            .of(memory, blob)
            .filter(|words| (1..1 << 24).contains(words))
            .map(|it| it * 8)
    }

    /// The method that `blob` was compiled from. `None` for a blob of the JVM's own.
    pub fn method(&self, memory: &impl Memory, blob: u64) -> Option<u64> {
        let name = c_string(memory, self.blob_name.of(memory, blob)?)?;
        name.ends_with("nmethod").then(|| self.method.of(memory, blob))?
    }

    /// The Java calls that are under way in the frame at `stack_pointer`, which will go on at `pc`.
    /// The innermost is first. A blob of the JVM's own has none.
    pub fn places(
        &self,
        memory: &impl Memory,
        blob: u64,
        mut pc: u64,
        stack_pointer: u64,
    ) -> Option<Vec<Place>> {
        let method = || self.method.of(memory, blob);
        match &*c_string(memory, self.blob_name.of(memory, blob)?)? {
            "nmethod" => {}
            "native nmethod" => return Some(vec![Place { method: method()?, bytecode: None }]),
            _ => return Some(Vec::new()),
        }
        // When compiled code is thrown away, each frame of it is made to return to a handler, and
        // keeps its true return address in a slot.
        if self.deoptimizers.iter().any(|handler| handler.of(memory, blob) == Some(pc)) {
            pc = pointer(memory, stack_pointer + self.original_pc.of(memory, blob)?)?;
        }
        let places = self.inlined(memory, blob, self.scope(memory, blob, pc)?)?;
        // Only a chain that was read rightly ends in the method that was compiled.
        (places.last()?.method == method()?).then_some(places)
    }

    /// The innermost scope of the call that returns to `pc`. The descriptions are in order of `pc`.
    fn scope(&self, memory: &impl Memory, blob: u64, pc: u64) -> Option<u64> {
        let wanted = pc.checked_sub(self.code.of(memory, blob)?)?;
        let [start, end] = self.descriptions.map(|part| part.of(memory, blob));
        // The first is a sentinel.
        let mut range = 1..end?.checked_sub(start?)? / self.description_size;
        while !range.is_empty() {
            let middle = range.start.midpoint(range.end);
            let description = start? + middle * self.description_size;
            match self.description_pc.of(memory, description)? {
                pc if pc < wanted => range.start = middle + 1,
                pc if pc > wanted => range.end = middle,
                _ => return self.description_scope.of(memory, description),
            }
        }
        None
    }

    /// Each scope gives its caller's, then its method and its bytecode, both counted from 1.
    fn inlined(&self, memory: &impl Memory, blob: u64, mut scope: u64) -> Option<Vec<Place>> {
        let (scopes, methods) = (self.scopes.of(memory, blob)?, self.methods.of(memory, blob)?);
        let mut places = Vec::new();
        while scope != 0 && places.len() < MOST_SCOPES {
            let mut stream = self.encoding.stream(memory, scopes + scope);
            let [caller, method, bytecode] = [(); 3].map(|()| stream.unsigned().map(u64::from));
            places.push(Place {
                method: pointer(memory, methods + method?.checked_sub(1)? * 8)?,
                // 0 is the entry of a synchronized method.
                bytecode: Some(bytecode?.saturating_sub(1)),
            });
            scope = caller?;
        }
        (scope == 0).then_some(places)
    }
}
