//! glibc's list of threads whose stacks it does not own, `dl_stack_user`.
//!
//! `setuid` signals the threads on it, `dlopen` fills in their new thread-locals, `dlclose` waits
//! for their symbol lookups, `fork` expects its caller there, and debuggers read it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32};

use super::library::Library;
use super::{Refusal, check};

/// glibc's `list_t`: a ring.
#[repr(C)]
pub(super) struct Node {
    next: AtomicPtr<Node>,
    previous: AtomicPtr<Node>,
}

impl Node {
    /// Of a node of ours, which begins as zeroes.
    pub(super) fn is_linked(&self) -> bool {
        !self.previous.load(Relaxed).is_null()
    }
}

/// A stretch of the loader's `_rtld_global`.
#[repr(C)]
struct Globals {
    used: Node,
    user: Node,
    cached: Node,
    _cached_bytes: AtomicPtr<()>,
    _in_flight: AtomicPtr<()>,
    lock: AtomicU32,
}

const FREE: u32 = 0;
const HELD: u32 = 1;
const CONTENDED: u32 = 2;

pub(super) struct ThreadList {
    globals: &'static Globals,
    wait_for_lock: extern "C" fn(&AtomicU32),
    wake_waiter: extern "C" fn(&AtomicU32),
}

impl ThreadList {
    pub(super) fn find(library: &Library) -> Result<Self, Refusal> {
        let used = library.offset(c"_thread_db_rtld_global__dl_stack_used", size_of::<Node>())?;
        let user = library.offset(c"_thread_db_rtld_global__dl_stack_user", size_of::<Node>())?;
        let next = library.offset(c"_thread_db_list_t_next", 8)?;
        check(user == used + size_of::<Node>() && next == 0, "list of threads")?;
        // SAFETY: those are the symbols' types, and `_rtld_global` holds the lists at `used`.
        let list = unsafe {
            Self {
                globals: &*((library.get::<usize>(c"_rtld_global")? + used) as *const Globals),
                wait_for_lock: library.get(c"__lll_lock_wait_private")?,
                wake_waiter: library.get(c"__lll_lock_wake_private")?,
            }
        };
        let Globals { used, user, cached, lock, .. } = list.globals;
        let is_ring = |head: &Node| {
            [&head.next, &head.previous]
                .map(|link| link.load(Relaxed))
                .iter()
                .all(|node| !node.is_null() && node.is_aligned())
        };
        let holds =
            [used, user, cached].into_iter().all(is_ring) && lock.load(Relaxed) <= CONTENDED;
        check(holds, "lock on the list of threads").map(|()| list)
    }

    /// Takes glibc's lock. `SIGSETXID` must not be blocked: the holder may be waiting for us.
    pub(super) fn lock(&self) -> Locked<'_> {
        if self.globals.lock.compare_exchange(FREE, HELD, Acquire, Relaxed).is_err() {
            (self.wait_for_lock)(&self.globals.lock);
        }
        Locked(self)
    }
}

/// The list, locked.
///
/// `fork` copies it without the lock and walks it forward, so each change leaves the `next` links
/// whole at every step.
pub(super) struct Locked<'a>(&'a ThreadList);

impl Locked<'_> {
    pub(super) fn first(&self) -> Option<*mut Node> {
        let head = &self.0.globals.user;
        Some(head.next.load(Relaxed)).filter(|first| !std::ptr::eq(*first, head))
    }

    /// # Safety
    ///
    /// `node` is in a descriptor that is on no list, and stays until it is unlinked.
    pub(super) unsafe fn link(&self, node: *mut Node) {
        let head = &self.0.globals.user;
        let first = head.next.load(Relaxed);
        // SAFETY: the caller vouches for `node`, and the lock keeps `first` listed.
        unsafe {
            (*node).next.store(first, Relaxed);
            (*node).previous.store(std::ptr::from_ref(head).cast_mut(), Relaxed);
            (*first).previous.store(node, Release);
        }
        head.next.store(node, Release);
    }

    /// # Safety
    ///
    /// `node` is on the list.
    pub(super) unsafe fn unlink(&self, node: *mut Node) {
        // SAFETY: the lock keeps it and its neighbours listed.
        unsafe {
            let (previous, next) = ((*node).previous.load(Relaxed), (*node).next.load(Relaxed));
            (*next).previous.store(previous, Release);
            (*previous).next.store(next, Release);
            (*node).previous.store(std::ptr::null_mut(), Relaxed);
        }
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        if self.0.globals.lock.swap(FREE, Release) == CONTENDED {
            (self.0.wake_waiter)(&self.0.globals.lock);
        }
    }
}
