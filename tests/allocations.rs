//! What a thread asks of Rust's allocator. It has a program of its own, to have its own allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

static ALLOCATED: AtomicUsize = AtomicUsize::new(0);
static FREED: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: it only counts, and leaves the work to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.fetch_add(1, SeqCst);
        // SAFETY: both allocators have the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        FREED.fetch_add(1, SeqCst);
        // SAFETY: the memory came from `System`, with this layout.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The allocations of one call of `work`, once it is warm. It must free them all.
fn allocations(work: fn()) -> usize {
    const CALLS: usize = 100;
    (0..CALLS).for_each(|_| work());
    let before = (ALLOCATED.load(SeqCst), FREED.load(SeqCst));
    (0..CALLS).for_each(|_| work());
    let (allocated, freed) = (ALLOCATED.load(SeqCst) - before.0, FREED.load(SeqCst) - before.1);
    assert_eq!(allocated, freed);
    allocated.div_ceil(CALLS)
}

/// std gives every thread a handle. Older releases take it from this allocator, newer ones do not.
fn allocations_of_stds_handle() -> usize {
    allocations(|| {
        extern "C" fn get_handle(_: *mut libc::c_void) -> *mut libc::c_void {
            drop(std::thread::current());
            std::ptr::null_mut()
        }
        let none = std::ptr::null_mut();
        // SAFETY: the thread is made with the default attributes, and joined once.
        unsafe {
            let mut thread = std::mem::zeroed();
            assert_eq!(libc::pthread_create(&mut thread, std::ptr::null(), get_handle, none), 0);
            assert_eq!(libc::pthread_join(thread, std::ptr::null_mut()), 0);
        }
    })
}

fn main() {
    let spawn = allocations(|| {
        let captured = [1u64; 50];
        assert_eq!(rawthread::spawn(move || captured).join().unwrap(), captured);
    });
    let create =
        allocations(|| rawthread::Builder::new().create(|| ()).unwrap().start().join().unwrap());
    // One for the closure and its result, and one for the `Thread`.
    let expected = 2 + allocations_of_stds_handle();
    assert_eq!((spawn, create), (expected, expected));
    println!("a warm spawn and join makes {spawn} allocations");
}
