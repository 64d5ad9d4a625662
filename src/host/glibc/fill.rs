//! Writing a new thread's control block, as glibc's `allocate_stack` does. The creator's side.
//!
//! That is in `nptl/allocatestack.c`, and the fields are in `nptl/descr.h`.

#![allow(unsafe_code)]

use std::mem::offset_of;

use super::control_block::{ControlBlock, RobustHead, RobustList, StackBlock, header};
use super::layout::{JOINABLE, ROBUST_FUTEX_OFFSET};
use super::probe::Glibc;
use crate::host::{Area, RECORD_SIZE, StackOrigin};
use crate::raw::StackLayout;

impl Glibc {
    /// # Safety
    ///
    /// The area is mapped and the caller's alone.
    pub(super) unsafe fn fill_control_block(
        &self,
        area: Area,
        stack: &StackLayout,
        origin: StackOrigin,
    ) {
        let (new, fields) = (self.control_block(area), &self.layout.fields);
        let head = new.0 + fields.robust_list.0 + offset_of!(RobustList, head);
        let no_mutexes = RobustHead { next: head, futex_offset: ROBUST_FUTEX_OFFSET, pending: 0 };
        // What `pthread_getattr_np` reports. It has the thread-locals in it, as a pthread's has:
        // collectors look for them there. Our large zones are left out, since glibc lets `alloca`
        // take a quarter of the whole.
        let (start, owner) = match origin {
            StackOrigin::LikeLibcs => (stack.whole().start, fields.glibcs_stack(stack.guard())),
            _ => (stack.usable().start, fields.user_stack.1),
        };
        let (size, guard) = (stack.thread_area().end - start, stack.usable().start - start);
        let stack = StackBlock { start, size, guard, reported_guard: stack.zones().len() };
        let record_place = header::RECORD_AT.map_or(0..0, |at| at..at + RECORD_SIZE);
        // SAFETY: the caller owns the area, and `Layout::find` checked each field.
        unsafe {
            for part in [0..record_place.start, record_place.end..self.layout.control_block_size()]
            {
                ((new.0 + part.start) as *mut u8).write_bytes(0, part.len());
            }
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
            new.set(fields.user_stack.0, owner);
            new.set(fields.stack_block, stack);
            if fields.has_join_state() {
                new.set(fields.tid_word, JOINABLE);
            }
        }
    }
}
