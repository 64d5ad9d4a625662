//! What malloc holds for a thread goes back when the thread ends.

use std::collections::HashSet;
use std::hint::black_box;
use std::sync::{Arc, Barrier};

use super::{Kept, ONE_ARENA};
use crate::kinds::{End, burst, spawn};
use crate::probe::{KIB, MIB, bytes, function, jemalloc, load, tasks};
use crate::support::{Case, cases, fixture, scaled, until};

pub const TESTS: &[Case] = cases![
    one_threads_heap_shrinks,
    the_heap_shrinks_after_a_burst,
    threads_that_wait_for_their_join_hold_no_heap,
    malloc_caches_are_freed_whatever_their_settings,
    a_replaced_malloc_is_left_to_itself,
    threads_in_turn_share_an_arena,
    a_loaded_librarys_thread_locals_are_freed,
    libcs_message_buffers_are_freed,
    a_large_burst_leaves_nothing_for_each_thread,
];

/// Each cached stack keeps some of the heap, in glibc's cache as in ours, which would hide a leak.
const NO_CACHED_STACKS: &str = "glibc.pthread.stack_cache_size=0";

/// Allocates `count` pieces of up to `largest` bytes, and frees them, the last ones first.
fn allocate(count: usize, largest: usize) {
    let mut pieces: Vec<_> = (0..count).map(|i| vec![1u8; largest - i * 37 % largest]).collect();
    while black_box(pieces.pop()).is_some() {}
}

/// How many more bytes are allocated after a burst of threads that run `body`.
fn allocated_by_burst(count: usize, body: fn()) -> usize {
    rawthread::stack::set_cache_limit(0);
    let in_use_after = |count| {
        // From a thread that ends, so that the creator's own malloc cache does not count.
        std::thread::spawn(move || burst(count, 64 * KIB, End::Joined, body)).join().unwrap();
        // SAFETY: it only reads malloc's counters.
        unsafe { libc::mallinfo() }.uordblks as usize
    };
    let before = in_use_after(1);
    in_use_after(count).saturating_sub(before)
}

fn one_threads_heap_shrinks() {
    let workload = || {
        spawn(MIB, || allocate(scaled(100_000), 1000))();
        println!("{}", bytes("RssAnon"));
    };
    Kept::by(workload, &[]).assert_within(MIB / 2);
}

fn the_heap_shrinks_after_a_burst() {
    fn workload(end: End) {
        burst(scaled(400), 64 * KIB, end, || allocate(300, 1000));
        rawthread::stack::set_cache_limit(0);
        // SAFETY: it has no preconditions.
        unsafe { libc::malloc_trim(0) };
        println!("{}", bytes("RssAnon"));
    }
    for workload in [|| workload(End::Joined), || workload(End::Detached)] {
        Kept::by(workload, &[ONE_ARENA]).assert_within(MIB);
    }
}

fn threads_that_wait_for_their_join_hold_no_heap() {
    let workload = || {
        let (order, done) = (Arc::new(Barrier::new(2)), Arc::new(Barrier::new(2)));
        let (ordered, is_done) = (Arc::clone(&order), Arc::clone(&done));
        let large = spawn(MIB, move || {
            let pieces: Vec<_> = (0..scaled(20_000)).map(|_| vec![1u8; 1000]).collect();
            is_done.wait();
            ordered.wait();
            drop(black_box(pieces));
        });
        done.wait();
        // Some of these share its arena, where all that they allocate lies above its pieces.
        let small: Vec<_> = (0..4).map(|_| spawn(MIB, || allocate(1, 1))).collect();
        until(|| tasks().len() == 2);
        order.wait();
        large();
        small.into_iter().for_each(|join| join());
        println!("{}", bytes("RssAnon"));
    };
    Kept::by(workload, &[("MALLOC_ARENA_MAX", "2")]).assert_within(MIB / 2);
}

