//! A new thread's thread-locals, and its table of where they are.
//!
//! musl gives a thread those of every loaded object at its birth. A thread area has room for the
//! objects that were there at our first look, each at its fixed distance from the thread pointer.
//! Code reaches those of later ones only through the table, so they can lie on the heap.
//!
//! It mirrors `__copy_tls` in musl's `src/env/__init_tls.c`.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::{mem, ptr};

use super::layout::{ControlBlock, Globals, Head, Module, TLS_LIES_BELOW};
use crate::host::Area;
use crate::host::refusal::{LibcRefusal, check};
use crate::process::loader::each_loaded_object;
use crate::raw::Errno;

const WORD: usize = size_of::<usize>();

pub(super) struct Tls {
    globals: &'static Globals,
    /// How many modules an area has room for.
    early: usize,
    /// The bytes that those take beside the thread pointer. The table comes next.
    size: usize,
    /// Of the thread pointer.
    alignment: usize,
}

/// `dlopen` holds a lock against `pthread_create`. This is the cheapest public call that takes it.
pub(super) fn wait_for_dlopen() {
    // SAFETY: it fills in the attributes, which own nothing.
    unsafe { libc::pthread_attr_init(mem::MaybeUninit::uninit().as_mut_ptr()) };
}

/// How many modules the calling thread has. `dlopen` adds to that only under the list's lock, and
/// only once it can no longer fail.
pub(super) fn module_count() -> usize {
    // SAFETY: a table begins with its length, and musl never frees one.
    unsafe { (*ControlBlock::current()).table.load(Acquire).read() }
}

impl Tls {
    /// Holds musl's list of modules against the program headers of the loaded objects.
    pub(super) fn find(globals: &'static Globals) -> Result<Self, LibcRefusal> {
        let mut tls = Self { globals, early: module_count(), size: 0, alignment: 16 };
        let mut declared = Vec::new();
        each_loaded_object(|object, segments| {
            let own = segments.iter().filter(|it| it.p_type == libc::PT_TLS);
            let image = |it: &libc::Elf64_Phdr| object.dlpi_addr.wrapping_add(it.p_vaddr);
            declared.extend(own.map(|it| (image(it), it.p_filesz, it.p_memsz)));
        });
        check(tls.early <= declared.len(), "table of thread-locals")?;
        let mut found = 0;
        // SAFETY: the count is the calling thread's.
        for module in unsafe { tls.modules(tls.early) } {
            let is_declared = declared.iter().any(|&(image, image_size, size)| {
                (module.image as u64, module.image_size as u64) == (image, image_size)
                    && module.size as u64 >= size
            });
            let is_beside_head = !TLS_LIES_BELOW || module.offset >= module.size;
            check(is_declared && is_beside_head, "thread-local storage")?;
            let reach = module.offset + if TLS_LIES_BELOW { 0 } else { module.size };
            tls.size = tls.size.max(reach.next_multiple_of(WORD));
            tls.alignment = tls.alignment.max(module.alignment);
            found += 1;
        }
        check(found == tls.early && tls.alignment.is_power_of_two(), "list of thread-locals")?;
        Ok(tls)
    }

    /// With room to align the thread pointer, wherever the pages are.
    pub(super) fn area_size(&self) -> usize {
        size_of::<Head>() + self.size + table_size(self.early) + self.alignment
    }

    /// Puts the head at a page's edge, so that a thread of an ordinary program touches one page.
    pub(super) fn thread_pointer_in(&self, memory: Range<usize>) -> usize {
        if TLS_LIES_BELOW {
            (memory.end - size_of::<Head>()) & !(self.alignment - 1)
        } else {
            (memory.start + size_of::<Head>()).next_multiple_of(self.alignment)
        }
    }

    /// Gives the area the first `count` modules, with their initial values.
    ///
    /// # Safety
    ///
    /// The area is the caller's, with its head filled in. `count` is from [`module_count`].
    pub(super) unsafe fn fill(&self, area: Area, count: usize) -> Result<(), Errno> {
        let (pointer, head) = (area.thread_pointer, Head::of(area));
        // SAFETY: `area_size` has room for the early modules and their table, and `late_size` for
        // the others and theirs. A module's image is part of an object, which is never unloaded.
        unsafe {
            self.free(area);
            let (start, mut table) = match TLS_LIES_BELOW {
                true => (pointer - self.size, pointer - self.size - table_size(self.early)),
                false => (pointer, pointer + self.size),
            };
            (start as *mut u8).write_bytes(0, self.size);
            if count > self.early {
                let late = self.modules(count).skip(self.early);
                let late_size: usize = late.map(|module| module.size + module.alignment).sum();
                (*head).notes.late_tls = libc::calloc(1, table_size(count) + late_size);
                table = ptr::NonNull::new((*head).notes.late_tls).ok_or(Errno::NOMEM)?.addr().get();
            }
            let (mut free, table) = (table + table_size(count), table as *mut usize);
            table.write(count);
            for (index, module) in self.modules(count).enumerate() {
                let place = if index >= self.early {
                    // As far from an aligned address as its image is.
                    let gap = (module.image as usize).wrapping_sub(free) % module.alignment.max(1);
                    free += gap + module.size;
                    free - module.size
                } else if TLS_LIES_BELOW {
                    pointer - module.offset
                } else {
                    pointer + module.offset
                };
                module.image.copy_to_nonoverlapping(place as *mut u8, module.image_size);
                table.add(index + 1).write(place);
            }
            (*head).control_block.table.store(table, Relaxed);
        }
        Ok(())
    }

    /// Frees what [`fill`](Self::fill) took from the heap.
    ///
    /// # Safety
    ///
    /// The area has its head filled in, is on no ring, and no thread uses it.
    pub(super) unsafe fn free(&self, area: Area) {
        // SAFETY: the pointer is null or from `calloc`, and is forgotten here.
        unsafe {
            let late = mem::take(&mut (*Head::of(area)).notes.late_tls);
            if !late.is_null() {
                libc::free(late);
            }
        }
    }

    /// # Safety
    ///
    /// `count` is from [`module_count`]. Past that many, a `dlopen` that fails may free the list.
    pub(super) unsafe fn modules(
        &self,
        count: usize,
    ) -> impl Iterator<Item = &'static Module> + use<> {
        let mut link = &self.globals.first_module;
        (0..count).map_while(move |_| {
            // SAFETY: the module is among the first `count`, which stay for good.
            let module = unsafe { link.load(Acquire).as_ref() }?;
            link = &module.next;
            Some(module)
        })
    }
}

const fn table_size(modules: usize) -> usize {
    (modules + 1) * WORD
}
