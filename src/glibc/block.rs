//! A control block: a thread's descriptor and static thread-local storage. The creator's side.
//!
//! Blocks are reused and never freed. glibc does not export the function that empties a thread's
//! malloc cache, so a discarded block would leak 6 to 34 KB; a reused one hands it on.

use std::ffi::c_void;
use std::mem::{self, MaybeUninit, offset_of};
use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, Release};

use linux_raw_sys::general::{__NR_madvise, MADV_DONTNEED};

use super::Glibc;
use super::descriptor::{Descriptor, RobustHead, RobustList, StackBlock, header};
use super::layout::{JOINABLE, Layout, MOST_LIBC_TLS, ROBUST_FUTEX_OFFSET};
use crate::raw::futex::{self, Kind};
use crate::raw::stack::whole_pages;
use crate::raw::{self, CloneArgs, CloneFlags, Entry, Errno, JoinWord, StackLayout, page_size};

pub(crate) struct ControlBlock {
    glibc: &'static Glibc,
    thread_pointer: usize,
    /// Whether the loader has allocated its table of TLS blocks.
    has_tls: bool,
    /// Whether libc's own thread-locals have been initialised.
    has_libc_tls: bool,
}

impl ControlBlock {
    /// # Safety
    ///
    /// The memory around `thread_pointer` is zeroes, laid out for a block, and never used otherwise.
    pub(super) unsafe fn new(glibc: &'static Glibc, thread_pointer: usize) -> Self {
        Self { glibc, thread_pointer, has_tls: false, has_libc_tls: false }
    }

    /// The word that the kernel clears when the block's thread is gone.
    pub(crate) fn join_word(&self) -> &JoinWord {
        // SAFETY: the block is never unmapped, and the word is written plainly only through
        // `&mut self`.
        unsafe { &*self.descriptor().address(self.glibc.layout.fields.join_word).cast() }
    }

    pub(crate) fn size(&self) -> usize {
        self.glibc.layout.block_size()
    }

    /// Whether the block is on glibc's list.
    pub(crate) fn is_listed(&self) -> bool {
        // SAFETY: the block is never unmapped, and the node is two atomics.
        unsafe { &*self.descriptor().address(self.glibc.layout.fields.list) }.is_linked()
    }

    /// Frees the thread-locals of libraries that were loaded later, and the table of them.
    ///
    /// # Safety
    ///
    /// The block's last thread, if any, is gone.
    pub(crate) unsafe fn free_dynamic_tls(&mut self) {
        if mem::take(&mut self.has_tls) {
            // SAFETY: passed on to the caller. `false` leaves the block itself alone.
            unsafe { (self.glibc.symbols.deallocate_tls)(self.thread_pointer, false) };
        }
    }

    /// Gives back the whole pages of static TLS, if the program has that much, other than libc's.
    ///
    /// # Safety
    ///
    /// The block's last thread, if any, is gone.
    pub(crate) unsafe fn discard_static_tls(&mut self) {
        let Layout { extent, libc_tls, .. } = &self.glibc.layout;
        let (tls, page) = (header::static_tls(extent), page_size());
        for part in [tls.start..libc_tls.start, libc_tls.end..tls.end] {
            let [start, end] =
                [part.start, part.end].map(|at| self.thread_pointer.wrapping_add_signed(at));
            let pages = whole_pages(start..end, page);
            if !pages.is_empty() {
                // SAFETY: `build` fills them in again.
                let _ = unsafe {
                    raw::syscall(__NR_madvise, [pages.start, pages.len(), MADV_DONTNEED as usize])
                };
            }
        }
    }

