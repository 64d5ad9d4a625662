//! A thread's thread-locals, and the loader's table of them: the DTV. See glibc's `elf/dl-tls.c`.
//!
//! The table has an entry for each library with thread-locals. Those of a library that came by `dlopen`
//! are allocated at their first use, and the others lie in the thread area.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr::{NonNull, null_mut};

use super::control_block::header;
use super::namespaces::Namespaces;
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
        let is_reusable = |table: &Dtv| !table.holds_thread_locals && self.can_refill_a_table();
        // SAFETY: the area has the size and alignment that the loader asked for, and `Layout::find` saw
        // that `__resp` is inside it. The loader sets each entry of a table that it uses.
        unsafe {
            match table.filter(is_reusable).map(ManuallyDrop::new) {
                None if (self.symbols.allocate_tls)(area.thread_pointer) == 0 => {
                    return Err(Errno::NOMEM);
                }
                None => {}
                Some(table) => {
                    table_pointer(area).write(table.entries.cast().as_ptr());
                    libraries(area).fill_with(|| Entry { value: 0, to_free: null_mut() });
                    (self.symbols.initialize_tls)(area.thread_pointer, false);
                }
            }
            (resolver_pointer as *mut usize).write(resolver as usize);
        }
        Ok(())
    }

    /// Whether false is right for the flag of `_dl_allocate_tls_init`. It is from glibc 2.41, and in the older
    /// ones that a distribution has patched. In the others it skips the libraries of other namespaces.
    ///
    /// True is never safe: a patched loader then writes to its list of libraries, and races with `dlclose`.
    /// So in doubt a thread gets a new table, for which the loader chooses the flag itself. The area is listed
    /// before this is asked, so a first `dlmopen` either shows here or fills in its thread-locals itself.
    fn can_refill_a_table(&self) -> bool {
        self.version > Version(40) || self.namespaces.is_none_or(Namespaces::only_one)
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
