//! A copy of the unwind tables of one program or library, which may be unloaded or overwritten.

use std::collections::HashMap;
use std::iter;
use std::ops::Range;
use std::sync::Arc;

use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, LittleEndian,
    UnwindContext, UnwindSection, Vendor,
};

use super::process::Site;
use super::rule::Rule;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// On aarch64, tables have an instruction more, for return addresses that are signed.
const VENDOR: Vendor = if cfg!(target_arch = "x86_64") { Vendor::Default } else { Vendor::AArch64 };

/// Some bytes of a program or library.
#[derive(Debug, Default)]
pub struct Section {
    /// Of the first.
    pub address: u64,
    /// The copy.
    pub bytes: Vec<u8>,
}

/// For each instruction of a program or library, how to find the caller.
#[derive(Debug, Default)]
pub struct Table {
    bases: BaseAddresses,
    /// `.eh_frame_hdr`: the linker's index of `.eh_frame`. It may be empty.
    header: Vec<u8>,
    /// `.eh_frame`, which most compilers write.
    eh_frame: Entries,
    /// `.debug_frame`, which Go and a musl with debug information have in its place.
    debug_frame: Entries,
    /// Threads have most of their frames in common.
    found: HashMap<u64, Option<Site>>,
}

#[derive(Debug, Default)]
struct Entries {
    bytes: Arc<Vec<u8>>,
    /// Each function and the offset of its entry, by address. Made if the linker's index is missing.
    index: Option<Vec<(Range<u64>, usize)>>,
}

impl Table {
    /// From the sections of these names, any of which may be empty.
    pub fn new(eh_frame_hdr: Section, eh_frame: Section, debug_frame: Vec<u8>) -> Self {
        let bases = BaseAddresses::default();
        Self {
            bases: bases.set_eh_frame_hdr(eh_frame_hdr.address).set_eh_frame(eh_frame.address),
            header: eh_frame_hdr.bytes,
            eh_frame: Entries { bytes: Arc::new(eh_frame.bytes), index: None },
            debug_frame: Entries { bytes: Arc::new(debug_frame), index: None },
            found: HashMap::new(),
        }
    }

    /// From an object in memory, whose segment `PT_GNU_EH_FRAME` lies at `header`. `copy` gives a range
    /// of the object, cut short at the end of the segment that it begins in.
    pub fn of_loaded(
        header: Range<u64>,
        mut copy: impl FnMut(Range<u64>) -> Option<Vec<u8>>,
    ) -> Option<Self> {
        let header = Section { address: header.start, bytes: copy(header)? };
        let bases = BaseAddresses::default().set_eh_frame_hdr(header.address);
        let parsed = EhFrameHdr::new(&header.bytes, LittleEndian).parse(&bases, 8).ok()?;
        let address = parsed.eh_frame_ptr().direct().ok()?;
        Some(Self::new(header, Section { address, bytes: copy(address..u64::MAX)? }, Vec::new()))
    }

    /// `None` if the tables do not describe this instruction.
    pub fn site(&mut self, address: u64) -> Option<Site> {
        if let Some(known) = self.found.get(&address) {
            return known.clone();
        }
        let site = self.in_eh_frame(address).or_else(|| self.in_debug_frame(address));
        self.found.insert(address, site.clone());
        site
    }

    fn in_eh_frame(&mut self, address: u64) -> Option<Site> {
        let Self { bases, header, eh_frame: Entries { bytes, index }, .. } = self;
        let mut section = EhFrame::new(bytes, LittleEndian);
        section.set_vendor(VENDOR);
        let (most, header) =
            (header.len(), EhFrameHdr::new(header, LittleEndian).parse(bases, 8).ok());
        let table = header.as_ref().and_then(|header| header.table());
        // gimli multiplies the number of entries without a check.
        let entry = match table.filter(|table| table.iter(bases).size_hint().0 <= most) {
            // The pointer is as trustworthy as the file, so the subtraction is ours to check.
            Some(table) => {
                let entry = table.lookup(address, bases).ok()?.direct().ok()?;
                entry.checked_sub(bases.eh_frame.section?)? as usize
            }
            None => find(index.get_or_insert_with(|| index_of(&section, bases)), address)?,
        };
        read_row(&section, bytes, bases, entry, address)
    }

    fn in_debug_frame(&mut self, address: u64) -> Option<Site> {
        let Self { bases, debug_frame: Entries { bytes, index }, .. } = self;
        let mut section = DebugFrame::new(bytes, LittleEndian);
        section.set_vendor(VENDOR);
        let entry = find(index.get_or_insert_with(|| index_of(&section, bases)), address)?;
        read_row(&section, bytes, bases, entry, address)
    }
}

fn index_of<'a, S: UnwindSection<Bytes<'a>>>(
    section: &S,
    bases: &BaseAddresses,
) -> Vec<(Range<u64>, usize)> {
    let mut all = section.entries(bases);
    let functions = iter::from_fn(|| all.next().ok()?).filter_map(|entry| {
        let CieOrFde::Fde(partial) = entry else { return None };
        let entry = partial.parse(S::cie_from_offset).ok()?;
        // The linker leaves the entries of functions that it has dropped, at address 0.
        let start = Some(entry.initial_address()).filter(|&start| start != 0)?;
        Some((start..entry.end_address(), entry.offset()))
    });
    let mut functions: Vec<_> = functions.collect();
    functions.sort_unstable_by_key(|(span, _)| (span.start, span.end));
    functions
}

/// The entry of the last function that begins at or before `address`.
fn find(index: &[(Range<u64>, usize)], address: u64) -> Option<usize> {
    Some(index[..index.partition_point(|(span, _)| span.start <= address)].last()?.1)
}

fn read_row<'a, S: UnwindSection<Bytes<'a>>>(
    section: &S,
    bytes: &Arc<Vec<u8>>,
    bases: &BaseAddresses,
    entry: usize,
    address: u64,
) -> Option<Site> {
    let entry = section.fde_from_offset(bases, entry.into(), S::cie_from_offset).ok()?;
    let mut context = UnwindContext::new();
    let row = entry.unwind_info_for_address(section, bases, &mut context, address).ok()?;
    let offset = address.wrapping_sub(entry.initial_address());
    let rule = Rule::new(row, [offset, entry.len()], bytes, entry.cie().encoding())?;
    Some(if rule.is_outermost() { Site::Outermost } else { Site::Described(rule) })
}
