//! A `malloc` that notes the calls that come at a bad moment. The libc, its loader and Rust's allocators
//! all end here. It never reuses memory.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use rawthread::raw::SignalSet;

pub static ALLOCATIONS_WHILE_BLOCKED: AtomicUsize = AtomicUsize::new(0);
pub static FREES_WHILE_BLOCKED: AtomicUsize = AtomicUsize::new(0);
pub static ALLOCATIONS_AFTER_DESTRUCTORS: AtomicUsize = AtomicUsize::new(0);

thread_local!(pub static IS_DESTROYED: Cell<bool> = const { Cell::new(false) });

const HEAP_SIZE: usize = 128 << 20;
static mut HEAP: [u8; HEAP_SIZE] = [0; HEAP_SIZE];
static USED: AtomicUsize = AtomicUsize::new(0);

/// No test blocks this signal itself.
fn signals_are_blocked() -> bool {
    SignalSet::EMPTY.block().contains(libc::SIGUSR1)
}

/// The size is kept in the word before the block.
#[unsafe(no_mangle)]
extern "C" fn memalign(alignment: usize, size: usize) -> *mut c_void {
    ALLOCATIONS_WHILE_BLOCKED.fetch_add(signals_are_blocked().into(), SeqCst);
    ALLOCATIONS_AFTER_DESTRUCTORS.fetch_add(IS_DESTROYED.get().into(), SeqCst);
    let alignment = alignment.max(16);
    let room = size + alignment + size_of::<usize>();
    let start = USED.fetch_add(room, SeqCst);
    if start + room > HEAP_SIZE {
        return null_mut();
    }
    // SAFETY: that part of the heap is this call's alone, and holds the word and the aligned block.
    unsafe {
        let block = (&raw mut HEAP).cast::<usize>().byte_add(start).add(1);
        let block = block.map_addr(|it| it.next_multiple_of(alignment));
        block.sub(1).write(size);
        block.cast()
    }
}

#[unsafe(no_mangle)]
extern "C" fn aligned_alloc(alignment: usize, size: usize) -> *mut c_void {
    memalign(alignment, size)
}

#[unsafe(no_mangle)]
extern "C" fn posix_memalign(block: &mut *mut c_void, alignment: usize, size: usize) -> c_int {
    *block = memalign(alignment, size);
    if block.is_null() { libc::ENOMEM } else { 0 }
}

#[unsafe(no_mangle)]
extern "C" fn malloc(size: usize) -> *mut c_void {
    memalign(0, size)
}

#[unsafe(no_mangle)]
extern "C" fn calloc(count: usize, size: usize) -> *mut c_void {
    memalign(0, count * size)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(old: *mut c_void, size: usize) -> *mut c_void {
    let new = memalign(0, size);
    if !old.is_null() && !new.is_null() {
        // SAFETY: the old block is from `memalign`, which stored its size.
        unsafe { old.copy_to(new, size.min(old.cast::<usize>().sub(1).read())) };
    }
    new
}

#[unsafe(no_mangle)]
extern "C" fn free(block: *mut c_void) {
    FREES_WHILE_BLOCKED.fetch_add((!block.is_null() && signals_are_blocked()).into(), SeqCst);
}
