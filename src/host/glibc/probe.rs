//! All that we find out about glibc, once.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicI32, AtomicU32};

use super::control_block::{ControlBlock, Field};
use super::executable::StackPermissions;
use super::exiting::Exiting;
use super::hidden;
use super::layout::Layout;
use super::library::{Library, Symbols};
use super::list::{Node, ThreadList};
use super::namespaces::Namespaces;
use super::random::RandomState;
use super::rseq::Rseq;
use super::versions::Version;
use crate::host::{Area, LibcRefusal};

/// glibc's signal for `pthread_cancel`.
pub(super) const SIGCANCEL: i32 = 32;
/// glibc's signal for carrying `setuid` and its kin to every thread.
pub(super) const SIGSETXID: i32 = 33;

/// The process's glibc, checked.
pub(crate) struct Glibc {
    pub(super) version: Version,
    pub(super) symbols: Symbols,
    pub(super) layout: Layout,
    pub(super) threads: ThreadList,
    pub(super) rseq: Option<Rseq>,
    pub(super) exiting: Exiting,
    pub(super) random_state: Option<RandomState>,
    pub(super) thread_freeres: unsafe extern "C" fn(),
    pub(super) multiple_threads: Option<&'static AtomicI32>,
    pub(super) stack_permissions: StackPermissions,
    /// A static program has one only.
    pub(super) namespaces: Option<&'static Namespaces>,
}

impl Glibc {
    /// Reads and checks. It writes nothing of glibc's.
    pub(super) fn probe() -> Result<Self, LibcRefusal> {
        let (library, version) = Library::open()?;
        let symbols = Symbols::find(&library)?;
        let threads = ThreadList::find(&library, &symbols)?;
        let layout = Layout::find(&library, version, &threads)?;
        let exiting = Exiting::find(&library, version, &layout)?;
        let rseq = Rseq::find(&library, &layout, &exiting)?;
        Ok(Self {
            random_state: RandomState::find(&library, &layout, &exiting),
            thread_freeres: hidden::thread_freeres(&library)?,
            multiple_threads: (version < Version(36))
                .then(|| hidden::multiple_threads(&library))
                .flatten(),
            stack_permissions: StackPermissions::find(&library, version)?,
            // SAFETY: it begins with 16 of them, and lasts as long as the process.
            namespaces: unsafe { library.find(c"_rtld_global") },
            version,
            symbols,
            layout,
            threads,
            rseq,
            exiting,
        })
    }

    pub(super) fn control_block(&self, area: Area) -> ControlBlock {
        ControlBlock(area.thread_pointer.wrapping_add_signed(self.layout.control_block))
    }

    /// The area's place on the list of threads.
    pub(super) fn node(&self, area: Area) -> *mut Node {
        self.control_block(area).address(self.layout.fields.list)
    }

    /// A word of the control block that several threads use.
    ///
    /// # Safety
    ///
    /// The area stays mapped, and is not rebuilt, for as long as the result is used.
    pub(super) unsafe fn word<'a>(&self, area: Area, field: Field<u32>) -> &'a AtomicU32 {
        // SAFETY: `Layout::find` checked the field, and glibc too changes it only atomically.
        unsafe { AtomicU32::from_ptr(self.control_block(area).address(field)) }
    }
}
