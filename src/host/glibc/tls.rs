//! A thread's thread-locals, and the loader's table of them: the DTV. See glibc's `elf/dl-tls.c`.
//!
//! The table has an entry for each library with thread-locals. Those of a library that came by `dlopen`
//! are allocated at their first use, and the others lie in the thread area.

use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::Ordering::Acquire;

use super::control_block::header;
use super::probe::Glibc;
use super::versions::Version;
use crate::host::{Area, TlsTable};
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
    (area.thread_pointer + header::TLS_TABLE) as _
}

impl Glibc {
    /// Has the loader give every thread-local its initial value. Without a `table`, it allocates one.
    ///
    /// # Safety
    ///
    /// The area has a control block, and no thread.
    pub(super) unsafe fn fill_tls(&self, area: Area, table: Option<TlsTable>) -> Result<(), Errno> {
        let resolver = self.control_block(area).address(self.layout.fields.resolver);
        let resolver_pointer =
            area.thread_pointer.wrapping_add_signed(self.layout.resolver_pointer);
        // SAFETY: the area has the size and alignment that the loader asked for, and `Layout::find` saw
        // that `__resp` is inside it. A table is as `free_tls` left it.
        unsafe {
            match table.map(ManuallyDrop::new) {
                None if (self.symbols.allocate_tls)(area.thread_pointer) == 0 => {
                    return Err(Errno::NOMEM);
                }
                None => {}
                Some(table) => {
                    table_pointer(area).write(table.0.cast::<Entry>().as_ptr().add(1));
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

    /// Frees the thread-locals that were allocated, and returns the table, empty.
    ///
    /// # Safety
    ///
    /// The area has a table, is off the list, and its thread uses no thread-local any more.
    pub(super) unsafe fn free_tls(&self, area: Area) -> Option<TlsTable> {
        // SAFETY: the table is the area's, and has as many entries as its first says, and two more.
        unsafe {
            let table = table_pointer(area).read().sub(1);
            for entry in std::slice::from_raw_parts_mut(table.add(2), (*table).value) {
                if !entry.to_free.is_null() {
                    libc::free(entry.to_free);
                }
                *entry = Entry { value: 0, to_free: null_mut() };
            }
            // valgrind has glibc free the tables in its own cache at exit, and would report ours.
            NonNull::new(table.cast()).map(TlsTable).filter(|_| !valgrind::is_running())
        }
    }
}
