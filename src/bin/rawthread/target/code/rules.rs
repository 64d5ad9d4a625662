//! A module's call frame information: for each instruction, where its caller's registers are.

use std::collections::HashMap;
use std::iter;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EndianSlice, LittleEndian, Register,
    RegisterRule, UnwindContext, UnwindSection, Vendor,
};
use object::read::elf::ElfFile64;
use object::{Object, ObjectSection};

use crate::event::Span;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// The DWARF numbers of the stack pointer, the frame pointer and the return address.
const NUMBERS: [Register; 3] = if cfg!(target_arch = "x86_64") {
    [gimli::X86_64::RSP, gimli::X86_64::RBP, gimli::X86_64::RA]
} else {
    [gimli::AArch64::SP, gimli::AArch64::X29, gimli::AArch64::X30]
};
const VENDOR: Vendor = if cfg!(target_arch = "x86_64") { Vendor::Default } else { Vendor::AArch64 };

#[derive(Clone, Copy)]
pub enum Rule {
    /// The caller's stack pointer is `offset` from a register. A saved register is at an offset
    /// from that; one that is `None` was left as it was.
    Frame { base: Base, offset: i64, return_address: Option<i64>, frame_pointer: Option<i64> },
    /// The thread began here.
    Outermost,
    /// The rule is a DWARF expression, as for a function that realigns its stack.
    Computed,
}

#[derive(Clone, Copy)]
pub enum Base {
    StackPointer,
    FramePointer,
}

pub struct Rules {
    /// `.eh_frame`, which most compilers write.
    eh: Table,
    /// `.debug_frame`, which Go and a musl with debug information have in its place.
    debug: Table,
    bases: BaseAddresses,
    found: HashMap<u64, Option<Rule>>,
}

struct Table {
    bytes: Vec<u8>,
    /// Each function, and the offset of its entry, in the order of their addresses.
    entries: Vec<(Span, usize)>,
}

impl Rules {
    pub fn read(elf: &ElfFile64) -> Self {
        let bytes = |name| Some(elf.section_by_name(name)?.uncompressed_data().ok()?.into_owned());
        let address = |name| elf.section_by_name(name).map_or(0, |section| section.address());
        let bases =
            BaseAddresses::default().set_eh_frame(address(".eh_frame")).set_text(address(".text"));
        let [eh, debug] = [".eh_frame", ".debug_frame"].map(|name| bytes(name).unwrap_or_default());
        Self {
            eh: Table { entries: index(&eh_frame(&eh), &bases), bytes: eh },
            debug: Table { entries: index(&debug_frame(&debug), &bases), bytes: debug },
            bases,
            found: HashMap::new(),
        }
    }

    /// `None` if the module does not describe this instruction.
    pub fn at(&mut self, address: u64) -> Option<Rule> {
        let Self { eh, debug, bases, found } = self;
        *found.entry(address).or_insert_with(|| {
            let in_eh = || rule(&eh_frame(&eh.bytes), bases, eh.entry(address)?, address);
            in_eh()
                .or_else(|| rule(&debug_frame(&debug.bytes), bases, debug.entry(address)?, address))
        })
    }
}

impl Table {
    fn entry(&self, address: u64) -> Option<usize> {
        let before = self.entries.partition_point(|(span, _)| span.start <= address);
        let (span, offset) = self.entries[..before].last()?;
        span.contains(&address).then_some(*offset)
    }
}

fn eh_frame(bytes: &[u8]) -> EhFrame<Bytes<'_>> {
    let mut section = EhFrame::new(bytes, LittleEndian);
    section.set_vendor(VENDOR);
    section
}

fn debug_frame(bytes: &[u8]) -> DebugFrame<Bytes<'_>> {
    let mut section = DebugFrame::new(bytes, LittleEndian);
    section.set_vendor(VENDOR);
    section
}

fn index<'a, S: UnwindSection<Bytes<'a>>>(
    section: &S,
    bases: &BaseAddresses,
) -> Vec<(Span, usize)> {
    let mut all = section.entries(bases);
    let functions = iter::from_fn(|| all.next().ok()?).filter_map(|entry| {
        let CieOrFde::Fde(partial) = entry else { return None };
        let entry = partial.parse(S::cie_from_offset).ok()?;
        Some((entry.initial_address()..entry.end_address(), entry.offset()))
    });
    let mut functions: Vec<_> = functions.collect();
    functions.sort_unstable_by_key(|(span, _)| (span.start, span.end));
    functions
}

fn rule<'a, S: UnwindSection<Bytes<'a>>>(
    section: &S,
    bases: &BaseAddresses,
    entry: usize,
    address: u64,
) -> Option<Rule> {
    let [sp, fp, return_address] = NUMBERS;
    let entry = section.fde_from_offset(bases, entry.into(), S::cie_from_offset).ok()?;
    let mut context = UnwindContext::new();
    let row = entry.unwind_info_for_address(section, bases, &mut context, address).ok()?;
    let saved = |register| match row.register(register) {
        Some(RegisterRule::Offset(offset)) => Some(offset),
        _ => None,
    };
    let (base, offset) = match *row.cfa() {
        _ if row.register(return_address) == Some(RegisterRule::Undefined) => {
            return Some(Rule::Outermost);
        }
        CfaRule::RegisterAndOffset { register, offset } if register == sp => {
            (Base::StackPointer, offset)
        }
        CfaRule::RegisterAndOffset { register, offset } if register == fp => {
            (Base::FramePointer, offset)
        }
        _ => return Some(Rule::Computed),
    };
    Some(Rule::Frame {
        base,
        offset,
        return_address: saved(return_address),
        frame_pointer: saved(fp),
    })
}