fn malloc_caches_are_freed_whatever_their_settings() {
    const THREADS: usize = 60;
    fn workload() {
        let body = || [1000, 20_000].into_iter().for_each(|largest| allocate(100, largest));
        println!("{}", allocated_by_burst(THREADS, body));
    }
    for setting in [
        "tcache_count=7",
        "tcache_count=0",
        "tcache_count=1",
        "tcache_count=65535",
        "tcache_max=0",
        "tcache_max=100",
        "tcache_max=65536",
        "mxfast=0",
        "perturb=165",
    ] {
        let tunables =
            format!("{NO_CACHED_STACKS}:glibc.malloc.arena_max=1:glibc.malloc.{setting}");
        eprintln!("{tunables}");
        Kept::by(workload, &[("GLIBC_TUNABLES", &tunables)]).assert_within(THREADS * 100);
    }
}

fn a_replaced_malloc_is_left_to_itself() {
    let jemalloc = jemalloc();
    unsafe extern "C" {
        fn __libc_malloc(size: usize) -> *mut libc::c_void;
        fn __libc_free(piece: *mut libc::c_void);
    }
    // Uses both, and prints how much of glibc's heap stays allocated.
    let workload = || {
        burst(100, 256 * KIB, End::Joined, || {
            allocate(100, 1000);
            // SAFETY: the piece goes back to the malloc that it came from.
            unsafe { __libc_free(black_box(__libc_malloc(1000))) };
        });
        // SAFETY: it only reads malloc's counters.
        println!("{}", unsafe { libc::mallinfo() }.uordblks as usize);
    };
    let environment = [("LD_PRELOAD", &*jemalloc), ONE_ARENA];
    Kept::by(workload, &environment).assert_within(8 * KIB);
}

fn threads_in_turn_share_an_arena() {
    let workload = || {
        // No two of these can share a stack.
        let piece_from = |turn: usize| {
            spawn((turn + 1) * 64 * KIB, || black_box(&vec![0u8; 5000]).as_ptr().addr())()
        };
        // An arena's heap is aligned to 64 MiB.
        let heaps: HashSet<_> = (0..12).map(|turn| piece_from(turn) >> 26).collect();
        println!("{}", heaps.len());
    };
    Kept::by(workload, &[]).assert_within(0);
}

fn a_loaded_librarys_thread_locals_are_freed() {
    fn workload(end: End) {
        rawthread::stack::set_cache_limit(0);
        let library = load(&fixture("liblarge_dynamic_tls.so"));
        // SAFETY: that is its type.
        let fill: extern "C" fn() = unsafe { function(library, c"fill_large_tls") };
        #[allow(clippy::redundant_closure, reason = "a C function is no closure")]
        burst(100, 64 * KIB, end, move || fill());
        spawn(64 * KIB, || ())();
        // SAFETY: it only reads malloc's counters.
        let heap = unsafe { libc::mallinfo() };
        println!("{}", heap.uordblks + heap.hblkhd);
    }
    for workload in [|| workload(End::Joined), || workload(End::Detached)] {
        Kept::by(workload, &[("GLIBC_TUNABLES", NO_CACHED_STACKS)]).assert_within(100 * KIB);
    }
}

/// Each is small, but one is enough to keep a heap from shrinking.
fn libcs_message_buffers_are_freed() {
    const THREADS: usize = 200;
    // SAFETY: each call takes any number or name.
    let body = || unsafe {
        libc::strerror(12345);
        libc::strsignal(12345);
        libc::dlsym(libc::RTLD_DEFAULT, c"no such symbol".as_ptr());
    };
    // SAFETY: it sets a number.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    let left = allocated_by_burst(THREADS, body);
    assert!(left < THREADS * 16, "{left}");
}

fn a_large_burst_leaves_nothing_for_each_thread() {
    let workload = || {
        burst(scaled(4000), 16 * KIB, End::Joined, || allocate(2, 100));
        rawthread::stack::set_cache_limit(0);
        // SAFETY: it has no preconditions.
        unsafe { libc::malloc_trim(0) };
        println!("{}", bytes("RssAnon"));
    };
    Kept::by(workload, &[ONE_ARENA, ("GLIBC_TUNABLES", NO_CACHED_STACKS)]).assert_within(400 * KIB);
}
