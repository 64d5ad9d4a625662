//! What a thread asks of Rust's global allocator, and what that may ask of rawthread.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Barrier, OnceLock};
use std::time::Duration;

use rawthread::Builder;

use crate::support::{Case, cases, inapplicable};

pub const TESTS: &[Case] = cases![
    a_warm_spawn_allocates_once,
    it_may_ask_for_the_current_thread_and_park,
    it_may_make_a_thread_whoever_calls_it,
];

/// What the allocator does at each call, unless it is doing that already.
static HOOK: OnceLock<fn()> = OnceLock::new();
/// The calls that came from the hook.
static REENTERED: AtomicUsize = AtomicUsize::new(0);

fn call_hook() {
    thread_local!(static IS_INSIDE: Cell<bool> = const { Cell::new(false) });
    let Some(hook) = HOOK.get() else { return };
    if IS_INSIDE.replace(true) {
        REENTERED.fetch_add(1, SeqCst);
    } else {
        hook();
        IS_INSIDE.set(false);
    }
}

static ALLOCATED: AtomicUsize = AtomicUsize::new(0);
static FREED: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: it leaves the work to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.fetch_add(1, SeqCst);
        call_hook();
        // SAFETY: both allocators have the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        FREED.fetch_add(1, SeqCst);
        call_hook();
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

fn a_warm_spawn_allocates_once() {
    let spawn = allocations(|| {
        let captured = [1u64; 50];
        assert_eq!(rawthread::spawn(move || captured).join().unwrap(), captured);
    });
    let create =
        allocations(|| rawthread::Builder::new().create(|| ()).unwrap().start().join().unwrap());
    // For the closure and its result.
    let expected = 1 + allocations_of_stds_handle();
    assert_eq!((spawn, create), (expected, expected));
}

fn require_that_std_allows_it() {
    if allocations_of_stds_handle() != 0 {
        inapplicable("this release of Rust lets no allocator ask for the current thread");
    }
}

/// On the main thread, on std's and on ours, from their first allocation to their last destructor.
fn it_may_ask_for_the_current_thread_and_park() {
    static NAMED: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static TEXT: String = "text".to_owned());
    require_that_std_allows_it();
    HOOK.get_or_init(|| {
        || {
            let thread = rawthread::current();
            NAMED.fetch_or(thread.name().map_or(0, |name| 1 << name.len()), SeqCst);
            thread.unpark();
            rawthread::park();
            rawthread::sleep(Duration::ZERO);
        }
    });
    let work = || TEXT.with(|_| ());
    std::thread::Builder::new().name("std".to_owned()).spawn(work).unwrap().join().unwrap();
    Builder::new().name("ours!".to_owned()).spawn(work).unwrap().join().unwrap();
    let names = ["std", "main", "ours!"].map(|name| 1 << name.len());
    assert_eq!((NAMED.load(SeqCst), REENTERED.load(SeqCst)), (names.iter().sum(), 0));
}

/// As one does that starts a thread in the background once it has handed out enough.
fn it_may_make_a_thread_whoever_calls_it() {
    const CROWD: usize = 70;
    static MADE: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static IS_MAIN: Cell<bool> = const { Cell::new(false) });
    fn small() -> Builder {
        Builder::new().stack_size(64 << 10)
    }
    IS_MAIN.set(true);
    HOOK.get_or_init(|| {
        || {
            if IS_MAIN.get() {
                let helper = small().safepoints(false).spawn(|| MADE.fetch_add(1, SeqCst));
                helper.unwrap().join().unwrap();
            }
        }
    });
    // Enough for the list of threads to grow.
    let barrier = Barrier::new(CROWD + 1);
    rawthread::scope(|scope| {
        for _ in 0..CROWD {
            small().spawn_scoped(scope, || rawthread::blocking(|| barrier.wait())).unwrap();
        }
        let all = rawthread::threads();
        assert_eq!(all.len(), CROWD);
        rawthread::stop_the_world(Duration::MAX, || black_box(Box::new(0))).unwrap();
        rawthread::stop_threads(&all, Duration::MAX, || ()).unwrap();
        barrier.wait();
    });
    rawthread::wait_for_non_daemons();
    assert!(MADE.load(SeqCst) > CROWD);
}
