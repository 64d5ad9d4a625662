//! A thread that is lent to C code, which knows it by its `pthread_t` alone.
//!
//! C code may give such a thread up through the libc's own join or detach, and we are not told. So the
//! libc is left able to free it. [`Lending`](super::lending) settles who does.

#![allow(unsafe_code)]

use std::mem;
use std::ptr;

use super::join::NativeThread;
use super::lending::Duty;
use super::record::{Mapping, Record};
use crate::host::Libc;
use crate::raw::arch;
use crate::raw::stack::unmap_memory;

impl NativeThread {
    /// Gives the thread to the libc. A stack that it cannot free stays mapped for good.
    pub(crate) fn lend(self) {
        let Some(record) = self.into_record() else { return };
        let is_ours = record.mapping.as_ref().is_some_and(|it| it.stack.layout() == record.stack);
        let pages = record.stack.usable().start..record.stack.thread_area().end;
        // SAFETY: the thread is still ours alone, and so are the pages.
        if is_ours && unsafe { record.host.lend(record.area, pages) } {
            record.lending.lend();
            // This races with the thread's end, as a detach does.
            if record.handshake.detach() {
                // SAFETY: the thread has finished, and no one has its `pthread_t` to free it by yet.
                unsafe { unmap_the_rest(&record) };
            }
        }
    }
}

/// Child: announces ZOMBIE. True if no one will free the thread, so that it has to see to that itself.
///
/// # Safety
///
/// The record is the calling thread's, which is in the `finish` of [`Libc::exit`].
pub(super) unsafe fn finish(record: &Record) -> bool {
    // SAFETY: this is the one call.
    let is_detached_in_libc = unsafe { record.host.was_detached(record.area) };
    let duty = record.lending.finish(&record.handshake, is_detached_in_libc);
    if duty == Duty::UnmapTheRest {
        // SAFETY: `lend` came first, and so left this to us.
        unsafe { unmap_the_rest(record) };
    }
    duty == Duty::FreeItself
}

/// Unmaps the zones and the signal stack, which the libc knows nothing of.
///
/// # Safety
///
/// The thread has finished, and its record is never dropped. This is called once.
unsafe fn unmap_the_rest(record: &Record) {
    // SAFETY: no one else frees the mapping, and the thread needs neither part any more.
    unsafe {
        if let Some(Mapping { stack, .. }) = ptr::read(&record.mapping) {
            let layout = stack.layout();
            mem::forget(stack);
            unmap_memory(layout.zones());
            // On musl, a handler that calls `pthread_exit` ends the thread on its signal stack.
            if !layout.signal_stack().contains(&arch::stack_pointer()) {
                unmap_memory(layout.thread_area().end..layout.whole().end);
            }
        }
    }
}
