//! The loaded programs and libraries, and a sample, as the unwinder sees them.
//!
//! A library may be unloaded at any time. So it is read only while the loader lists it, and the
//! unwinder gets copies.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ops::Range;
use std::slice;

use libc::{Elf64_Phdr, PF_R, PF_X, PT_GNU_EH_FRAME, PT_LOAD};

use super::sample::{Sample, WORD};
use crate::inspect::unwind::{self, Memory, Process, Registers, Site, Table};
use crate::process::loader::each_loaded_object;
use crate::raw::arch::peek;
use crate::raw::futex::is_readable;
use crate::raw::page_size;

pub(super) const MOST_FRAMES: usize = 256;

pub(super) struct Objects {
    objects: Vec<Object>,
    /// The words that have been asked for. Code is read only where it has no tables.
    words: HashMap<u64, Option<usize>>,
}

struct Object {
    /// From the first readable segment to the last.
    addresses: Range<u64>,
    code: Vec<Range<u64>>,
    table: Table,
}

struct View<'a> {
    objects: &'a mut Objects,
    sample: &'a Sample<'a>,
}

impl Objects {
    pub(super) fn copy() -> Self {
        let mut objects = Vec::new();
        each_loaded_object(|object, segments| {
            // SAFETY: the object stays loaded during the call.
            objects.extend(unsafe { Object::copy(object.dlpi_addr, segments) })
        });
        Self { objects, words: HashMap::new() }
    }

    /// An address inside each frame's current instruction, innermost first.
    pub(super) fn backtrace(&mut self, sample: &Sample<'_>) -> Vec<usize> {
        let registers = sample.position.registers;
        let from = Registers {
            instruction: registers.instruction as u64,
            stack_pointer: registers.stack_pointer as u64,
            frame_pointer: registers.frame_pointer as u64,
            link: registers.link.map(|link| link as u64),
        };
        let frames = unwind::backtrace(&mut View { objects: self, sample }, from, MOST_FRAMES);
        frames.into_iter().map(|address| address as usize).collect()
    }

    fn with_code_at(&mut self, address: u64) -> Option<&mut Object> {
        self.objects.iter_mut().find(|it| it.code.iter().any(|code| code.contains(&address)))
    }

    /// The aligned word at `address`, if a loaded object has it.
    fn word_at(&mut self, address: u64) -> Option<usize> {
        self.objects.iter().find(|object| object.addresses.contains(&address))?;
        *self.words.entry(address).or_insert_with(|| {
            let mut word = None;
            each_loaded_object(|object, segments| {
                let mut readable = loaded(object.dlpi_addr, segments, PF_R);
                if readable.any(|it| it.start < address + WORD as u64 && address < it.end)
                    && is_readable(address as usize)
                {
                    // SAFETY: the kernel could read it, and the object stays loaded during the call.
                    word = Some(unsafe { peek(address as usize) });
                }
            });
            word
        })
    }
}

impl Object {
    /// # Safety
    ///
    /// `segments` are those of an object that is loaded at `base`.
    unsafe fn copy(base: u64, segments: &[Elf64_Phdr]) -> Option<Self> {
        let readable = || loaded(base, segments, PF_R);
        let copy = |Range { start, end }: Range<u64>| {
            let end = end.min(readable().find(|segment| segment.contains(&start))?.end);
            // The program may have closed a page, or its file may have been cut short.
            let mut pages = (start..end).step_by(page_size()).chain([end.checked_sub(1)?]);
            pages.all(|address| is_readable(address as usize & !(WORD - 1))).then_some(())?;
            // SAFETY: the bytes lie in a loaded segment, and the kernel could read each page.
            let bytes =
                unsafe { slice::from_raw_parts(start as *const u8, (end - start) as usize) };
            Some(bytes.to_vec())
        };
        let header = segments.iter().find(|segment| segment.p_type == PT_GNU_EH_FRAME);
        Some(Self {
            addresses: readable().next()?.start..readable().last()?.end,
            code: loaded(base, segments, PF_X).collect(),
            table: header
                .and_then(|it| Table::of_loaded(place(base, it), copy))
                .unwrap_or_default(),
        })
    }
}

impl Memory for View<'_> {
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> Option<()> {
        let (mut start, mut skipped) = (address & !(WORD as u64 - 1), address as usize % WORD);
        let mut rest = buffer;
        while !rest.is_empty() {
            let word =
                self.sample.word_at(start as usize).or_else(|| self.objects.word_at(start))?;
            let part;
            (part, rest) = rest.split_at_mut(rest.len().min(WORD - skipped));
            part.copy_from_slice(&word.to_ne_bytes()[skipped..][..part.len()]);
            (start, skipped) = (start.wrapping_add(WORD as u64), 0);
        }
        Some(())
    }
}

impl Process for View<'_> {
    fn site(&mut self, address: u64) -> Site {
        // The loader knows nothing of generated code, so whatever is not its own may be that.
        let Some(object) = self.objects.with_code_at(address) else {
            let is_data = self.objects.objects.iter().any(|it| it.addresses.contains(&address));
            return if is_data { Site::Data } else { Site::Chained };
        };
        object.table.site(address).unwrap_or(Site::Undescribed { function: None })
    }

    fn is_known_code(&mut self, address: u64) -> bool {
        self.objects.with_code_at(address).is_some()
    }
}

/// Where those of `segments` lie that are loaded with the permission `flag`.
fn loaded(base: u64, segments: &[Elf64_Phdr], flag: u32) -> impl Iterator<Item = Range<u64>> {
    let chosen = segments.iter().filter(move |it| it.p_type == PT_LOAD && it.p_flags & flag != 0);
    chosen.map(move |segment| place(base, segment))
}

fn place(base: u64, segment: &Elf64_Phdr) -> Range<u64> {
    let start = base.wrapping_add(segment.p_vaddr);
    start..start.saturating_add(segment.p_memsz)
}
