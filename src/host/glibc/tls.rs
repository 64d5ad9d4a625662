//! A thread's thread-locals, and the loader's table of them: the DTV. See glibc's `elf/dl-tls.c`.
//!
//! The table has an entry for each library with thread-locals. Those of a library that came by `dlopen`
//! are allocated at their first use, and the others lie in the thread area.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::Ordering::Acquire;

use super::control_block::header;
use super::probe::Glibc;
use super::versions::Version;
use crate::host::{Area, Dtv};
use crate::raw::{Errno, valgrind};

/// `dtv_t`. The first of a table holds the number of libraries, and the second a generation.
#[repr(C)]
struct Entry {
    value: usize,
    to_free: *mut c_void,
}

/// `r_version` in `_r_debug`, which is 1 until the loader opens a second namespace (glibc 2.35).
const ONE_NAMESPACE: c_int = 1;

/// The area points at its table's second entry.
fn table_pointer(area: Area) -> *mut *mut Entry {
    (area.thread_pointer + header::DTV) as _
}

/// The entries after those two.
///
/// # Safety
///
/// The area has a table, which no one else uses.
unsafe fn libraries<'a>(area: Area) -> &'a mut [Entry] {
    // SAFETY: the first entry says how many there are.
    unsafe {
        let second = table_pointer(area).read();
        std::slice::from_raw_parts_mut(second.add(1), (*second.sub(1)).value)
    }
}

impl Glibc {
    /// Has the loader give every thread-local its initial value. Without a `table`, it allocates one.
    ///
    /// # Safety
    ///
    /// The area has a control block, and no thread.
    pub(super) unsafe fn fill_tls(&self, area: Area, table: Option<Dtv>) -> Result<(), Errno> {
        let resolver = self.control_block(area).address(self.layout.fields.resolver);
        let resolver_pointer =
            area.thread_pointer.wrapping_add_signed(self.layout.resolver_pointer);
        // SAFETY: the area has the size and alignment that the loader asked for, and `Layout::find` saw
        // that `__resp` is inside it. The loader sets each entry of a table that it uses.
        unsafe {
            match table.filter(|table| !table.holds_thread_locals).map(ManuallyDrop::new) {
                None if (self.symbols.allocate_tls)(area.thread_pointer) == 0 => {
                    return Err(Errno::NOMEM);
                }
                None => {}
                Some(table) => {
                    table_pointer(area).write(table.entries.cast().as_ptr());
                    libraries(area).fill_with(|| Entry { value: 0, to_free: null_mut() });
                    self.initialize_tls(area);
                }
            }
            (resolver_pointer as *mut usize).write(resolver as usize);
        }
        Ok(())
    }

    /// One value of the loader's flag skips the libraries of other namespaces. From 2.41 that is true;
    /// before, it depends on the distribution's patches. So where it may matter, we use both.
    ///
    /// # Safety
    ///
    /// The area has a table, and no thread.
    unsafe fn initialize_tls(&self, area: Area) {
        let has_namespaces =
            self.rendezvous_version.is_some_and(|it| it.load(Acquire) != ONE_NAMESPACE);
        // SAFETY: each call only writes initial values.
        unsafe {
            (self.symbols.initialize_tls)(area.thread_pointer, false);
            if self.version == Version(34) || self.version <= Version(40) && has_namespaces {
                (self.symbols.initialize_tls)(area.thread_pointer, true);
            }
        }
    }

    /// # Safety
    ///
    /// The area has a table, is off the list, and its thread uses no thread-local any more.
    pub(super) unsafe fn take_dtv(&self, area: Area) -> Option<Dtv> {
        // SAFETY: the table is the area's, and so the caller's.
        let table = unsafe {
            Dtv {
                entries: NonNull::new(table_pointer(area).read().cast())?,
                holds_thread_locals: libraries(area).iter().any(|it| !it.to_free.is_null()),
                deallocate: self.symbols.deallocate_tls,
            }
        };
        // valgrind has glibc free the tables in its own cache at exit, and would report ours.
        (!valgrind::is_running()).then_some(table)
    }
}
