//! Whether musl's control block ends where we think, on x86_64.
//!
//! A distribution may add a field at the end and keep the version, as Chimera does for its malloc. No
//! other field moves then. But musl adds the size of the control block into that of a thread's
//! storage, so we do the same sum and compare.
//!
//! ```text
//! | table | … | TLS | control block | padding |    <- tls_size bytes
//! ```

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::layout::{ControlBlock, Globals};
use super::tls::{Tls, module_count, wait_for_dlopen};

const WORD: usize = size_of::<usize>();

pub(super) fn is_as_expected(globals: &Globals, tls: &Tls) -> bool {
    // A `dlopen` changes these one after the other.
    let read = || (globals.tls_size.load(Acquire), globals.tls_alignment.load(Acquire));
    let ((size, alignment), count) = loop {
        let before = read();
        wait_for_dlopen();
        let count = module_count();
        if read() == before {
            break (before, count);
        }
    };
    // SAFETY: the count is the calling thread's.
    let all_modules = unsafe { tls.modules(count) }.last().map_or(0, |module| module.offset);
    let parts = all_modules + size_of::<ControlBlock>();
    let expected = match cfg!(target_feature = "crt-static") {
        true => (2 * WORD + parts + alignment).checked_next_multiple_of(WORD),
        false => ((1 + count) * WORD + parts + 2 * alignment).checked_next_multiple_of(alignment),
    };
    expected == Some(size) && padding_is_unused(size, alignment, count, all_modules)
}

/// The loader rounds the sum up to the alignment, which can hide a small field. That field then lies in
/// what we take for padding, and is not zero if it matters. True also if the padding cannot be found.
fn padding_is_unused(size: usize, alignment: usize, count: usize, all_modules: usize) -> bool {
    let own = ControlBlock::current();
    // SAFETY: the control block is our own, its table has `count` entries or more, and the padding is
    // part of the same storage.
    unsafe {
        let table = (*own).table.load(Relaxed);
        let end = if (*own).stack_top != 0 {
            (*own).keys.addr()
        } else if count == 0 || table.add(count).read() == own.addr() - all_modules {
            // The main thread has its keys elsewhere, but no `dlopen` has replaced its table.
            table.addr() + size
        } else {
            return true;
        };
        let padding = own.add(1).cast::<u8>();
        let length = end.wrapping_sub(padding.addr());
        length >= alignment || (0..length).all(|index| padding.add(index).read() == 0)
    }
}
