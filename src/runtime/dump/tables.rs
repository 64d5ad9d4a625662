//! Copies of the unwind tables of every loaded object, which may be unloaded at any time.

use std::ops::Range;
use std::slice;

use gimli::{
    BaseAddresses, EhFrame, EhFrameHdr, NativeEndian, UnwindContext, UnwindSection, UnwindTableRow,
};
use libc::{Elf64_Phdr, PF_R, PT_GNU_EH_FRAME, PT_LOAD};

use crate::process::loader::each_loaded_object;

pub(super) struct Tables {
    objects: Vec<Object>,
    context: UnwindContext<usize>,
}

struct Object {
    addresses: Range<u64>,
    bases: BaseAddresses,
    /// `.eh_frame_hdr`: an index by address.
    index: Vec<u8>,
    /// `.eh_frame`, and what follows it in its segment.
    frames: Vec<u8>,
}

impl Tables {
    pub(super) fn copy() -> Self {
        let mut objects = Vec::new();
        each_loaded_object(|object, segments| {
            // SAFETY: the object stays loaded during the call.
            objects.extend(unsafe { Object::copy(object.dlpi_addr, segments) })
        });
        Self { objects, context: UnwindContext::new() }
    }

    /// Whether `address` lies in an object that has tables.
    pub(super) fn covers(&self, address: usize) -> bool {
        self.objects.iter().any(|it| it.addresses.contains(&(address as u64)))
    }

    /// How to find the caller of a frame that is at `address`.
    pub(super) fn row_for(&mut self, address: usize) -> Option<&UnwindTableRow<usize>> {
        let address = address as u64;
        let Object { bases, index, frames, .. } =
            self.objects.iter().find(|it| it.addresses.contains(&address))?;
        let index = EhFrameHdr::new(index, NativeEndian).parse(bases, 8).ok()?;
        let mut frames = EhFrame::new(frames, NativeEndian);
        if cfg!(target_arch = "aarch64") {
            frames.set_vendor(gimli::Vendor::AArch64);
        }
        let entry = index
            .table()?
            .fde_for_address(&frames, bases, address, EhFrame::cie_from_offset)
            .ok()?;
        entry.unwind_info_for_address(&frames, bases, &mut self.context, address).ok()
    }
}

impl Object {
    /// # Safety
    ///
    /// `segments` are those of an object that is loaded at `base`.
    unsafe fn copy(base: u64, segments: &[Elf64_Phdr]) -> Option<Self> {
        let range = |segment: &Elf64_Phdr| {
            let start = base.wrapping_add(segment.p_vaddr);
            start..start + segment.p_memsz
        };
        let readable = || {
            segments.iter().filter(|it| it.p_type == PT_LOAD && it.p_flags & PF_R != 0).map(range)
        };
        let copy = |start: u64, end: u64| {
            let end = end.min(readable().find(|segment| segment.contains(&start))?.end);
            // SAFETY: the bytes lie in a readable segment.
            Some(
                unsafe { slice::from_raw_parts(start as *const u8, (end - start) as usize) }
                    .to_vec(),
            )
        };

        let place = range(segments.iter().find(|segment| segment.p_type == PT_GNU_EH_FRAME)?);
        let (index, bases) =
            (copy(place.start, place.end)?, BaseAddresses::default().set_eh_frame_hdr(place.start));
        let frames = EhFrameHdr::new(&index, NativeEndian)
            .parse(&bases, 8)
            .ok()?
            .eh_frame_ptr()
            .direct()
            .ok()?;
        Some(Self {
            addresses: readable().next()?.start..readable().next_back()?.end,
            bases: bases.set_eh_frame(frames),
            frames: copy(frames, u64::MAX)?,
            index,
        })
    }
}
