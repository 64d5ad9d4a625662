//! What malloc holds for a thread goes back when the thread ends.

use std::hint::black_box;
use std::path::Path;

use super::{End, Kept, burst, spawn};
use crate::probe::{KIB, MIB, bytes};
use crate::support::{Case, cases, scaled, skip};

pub const TESTS: &[Case] = cases![
    one_threads_heap_shrinks,
    the_heap_shrinks_after_a_burst,
    malloc_caches_are_freed_whatever_their_settings,
    a_replaced_malloc_is_left_to_itself,
];

/// Allocates `count` pieces of up to `largest` bytes, and frees them, the last ones first.
fn allocate(count: usize, largest: usize) {
    let mut pieces: Vec<_> = (0..count).map(|i| vec![1u8; largest - i * 37 % largest]).collect();
    while black_box(pieces.pop()).is_some() {}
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
    // With more arenas, what `malloc_trim` leaves differs from run to run.
    for workload in [|| workload(End::Joined), || workload(End::Detached)] {
        Kept::by(workload, &[("MALLOC_ARENA_MAX", "1")]).assert_within(MIB);
    }
}

fn malloc_caches_are_freed_whatever_their_settings() {
    const THREADS: usize = 60;
    /// Prints how much more is allocated after threads that use malloc than after idle ones.
    fn workload() {
        let in_use_after = |body: fn()| {
            // From a thread that ends, so that the creator's own cache does not count.
            std::thread::spawn(move || burst(THREADS, 64 * KIB, End::Joined, body)).join().unwrap();
            // SAFETY: it only reads malloc's counters.
            unsafe { libc::mallinfo2() }.uordblks
        };
        let idle = in_use_after(|| ());
        let busy = in_use_after(|| [1000, 20_000].into_iter().for_each(|it| allocate(100, it)));
        println!("{}", busy.saturating_sub(idle));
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
        let tunables = format!("glibc.malloc.arena_max=1:glibc.malloc.{setting}");
        eprintln!("{tunables}");
        Kept::by(workload, &[("GLIBC_TUNABLES", &tunables)]).assert_within(THREADS * 300);
    }
}

fn a_replaced_malloc_is_left_to_itself() {
    let jemalloc = format!("/usr/lib/{}-linux-gnu/libjemalloc.so.2", std::env::consts::ARCH);
    if !Path::new(&jemalloc).exists() {
        skip("needs jemalloc");
    }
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
        println!("{}", unsafe { libc::mallinfo2() }.uordblks);
    };
    let environment = [("LD_PRELOAD", &*jemalloc), ("MALLOC_ARENA_MAX", "1")];
    Kept::by(workload, &environment).assert_within(8 * KIB);
}
