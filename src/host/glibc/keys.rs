//! The destructors of `pthread_key_create`, which glibc runs from a function it does not export.
//!
//! It mirrors glibc's `nptl/nptl_deallocate_tsd.c`.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use super::control_block::{ControlBlock, KEYS_PER_BLOCK, Key, Value};
use super::probe::Glibc;
use crate::host::lazy_key::LASTING;

type Destructor = Option<unsafe extern "C-unwind" fn(*mut c_void)>;

impl Glibc {
    /// Destroys the calling thread's values. False if none has been set since the last round.
    ///
    /// # Safety
    ///
    /// The thread is exiting.
    pub(super) unsafe fn destroy_key_values(&self) -> bool {
        let (own, fields) = (ControlBlock::current(), &self.layout.fields);
        // SAFETY: only this thread uses its keys.
        if !unsafe { own.address(fields.keys_used).replace(false) } {
            return false;
        }
        for (index, key) in self.keys_in_use().enumerate() {
            // SAFETY: as above. The block is read now, since a destructor may have added it, and it
            // stays until `free_key_blocks`.
            unsafe {
                let values = (*own.address(fields.key_blocks))[index / KEYS_PER_BLOCK];
                if !values.is_null() {
                    destroy(key, &raw mut (*values)[index % KEYS_PER_BLOCK]);
                }
            }
        }
        true
    }

    /// glibc gives out the lowest free key, so those that have ever been made come first.
    fn keys_in_use(&self) -> impl Iterator<Item = &Key> {
        self.symbols.keys.iter().take_while(|key| key.sequence.load(Relaxed) != 0)
    }

    /// # Safety
    ///
    /// The calling thread will not use a key again.
    pub(super) unsafe fn free_key_blocks(&self) {
        if self.symbols.keys[KEYS_PER_BLOCK].sequence.load(Relaxed) == 0 {
            return;
        }
        let blocks = ControlBlock::current().address(self.layout.fields.key_blocks);
        // SAFETY: only this thread uses its keys.
        for block in unsafe { &mut *blocks }[1..].iter_mut().filter(|block| !block.is_null()) {
            // SAFETY: glibc got it from calloc, and no longer points at it.
            unsafe { libc::free(mem::take(block).cast()) };
        }
    }
}

/// # Safety
///
/// `value` is the calling thread's value for `key`.
unsafe fn destroy(key: &Key, value: *mut Value) {
    // SAFETY: no reference is held across the destructor, which may set the value again. The key's
    // creator vouched for the destructor.
    unsafe {
        let Value { sequence, data } = value.read();
        if data.is_null() {
            return;
        }
        // A value that was set before the key was deleted is only cleared.
        let is_current = sequence == key.sequence.load(Relaxed);
        let destructor = if is_current { key.destructor.load(Relaxed) } else { 0 };
        if destructor != LASTING as usize {
            (*value).data = std::ptr::null_mut();
            if let Some(destructor) = mem::transmute::<usize, Destructor>(destructor) {
                destructor(data);
            }
        }
    }
}
