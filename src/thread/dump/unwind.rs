//! Turns a sample into code addresses. It reads only copies, so a wrong table cannot crash it.

use std::ops::Range;
use std::slice;

use framehop::{
    CacheNative, ExplicitModuleSectionInfo, MayAllocateDuringUnwind, Module, UnwindRegsNative,
    Unwinder as _, UnwinderNative,
};
use libc::{Elf64_Phdr, PF_R, PT_GNU_EH_FRAME, PT_LOAD};

use super::sample::Sample;
use crate::glibc::each_loaded_object;

pub(super) const MOST_FRAMES: usize = 256;

pub(super) struct Unwinder {
    tables: UnwinderNative<Vec<u8>, MayAllocateDuringUnwind>,
    cache: CacheNative<MayAllocateDuringUnwind>,
}

impl Unwinder {
    /// Copies the unwind tables of every loaded object, which may be unloaded at any time after.
    pub(super) fn new() -> Self {
        let mut tables = UnwinderNative::new();
        each_loaded_object(|object, segments| {
            // SAFETY: the object stays loaded during this call.
            if let Some(module) = unsafe { copy_tables(object.dlpi_addr, segments) } {
                tables.add_module(module);
            }
        });
        Self { tables, cache: CacheNative::new_in() }
    }

    /// An address inside each frame's current instruction, innermost first.
    pub(super) fn frames(&mut self, sample: &Sample) -> Vec<usize> {
        let saved = sample.registers;
        let [pc, sp, fp] =
            [saved.instruction, saved.stack_pointer, saved.frame_pointer].map(|it| it as u64);
        #[cfg(target_arch = "x86_64")]
        let registers = UnwindRegsNative::new(pc, sp, fp);
        // Return addresses may be signed, in the bits above the 48 of an address.
        #[cfg(target_arch = "aarch64")]
        let registers = {
            let mask = framehop::aarch64::PtrAuthMask(u64::MAX >> 16);
            UnwindRegsNative::new_with_ptr_auth_mask(mask, saved.link as u64, sp, fp)
        };
        let mut read = |address: u64| {
            let index = (address as usize).wrapping_sub(sample.address) / size_of::<usize>();
            sample.words.get(index).map(|&word| word as u64).ok_or(())
        };
        let mut frames = self.tables.iter_frames(pc, registers, &mut self.cache, &mut read);
        let next = || Some(frames.next().ok()??.address_for_lookup() as usize);
        std::iter::from_fn(next).take(MOST_FRAMES).collect()
    }
}

/// # Safety
///
/// `segments` are those of an object that is loaded at `base`.
unsafe fn copy_tables(base: u64, segments: &[Elf64_Phdr]) -> Option<Module<Vec<u8>>> {
    let range = |segment: &Elf64_Phdr| segment.p_vaddr..segment.p_vaddr + segment.p_memsz;
    let loaded =
        || segments.iter().filter(|it| it.p_type == PT_LOAD && it.p_flags & PF_R != 0).map(range);
    let rest_of_segment = |at: u64| Some(at..loaded().find(|segment| segment.contains(&at))?.end);
    // SAFETY: each range that we copy lies in a readable segment.
    let copy = |part: &Range<u64>| unsafe {
        slice::from_raw_parts(
            base.wrapping_add(part.start) as *const u8,
            (part.end - part.start) as usize,
        )
        .to_vec()
    };

    let header = range(segments.iter().find(|segment| segment.p_type == PT_GNU_EH_FRAME)?);
    let header = header.start..header.end.min(rest_of_segment(header.start)?.end);
    let header_bytes = copy(&header);
    // Version 1, then `.eh_frame` as a 32-bit offset from the field: what every linker writes.
    let [1, 0x1b, _, _, a, b, c, d, ..] = header_bytes[..] else { return None };
    let frames = rest_of_segment(
        (header.start + 4).wrapping_add_signed(i32::from_ne_bytes([a, b, c, d]).into()),
    )?;

    let (start, end) = (loaded().next()?.start, loaded().next_back()?.end);
    let sections = ExplicitModuleSectionInfo {
        base_svma: start,
        eh_frame: Some(copy(&frames)),
        eh_frame_svma: Some(frames),
        eh_frame_hdr: Some(header_bytes),
        eh_frame_hdr_svma: Some(header),
        ..Default::default()
    };
    let (start, end) = (base.wrapping_add(start), base.wrapping_add(end));
    Some(Module::new(String::new(), start..end, start, sections))
}
