//! Follows a reference in ZGC's heap.
//!
//! ZGC moves objects and leaves the references to them as they are, for whoever loads one next to
//! put right. A few bits of a reference, its colour, say whether it may be out of date. If so, we
//! do as ZGC's load barrier does, and look for the object in the forwarding table of its old page.
//! See `zAddress.hpp` and `zForwarding.inline.hpp` in HotSpot's `gc/z`.

use anyhow::{Context, Result};

use super::structs::{Field, Structs};
use crate::event::Memory;
use crate::target::bounded::pointer;

/// The tables of pages have an entry for each 2 MiB. That is the size of a page of small objects.
const GRANULE_SHIFT: u64 = 21;

pub struct Zgc {
    colours: Colours,
    forwarding: Forwarding,
    /// The address of the number of low bits that are 0 in the address of a small object.
    alignment: u64,
}

/// Each `u64` is an address: that of a mask which changes as ZGC works, or of a table of pages.
enum Colours {
    /// The colour is above the offset into the heap, and the heap is mapped once for each colour.
    High { good: u64, bad: u64, stale: u64, table: u64 },
    /// Generational ZGC, from JDK 21. The colour is below the address.
    Low { good: u64, offset_mask: u64, young: u64, old: u64 },
}

/// Where the entries are, from what the table of pages points at.
enum Forwarding {
    /// JDK 11.
    InPage { offset: u64, entries: Field, length: Field },
    /// They follow a `ZForwarding`.
    Attached { size: u64, length: u64 },
}

impl Zgc {
    pub fn new(memory: &impl Memory, structs: &Structs) -> Result<Self> {
        const UNREADABLE: &str = "its ZGC heap cannot be read";
        // JDK 21 to 23 have both kinds, and the names of the older begin with X.
        let [is_generational] = structs.options(memory, ["ZGenerational"])?;
        let z = if structs.size("XHeap").is_ok() && !is_generational { 'X' } else { 'Z' };
        let offset = |name: &str| structs.offset(&format!("{z}{name}"));
        let global = |name: &str| {
            let field = |name: &str| structs.field(&format!("{z}GlobalsForVMStructs::{name}"));
            let globals = field("_instance_p")?.get(memory).context(UNREADABLE)?;
            field(&format!("_{z}{name}"))?.of(memory, globals).context(UNREADABLE)
        };
        let heap = structs.field("Universe::_collectedHeap")?.get(memory).context(UNREADABLE)?;
        let heap = heap + offset("CollectedHeap::_heap")?;
        let high = |table: u64| {
            anyhow::Ok(Colours::High {
                good: global("AddressGoodMask")?,
                bad: global("AddressBadMask")?,
                stale: global("AddressWeakBadMask")?,
                table: pointer(memory, table).context(UNREADABLE)?,
            })
        };
        let alignment = global("ObjectAlignmentSmallShift")?;

        if let Ok(pages) = offset("Heap::_pagetable") {
            let forwarding = Forwarding::InPage {
                offset: offset("Page::_forwarding")?,
                entries: structs.field("ZForwardingTable::_table")?,
                length: structs.field("ZForwardingTable::_size")?,
            };
            return Ok(Self { colours: high(heap + pages)?, forwarding, alignment });
        }
        let map = offset("GranuleMapForForwarding::_map")?;
        let colours = if let Ok(table) = offset("Heap::_forwarding_table") {
            high(heap + table + map)?
        } else {
            // HotSpot does not describe the two generations, which lie in the heap, the old one
            // first. Each has the addresses of these two members, and then its table.
            let before =
                [heap + offset("Heap::_page_allocator")?, heap + offset("Heap::_page_table")?];
            let words = (heap..heap + structs.size("ZHeap")?).step_by(8).take(1 << 14);
            let mut generations = words.filter(|&at| memory.words(at) == Some(before));
            let mut next = || pointer(memory, generations.next()? + 16 + map);
            let (old, young) = next().zip(next()).context(UNREADABLE)?;
            let (good, offset_mask) =
                (global("PointerLoadGoodMask")?, global("AddressOffsetMask")?);
            Colours::Low { good, offset_mask, young, old }
        };
        let forwarding = Forwarding::Attached {
            size: structs.size(&format!("{z}Forwarding"))?,
            length: offset("Forwarding::_entries")?,
        };
        Ok(Self { colours, forwarding, alignment })
    }

