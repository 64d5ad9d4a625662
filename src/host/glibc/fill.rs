//! Writing a new thread's descriptor and thread-locals. The creator's side.

use std::mem::offset_of;

use super::descriptor::{Descriptor, RobustHead, RobustList, StackBlock, header};
use super::layout::{JOINABLE, ROBUST_FUTEX_OFFSET};
use super::probe::Glibc;
use crate::host::Block;
use crate::raw::{Errno, StackLayout};

impl Glibc {
    /// # Safety
    ///
    /// The block is mapped and the caller's alone.
    pub(super) unsafe fn fill_descriptor(&self, block: Block, stack: &StackLayout) {
        let (new, fields) = (self.descriptor(block), &self.layout.fields);
        let head = new.0 + fields.robust_list.0 + offset_of!(RobustList, head);
        let no_mutexes = RobustHead { next: head, futex_offset: ROBUST_FUTEX_OFFSET, pending: 0 };
        // What `pthread_getattr_np` reports. It has the thread-locals in it, as a pthread's has:
        // collectors look for them there. Not the zones, since glibc lets `alloca` take a quarter.
        let (start, end) = (stack.usable().start, stack.control_block().end);
        let stack =
            StackBlock { start, size: end - start, guard: 0, reported_guard: stack.zones().len() };
        // SAFETY: the caller owns the block, and `Layout::find` checked each field.
        unsafe {
            (new.0 as *mut u8).write_bytes(0, self.layout.descriptor_size());
            for &field in header::SELF_POINTERS {
                new.set(field, new.0);
            }
            for &field in header::INHERITED {
                new.set(field, Descriptor::current().get(field));
            }
            Descriptor::current().set(header::MULTIPLE_THREADS, 1);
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

    /// Has the loader give every thread-local its initial value, and allocate its table of them.
    ///
    /// # Safety
    ///
    /// The block has a descriptor, and no thread.
    pub(super) unsafe fn fill_tls(&self, block: Block) -> Result<(), Errno> {
        // SAFETY: the block has the size and alignment that the loader asked for.
        match unsafe { (self.symbols.allocate_tls)(block.thread_pointer) } {
            0 => Err(Errno::NOMEM),
            _ => Ok(()),
        }
    }

    /// Takes over an ended thread's leftovers, and resets what in them belonged to its block.
    ///
    /// # Safety
    ///
    /// The block has its thread-locals, and no thread.
    pub(super) unsafe fn take_over_leftovers(&self, block: Block) {
        let resolver = self.descriptor(block).address(self.layout.fields.resolver);
        let pointer = block.thread_pointer.wrapping_add_signed(self.layout.resolver_pointer);
        // SAFETY: the caller owns the block, and `Layout::find` saw that `__resp` is inside it.
        unsafe {
            self.remains.leftovers().inspect(|leftovers| leftovers.take_over(block));
            (pointer as *mut usize).write(resolver as usize);
            if let Some(rseq) = &self.rseq {
                rseq.reset(block.thread_pointer);
            }
        }
    }
}
