//! Writing a new thread's control block and thread-locals. The creator's side.

use std::mem::offset_of;

use super::control_block::{ControlBlock, RobustHead, RobustList, StackBlock, header};
use super::layout::{JOINABLE, ROBUST_FUTEX_OFFSET};
use super::probe::Glibc;
use crate::host::Area;
use crate::raw::{Errno, StackLayout};

impl Glibc {
    /// # Safety
    ///
    /// The area is mapped and the caller's alone.
    pub(super) unsafe fn fill_control_block(&self, area: Area, stack: &StackLayout) {
        let (new, fields) = (self.control_block(area), &self.layout.fields);
        let head = new.0 + fields.robust_list.0 + offset_of!(RobustList, head);
        let no_mutexes = RobustHead { next: head, futex_offset: ROBUST_FUTEX_OFFSET, pending: 0 };
        // What `pthread_getattr_np` reports. It has the thread-locals in it, as a pthread's has:
        // collectors look for them there. Not the zones, since glibc lets `alloca` take a quarter.
        let (start, end) = (stack.usable().start, stack.thread_area().end);
        let stack =
            StackBlock { start, size: end - start, guard: 0, reported_guard: stack.zones().len() };
        // SAFETY: the caller owns the area, and `Layout::find` checked each field.
        unsafe {
            (new.0 as *mut u8).write_bytes(0, self.layout.control_block_size());
            for &field in header::SELF_POINTERS {
                new.set(field, new.0);
            }
            for &field in header::INHERITED {
                new.set(field, ControlBlock::current().get(field));
            }
            ControlBlock::current().set(header::MULTIPLE_THREADS, 1);
            new.set(header::MULTIPLE_THREADS, 1);
            new.set(fields.robust_list, RobustList { previous: head, head: no_mutexes });
            (*new.address(fields.key_blocks))[0] = new.address(fields.first_key_block);
            new.set(fields.user_stack.0, fields.user_stack.1);
            new.set(fields.stack_block, stack);
            if fields.tid_word.0 != fields.tid.0 {
                new.set(fields.tid_word, JOINABLE);
            }
        }
    }

    /// Has the loader give every thread-local its initial value, and allocate its table of them.
    ///
    /// # Safety
    ///
    /// The area has a control block, and no thread.
    pub(super) unsafe fn fill_tls(&self, area: Area) -> Result<(), Errno> {
        // SAFETY: the area has the size and alignment that the loader asked for.
        match unsafe { (self.symbols.allocate_tls)(area.thread_pointer) } {
            0 => Err(Errno::NOMEM),
            _ => Ok(()),
        }
    }

    /// Takes over an ended thread's leftovers, and resets what in them belonged to its area.
    ///
    /// # Safety
    ///
    /// The area has its thread-locals, and no thread.
    pub(super) unsafe fn take_over_leftovers(&self, area: Area) {
        let resolver = self.control_block(area).address(self.layout.fields.resolver);
        let pointer = area.thread_pointer.wrapping_add_signed(self.layout.resolver_pointer);
        // SAFETY: the caller owns the area, and `Layout::find` saw that `__resp` is inside it.
        unsafe {
            self.remains.leftovers().inspect(|leftovers| leftovers.take_over(area));
            (pointer as *mut usize).write(resolver as usize);
            if let Some(rseq) = &self.rseq {
                rseq.reset(area.thread_pointer);
            }
        }
    }
}