    /// Where the small object that `reference` means is now.
    pub fn object(&self, memory: &impl Memory, reference: u64) -> Option<u64> {
        match self.colours {
            Colours::High { good, bad, stale, table } => {
                let [good, bad, stale] = [good, bad, stale].map(|mask| pointer(memory, mask));
                let offset =
                    Some(reference & !(good? | bad?)).filter(|&offset| offset < 1 << 48)?;
                let moved = (reference & stale? != 0).then(|| self.moved(memory, table, offset));
                Some(good? | moved.flatten().unwrap_or(offset))
            }
            Colours::Low { good, offset_mask, young, old } => {
                let (colour, mask) = (remapped(reference)?, pointer(memory, offset_mask)?);
                let shift = if cfg!(target_arch = "aarch64") { 16 } else { 13 + colour };
                let address = reference >> shift;
                // One bit of the colour flips when young objects move, and the other for old ones.
                let flipped = colour ^ remapped(pointer(memory, good)?)?;
                let tables =
                    [(1, young), (2, old)].into_iter().filter(|(bit, _)| flipped & bit != 0);
                let mut moved = tables.filter_map(|(_, it)| self.moved(memory, it, address & mask));
                Some(moved.next().map_or(address, |offset| address & !mask | offset))
            }
        }
    }

    /// The new offset of the object that was at `offset`, if it has moved.
    fn moved(&self, memory: &impl Memory, table: u64, offset: u64) -> Option<u64> {
        /// The entries are a hash table, which is at most half full.
        const MOST_PROBES: u64 = 1024;
        let page = pointer(memory, table + (offset >> GRANULE_SHIFT) * 8).filter(|&it| it != 0)?;
        let (entries, length) = match self.forwarding {
            Forwarding::InPage { offset, entries, length } => {
                // The lowest bit says that the page is being emptied.
                let table = (page & !1) + offset;
                (entries.of(memory, table)?, length.of(memory, table)?)
            }
            Forwarding::Attached { size, length } => (page + size, pointer(memory, page + length)?),
        };
        let alignment = u32::try_from(memory.int(self.alignment)?).ok()?;
        let wanted = (offset % (1 << GRANULE_SHIFT)).checked_shr(alignment)?;
        for probe in 0..MOST_PROBES {
            let index = (u64::from(hash(wanted as u32)) + probe).checked_rem(length)?;
            let (from, to) = match (&self.forwarding, memory.word(entries + index * 8)?) {
                (Forwarding::InPage { .. }, u64::MAX) | (Forwarding::Attached { .. }, 0) => break,
                (Forwarding::InPage { .. }, entry) => (entry >> 42, entry % (1 << 42)),
                (Forwarding::Attached { .. }, entry) => (entry >> 46, (entry % (1 << 46)) >> 1),
            };
            if from == wanted {
                return Some(to);
            }
        }
        None
    }
}

/// Which of its four "remapped" bits a reference has set, or on aarch64 clear.
fn remapped(reference: u64) -> Option<u32> {
    let bits = if cfg!(target_arch = "aarch64") { !reference } else { reference } >> 12 & 0xf;
    // On x86_64 the address begins right above the bit, and its alignment fills the rest with 0.
    bits.is_power_of_two().then(|| bits.trailing_zeros())
}

/// `ZHash::uint32_to_uint32`, which is Thomas Wang's integer hash.
fn hash(key: u32) -> u32 {
    let key = (!key).wrapping_add(key << 15);
    let key = (key ^ key >> 12).wrapping_mul(5);
    let key = (key ^ key >> 4).wrapping_mul(2057);
    key ^ key >> 16
}
