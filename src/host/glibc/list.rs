//! glibc's two lists of threads: `dl_stack_used`, on stacks that it mapped, and `dl_stack_user`.
//!
//! `setuid` signals the threads on them, `dlopen` fills in their new thread-locals, `dlclose` waits
//! for their symbol lookups, `fork` expects its caller there, and debuggers read it.
//!
//! It mirrors `__nptl_stack_list_add` and `__nptl_stack_list_del` in glibc's `nptl/nptl-stack.c`.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};

use super::library::{IS_STATIC, Library, Symbols};
use super::lock::{Lock, LockGuard};
use crate::host::refusal::{LibcRefusal, check};

/// glibc's `list_t`: a ring.
#[repr(C)]
pub(super) struct Node {
    next: AtomicPtr<Node>,
    previous: AtomicPtr<Node>,
}

/// A stretch of the loader's `_rtld_global`.
#[repr(C)]
struct Globals {
    used: Node,
    user: Node,
    cached: Node,
    cached_bytes: AtomicUsize,
    in_flight: AtomicPtr<Node>,
    lock: AtomicU32,
}

pub(super) struct ThreadList {
    used: &'static Node,
    user: &'static Node,
    /// glibc's cache of stacks, and their size.
    cached: (&'static Node, &'static AtomicUsize),
    /// The node that is being unlinked. The child of a fork finishes that job.
    in_flight: &'static AtomicPtr<Node>,
    lock: Lock<'static>,
}

impl ThreadList {
    pub(super) fn find(library: &Library, symbols: &Symbols) -> Result<Self, LibcRefusal> {
        check(library.offset(c"_thread_db_list_t_next", 8)? == 0, "list of threads")?;
        let list = Self::locate(library, symbols)?;
        let is_ring = |head: &Node| {
            [&head.next, &head.previous]
                .map(|link| link.load(Relaxed))
                .iter()
                .all(|node| !node.is_null() && node.is_aligned())
        };
        let holds = [list.used, list.user, list.cached.0].into_iter().all(is_ring)
            && list.lock.is_plausible();
        check(holds, "lock on the list of threads").map(|()| list)
    }

    fn locate(library: &Library, symbols: &Symbols) -> Result<Self, LibcRefusal> {
        if IS_STATIC {
            // SAFETY: with no loader, each is a variable of its own, of that type.
            return unsafe {
                Ok(Self {
                    used: library.get(c"_dl_stack_used")?,
                    user: library.get(c"_dl_stack_user")?,
                    cached: (
                        library.get(c"_dl_stack_cache")?,
                        library.get(c"_dl_stack_cache_actsize")?,
                    ),
                    in_flight: library.get(c"_dl_in_flight_stack")?,
                    lock: Lock::new(library.get(c"_dl_stack_cache_lock")?, symbols),
                })
            };
        }
        let used = library.offset(c"_thread_db_rtld_global__dl_stack_used", size_of::<Node>())?;
        let user = library.offset(c"_thread_db_rtld_global__dl_stack_user", size_of::<Node>())?;
        check(user == used + size_of::<Node>(), "list of threads")?;
        // SAFETY: `_rtld_global` holds the lists at `used`, and lasts as long as the process.
        let Globals { used, user, cached, cached_bytes, in_flight, lock } =
            unsafe { &*((library.get::<usize>(c"_rtld_global")? + used) as *const Globals) };
        Ok(Self {
            used,
            user,
            cached: (cached, cached_bytes),
            in_flight,
            lock: Lock::new(lock, symbols),
        })
    }

    /// Takes glibc's lock. `SIGSETXID` must not be blocked: the holder may be waiting for us.
    pub(super) fn lock(&self) -> Locked<'_> {
        Locked { list: self, _guard: self.lock.lock() }
    }
}

/// The list, locked.
///
/// `fork` copies it without the lock and walks it forward, so each change leaves the `next` links
/// whole at every step.
pub(super) struct Locked<'a> {
    list: &'a ThreadList,
    _guard: LockGuard<'a>,
}

impl Locked<'_> {
    pub(super) fn first(&self) -> Option<*mut Node> {
        let head = self.list.user;
        Some(head.next.load(Relaxed)).filter(|first| !std::ptr::eq(*first, head))
    }

    /// Shows `visit` the nodes of both lists.
    #[cfg(stand_in)]
    pub(super) fn each(&self, mut visit: impl FnMut(*mut Node)) {
        self.walk(self.list.used, &mut visit);
        self.walk(self.list.user, &mut visit);
    }

    /// Takes out of glibc's cache each stack for which `size_if_wanted` gives a size.
    #[cfg(stand_in)]
    pub(super) fn take_from_cache(&self, size_if_wanted: impl Fn(*mut Node) -> Option<usize>) {
        let (head, bytes) = self.list.cached;
        self.walk(head, |node| {
            if let Some(size) = size_if_wanted(node) {
                // SAFETY: it is on that list.
                unsafe { self.unlink(node) };
                bytes.fetch_sub(size, Relaxed);
            }
        });
    }

    #[cfg(stand_in)]
    fn walk(&self, head: &Node, mut visit: impl FnMut(*mut Node)) {
        let mut next = head.next.load(Relaxed);
        while !std::ptr::eq(next, head) {
            // SAFETY: the lock keeps it listed.
            let following = unsafe { (*next).next.load(Relaxed) };
            visit(std::mem::replace(&mut next, following));
        }
    }

    /// # Safety
    ///
    /// `node` is in a control block that is on no list, and stays until it is unlinked.
    pub(super) unsafe fn link(&self, node: *mut Node) {
        // SAFETY: the node is free, and will stay.
        unsafe { self.link_after(self.list.user, node) }
    }

    /// Moves `node` to the list of threads whose stacks glibc mapped.
    ///
    /// # Safety
    ///
    /// `node` is listed, and its area is whole: the child of a fork puts it in glibc's cache.
    pub(super) unsafe fn move_among_glibcs_own(&self, node: *mut Node) {
        // SAFETY: it leaves one list before it enters the other.
        unsafe {
            self.unlink(node);
            self.link_after(self.list.used, node);
        }
    }

    /// # Safety
    ///
    /// As for [`link`](Self::link).
    unsafe fn link_after(&self, head: &Node, node: *mut Node) {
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
    /// `node` is on a list.
    pub(super) unsafe fn unlink(&self, node: *mut Node) {
        // SAFETY: the lock keeps it and its neighbours listed.
        unsafe {
            let (previous, next) = ((*node).previous.load(Relaxed), (*node).next.load(Relaxed));
            self.list.in_flight.store(node, Relaxed);
            (*next).previous.store(previous, Release);
            (*previous).next.store(next, Release);
            self.list.in_flight.store(std::ptr::null_mut(), Release);
            // A ring of one, so that it does no harm if glibc's own join unlinks it again.
            (*node).next.store(node, Release);
            (*node).previous.store(node, Release);
        }
    }
}
