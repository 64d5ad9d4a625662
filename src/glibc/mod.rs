//! The only code that knows glibc's private layout.
//!
//! It does for a raw thread what `pthread_create` does for its own: builds a descriptor and
//! thread-local storage ([`block`]), puts them on glibc's list of threads ([`list`]), and runs the
//! thread's first and last steps in libc ([`member`]).
//!
//! Nothing here is linked against. Symbols are looked up ([`library`]) and offsets are checked on a
//! live descriptor ([`layout`]) before the first write.

mod batch;
mod block;
mod descriptor;
mod environment;
mod keys;
mod layout;
mod lazy_key;
mod library;
mod list;
mod loader;
mod malloc_cache;
mod member;
mod rseq;
mod sanitizer;
mod threaded;
mod versions;

use once_cell::race::OnceBox;

pub(crate) use batch::Batch;
pub(crate) use block::{ControlBlock, Listed};
pub(crate) use lazy_key::LazyKey;
pub(crate) use loader::{each_loaded_object, own_stack, pin_own_library};

use crate::raw::SignalSet;
use layout::Layout;
use library::{Library, Symbols, Version};
use list::ThreadList;
use malloc_cache::MallocCache;
use rseq::Rseq;

/// glibc's signal for `pthread_cancel`.
const SIGCANCEL: i32 = 32;
/// glibc's signal for carrying `setuid` and its kin to every thread.
const SIGSETXID: i32 = 33;

/// What to block while a thread is half built. Never `SIGSETXID`: its sender holds the list's lock
/// until every listed thread has answered.
pub(crate) const HELD_SIGNALS: SignalSet = SignalSet::ASYNCHRONOUS.without(SIGSETXID);

/// `mask` as glibc would set it: its own two signals stay open.
pub(crate) const fn permitted_mask(mask: SignalSet) -> SignalSet {
    mask.without(SIGCANCEL).without(SIGSETXID)
}

/// Why we will not build threads for this libc.
#[derive(Debug)]
pub(crate) struct Refusal(pub(crate) String);

/// The process's glibc, checked and ready for threads.
pub(crate) struct Glibc {
    version: Version,
    symbols: Symbols,
    layout: Layout,
    threads: ThreadList,
    rseq: Option<Rseq>,
    malloc_cache: Option<MallocCache>,
}

impl Glibc {
    /// Checks the libc on first use.
    pub(crate) fn get() -> Result<&'static Self, Refusal> {
        // Racing callers each probe. A lock here could deadlock with the loader's, or across fork.
        static GLIBC: OnceBox<Glibc> = OnceBox::new();
        GLIBC.get_or_try_init(|| Self::probe().map(Box::new))
    }

    fn probe() -> Result<Self, Refusal> {
        let (library, version) = Library::open()?;
        let symbols = Symbols::find(&library)?;
        let threads = ThreadList::find(&library)?;
        let layout = Layout::find(&library, version, &threads)?;
        let rseq = Rseq::find(&library, &layout)?;
        let malloc_cache = MallocCache::find(&library);
        let glibc = Self { version, symbols, layout, threads, rseq, malloc_cache };
        glibc.become_multi_threaded()?;
        Ok(glibc)
    }
}

/// Refuses a glibc whose `what` is not where or what we expect.
fn check(holds: bool, what: &str) -> Result<(), Refusal> {
    holds.then_some(()).ok_or_else(|| Refusal(format!("this glibc's {what} is not as expected")))
}
