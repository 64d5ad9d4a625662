//! All that we find out about glibc, once.

use std::sync::atomic::AtomicU32;

use super::control_block::{ControlBlock, Field};
use super::exiting::Exiting;
use super::layout::Layout;
use super::library::{Library, Symbols};
use super::list::{Node, ThreadList};
use super::remains::Remains;
use super::rseq::Rseq;
use super::versions::Version;
use crate::host::{Area, Refusal};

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
    pub(super) remains: Remains,
}

impl Glibc {
    /// Reads and checks. It writes nothing of glibc's.
    pub(super) fn probe() -> Result<Self, Refusal> {
        let (library, version) = Library::open()?;
        let symbols = Symbols::find(&library)?;
        let threads = ThreadList::find(&library, &symbols)?;
        let layout = Layout::find(&library, version, &threads)?;
        let exiting = Exiting::find(&library, version, &layout)?;
        let rseq = Rseq::find(&library, &layout, &exiting)?;
        let remains = Remains::find(&library, &layout, exiting.end())?;
        Ok(Self { version, symbols, layout, threads, rseq, exiting, remains })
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
