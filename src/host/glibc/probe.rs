//! All that we find out about glibc, once.

use std::sync::atomic::AtomicU32;

use super::descriptor::{Descriptor, Field};
use super::exiting::Exiting;
use super::layout::Layout;
use super::library::{Library, Symbols};
use super::list::{Node, ThreadList};
use super::remains::Remains;
use super::rseq::Rseq;
use super::versions::Version;
use crate::host::{Block, Refusal};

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
        let rseq = Rseq::find(&library, &layout)?;
        let exiting = Exiting::find(&library, version, &layout)?;
        let remains = Remains::find(&library, &layout, exiting.end())?;
        Ok(Self { version, symbols, layout, threads, rseq, exiting, remains })
    }

    pub(super) fn descriptor(&self, block: Block) -> Descriptor {
        Descriptor(block.thread_pointer.wrapping_add_signed(self.layout.descriptor))
    }

    /// The block's place on the list of threads.
    pub(super) fn node(&self, block: Block) -> *mut Node {
        self.descriptor(block).address(self.layout.fields.list)
    }

    /// A word of the descriptor that several threads use.
    ///
    /// # Safety
    ///
    /// The block stays mapped, and is not rebuilt, for as long as the result is used.
    pub(super) unsafe fn word<'a>(&self, block: Block, field: Field<u32>) -> &'a AtomicU32 {
        // SAFETY: `Layout::find` checked the field, and glibc too changes it only atomically.
        unsafe { AtomicU32::from_ptr(self.descriptor(block).address(field)) }
    }
}