    /// Makes the block that of a new thread on `stack`, and tells glibc of it.
    ///
    /// # Safety
    ///
    /// The block's last thread, if any, is gone.
    pub(crate) unsafe fn build(&mut self, stack: &StackLayout) -> Result<Listed<'_>, Errno> {
        let glibc = self.glibc;
        // SAFETY: the block is ours alone until it is linked.
        unsafe {
            self.free_dynamic_tls();
            self.fill_descriptor(stack);
            Descriptor::current().set(header::MULTIPLE_THREADS, 1);
            // Linked before its TLS is filled in, or a `dlopen` in between would miss it.
            glibc.threads.lock().link(self.descriptor().address(glibc.layout.fields.list));
        }
        glibc.symbols.thread_count.fetch_add(1, Relaxed);
        let listed = Listed(self);
        // SAFETY: no thread runs on the block yet.
        unsafe { listed.0.fill_tls() }?;
        Ok(listed)
    }

    unsafe fn fill_descriptor(&mut self, stack: &StackLayout) {
        let (new, fields) = (self.descriptor(), &self.glibc.layout.fields);
        let head = new.0 + fields.robust_list.0 + offset_of!(RobustList, head);
        let no_mutexes = RobustHead { next: head, futex_offset: ROBUST_FUTEX_OFFSET, pending: 0 };
        // Without the zones, since glibc lets its `alloca` take a quarter of the block.
        let (start, size) = (stack.usable().start, stack.usable().len());
        let stack = StackBlock { start, size, guard: 0, reported_guard: stack.zones().len() };
        // SAFETY: the caller owns the block, and `Layout::find` checked each field.
        unsafe {
            // The tail is left as it is: it owns buffers (strerror's, getrandom's) that only glibc
            // can free, and that serve the next thread as well.
            (new.0 as *mut u8).write_bytes(0, fields.resolver.end());
            for &field in header::SELF_POINTERS {
                new.set(field, new.0);
            }
            for &field in header::INHERITED {
                new.set(field, Descriptor::current().get(field));
            }
            new.set(header::MULTIPLE_THREADS, 1);
            new.set(fields.robust_list, RobustList { previous: head, head: no_mutexes });
            (*new.address(fields.key_blocks))[0] = new.address(fields.first_key_block);
            new.set(fields.user_stack.0, fields.user_stack.1);
            new.set(fields.stack_block, stack);
            if fields.join_word.0 != fields.tid.0 {
                new.set(fields.join_word, JOINABLE);
            }
        }
    }

    /// Gives every thread-local its initial value, except libc's own, which hold malloc's cache.
    /// The new thread resets the rest of those itself.
    unsafe fn fill_tls(&mut self) -> Result<(), Errno> {
        let Glibc { symbols, layout, rseq, .. } = self.glibc;
        let at = |offset| self.thread_pointer.wrapping_add_signed(offset) as *mut u8;
        let kept = if self.has_libc_tls { layout.libc_tls.len() } else { 0 };
        let mut saved = MaybeUninit::<[u8; MOST_LIBC_TLS]>::uninit();
        // SAFETY: the caller owns the block, and `Layout::find` saw that libc's part fits `saved`.
        unsafe {
            at(layout.libc_tls.start).copy_to(saved.as_mut_ptr().cast(), kept);
            if (symbols.allocate_tls)(self.thread_pointer) == 0 {
                return Err(Errno::NOMEM);
            }
            at(layout.libc_tls.start).copy_from(saved.as_ptr().cast(), kept);
            let resolver = self.descriptor().address(layout.fields.resolver);
            at(layout.resolver_pointer).cast::<usize>().write(resolver as usize);
            if let Some(rseq) = rseq {
                rseq.reset(self.thread_pointer);
            }
        }
        (self.has_tls, self.has_libc_tls) = (true, true);
        Ok(())
    }

    fn descriptor(&self) -> Descriptor {
        Descriptor(self.thread_pointer.wrapping_add_signed(self.glibc.layout.descriptor))
    }
}

/// A block that glibc counts and lists, but that has no thread yet. Dropping it undoes both.
pub(crate) struct Listed<'a>(&'a mut ControlBlock);

// `setxid_futex`, by which a `setuid` waits for a thread that is being cloned.
const CLONING: u32 = -1i32 as u32;
const CLONING_AND_AWAITED: u32 = -2i32 as u32;

impl Listed<'_> {
    /// Gives the block its thread, which takes it off the list at its exit.
    ///
    /// # Safety
    ///
    /// As for [`raw::clone`], with [`HELD_SIGNALS`](super::HELD_SIGNALS) blocked. `entry` begins
    /// with [`Glibc::enter`] and ends with [`Glibc::leave`].
    pub(crate) unsafe fn clone_thread(
        self,
        stack: Range<usize>,
        entry: Entry,
        argument: *mut c_void,
    ) -> Result<u32, Errno> {
        let (glibc, new) = (self.0.glibc, self.0.descriptor());
        let mut args = CloneArgs::new(CloneFlags::USABLE, stack);
        args.thread_pointer = self.0.thread_pointer as *mut c_void;
        args.parent_tid = new.address(glibc.layout.fields.tid);
        args.child_tid = self.0.join_word().as_ptr();

        // The child copies our credentials, so no `setuid` may be half done. The lock waits out one
        // in progress; the futex holds off a later one, without making other creators wait.
        // SAFETY: the word is in the block, which is never unmapped.
        let setxid = unsafe { AtomicU32::from_ptr(new.address(glibc.layout.fields.setxid_futex)) };
        let list = glibc.threads.lock();
        setxid.store(CLONING, Relaxed);
        drop(list);
        // SAFETY: glibc knows the thread pointer, and the caller vouches for the rest.
        let cloned = unsafe { raw::clone(&args, entry, argument) };
        if setxid.swap(0, Release) == CLONING_AND_AWAITED {
            futex::wake_all(setxid, Kind::Private);
        }
        cloned.inspect(|_| mem::forget(self))
    }
}

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        let glibc = self.0.glibc;
        glibc.symbols.thread_count.fetch_sub(1, Relaxed);
        // SAFETY: `build` linked it, and no thread was made to unlink it.
        unsafe {
            glibc.threads.lock().unlink(self.0.descriptor().address(glibc.layout.fields.list))
        };
    }
}
