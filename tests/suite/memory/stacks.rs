//! The cache of stacks costs the process no more than glibc's.

use std::sync::Barrier;

use nix::sys::resource::{Resource, setrlimit};
use rawthread::raw::page_size;
use rawthread::{Builder, Guard, stack};

use super::{Kept, ONE_ARENA};
use crate::kinds::{End, burst, spawn};
use crate::probe::{
    KIB, MIB, bytes, function, is_asleep, on, on_thread, readable, tasks, until_alone, use_stack,
};
use crate::support::{Case, cases, fixture, program, require_root, run, scaled, seccomp, until};

pub const TESTS: &[Case] = cases![
    the_limit_bounds_addresses_and_memory,
    cached_stacks_keep_no_large_thread_locals,
    no_more_stays_locked_than_with_std,
    the_heap_has_its_room_under_a_limit,
    a_burst_leaves_no_more_than_glibcs_cache,
    a_burst_of_detached_threads_needs_no_later_spawn,
    detached_threads_that_all_leave_at_once_are_freed,
    a_stack_is_clean_whatever_the_kernel_counts,
    a_full_cache_gives_way_to_a_new_stack,
    mlockall_puts_every_kind_of_stack_in_memory,
];

fn lock_all() {
    // SAFETY: locking changes no content.
    assert_eq!(unsafe { libc::mlockall(libc::MCL_CURRENT | libc::MCL_FUTURE) }, 0);
}

/// Leaves the process `room` bytes more than it has now, which `/proc` shows as `field`.
fn limit(resource: Resource, field: &str, room: usize) {
    let most = (bytes(field) + room) as u64;
    setrlimit(resource, most, most).unwrap();
}

fn in_one_arena(body: fn()) {
    run(program(body).envs([ONE_ARENA])).success();
}

fn the_limit_bounds_addresses_and_memory() {
    in_one_arena(|| {
        const LIMIT: usize = 16 * MIB;
        on_thread(|| ());
        stack::set_cache_limit(0);
        let before = ["VmSize", "RssAnon"].map(bytes);
        stack::set_cache_limit(LIMIT);
        for (size, end) in [(64 * KIB, End::Joined), (MIB, End::Detached), (20 * MIB, End::Joined)]
        {
            burst(60, size, end, move || use_stack(size.min(MIB) / 2));
            // Frees the last of the detached threads.
            on_thread(|| ());
            let [addresses, memory] = ["VmSize", "RssAnon"].map(bytes);
            assert!(addresses < before[0] + LIMIT + MIB, "{before:?}, then {addresses}");
            assert!(memory < before[1] + LIMIT / 4, "{before:?}, then {memory}");
        }
    });
}

fn cached_stacks_keep_no_large_thread_locals() {
    const THREADS: usize = 40;
    let workload = || {
        // SAFETY: that is its type, and the library is preloaded.
        let take: extern "C" fn() -> i32 = unsafe { function(0, c"take_big_tls") };
        stack::set_cache_limit(1 << 30);
        let before = bytes("RssAnon");
        for end in [End::Joined, End::Detached] {
            burst(THREADS, 4 * MIB, end, move || assert_eq!(take(), 1));
            on_thread(|| ());
            let after = bytes("RssAnon");
            // Each stack keeps the pages of its top and its record, which shows if they are large.
            let most = THREADS * (MIB / 4).max(6 * page_size());
            assert!(after < before + most, "{before}, then {after}");
        }
    };
    run(program(workload).env("LD_PRELOAD", fixture("libbig_tls.so"))).success();
}

fn no_more_stays_locked_than_with_std() {
    require_root();
    fn workload(end: End) {
        lock_all();
        burst(50, 2 * MIB, end, || ());
        spawn(2 * MIB, || ())();
        println!("{}", bytes("VmLck"));
    }
    // We keep as much as glibc's cache does. musl has none.
    let cache = if cfg!(target_env = "musl") { 40 * MIB } else { 0 };
    for workload in [|| workload(End::Joined), || workload(End::Detached)] {
        Kept::by(workload, &[ONE_ARENA]).assert_within(4 * MIB + cache);
    }
}

fn the_heap_has_its_room_under_a_limit() {
    fn burst_then_allocate(resource: Resource, field: &str) {
        limit(resource, field, 400 * MIB);
        burst(100, 2 * MIB, End::Joined, || ());
        Vec::<u8>::new().try_reserve(340 * MIB).unwrap();
    }
    in_one_arena(|| burst_then_allocate(Resource::RLIMIT_AS, "VmSize"));
    in_one_arena(|| burst_then_allocate(Resource::RLIMIT_DATA, "VmData"));
}

/// A later limit, `mlockall` or `fork` pays for all that is mapped.
fn a_burst_leaves_no_more_than_glibcs_cache() {
    in_one_arena(|| {
        let before = bytes("VmSize");
        for size in [16 * KIB, 2 * MIB, 8 * MIB] {
            burst(200, size, End::Joined, || ());
            assert!(bytes("VmSize") < before + 42 * MIB, "{before}, then {}", bytes("VmSize"));
        }
    });
}

fn a_burst_of_detached_threads_needs_no_later_spawn() {
    in_one_arena(|| {
        let before = bytes("VmSize");
        burst(scaled(1000), MIB, End::Detached, || use_stack(64 * KIB));
        // The cache, and the last few threads.
        assert!(bytes("VmSize") < before + 100 * MIB, "{before}, then {}", bytes("VmSize"));
    });
}

/// Each has finished before the first is gone, so none finds one that it could free.
fn detached_threads_that_all_leave_at_once_are_freed() {
    const THREADS: usize = 100;
    static ALL_HERE: Barrier = Barrier::new(THREADS + 1);
    in_one_arena(|| {
        stack::set_cache_limit(0);
        let (before, exits) = (bytes("VmSize"), seccomp::hold(libc::SYS_exit));
        (0..THREADS).for_each(|_| drop(spawn(MIB, || ALL_HERE.wait())));
        ALL_HERE.wait();
        until(|| tasks().into_iter().filter(|&tid| is_asleep(tid)).count() == THREADS);
        (0..THREADS).for_each(|_| exits.let_one_through());
        until_alone();
        assert!(bytes("VmSize") < before + 24 * MIB, "{before}, then {}", bytes("VmSize"));
    });
}

/// Under gVisor, `getrusage` succeeds and counts no page faults.
fn a_stack_is_clean_whatever_the_kernel_counts() {
    seccomp::answer(libc::SYS_getrusage, 0);
    let first = on_thread(|| {
        use_stack(MIB);
        let closed = stack::bounds().unwrap().start + 4 * page_size();
        // SAFETY: the page is ours, and far below any frame.
        assert_eq!(unsafe { libc::mprotect(closed as _, page_size(), libc::PROT_NONE) }, 0);
        closed
    });
    on_thread(move || {
        assert!(stack::bounds().unwrap().contains(&first) && readable(first));
        assert!(stack::high_water_mark().unwrap() < 64 * KIB);
    });
}

fn a_full_cache_gives_way_to_a_new_stack() {
    in_one_arena(|| {
        limit(Resource::RLIMIT_AS, "VmSize", 60 * MIB);
        burst(15, 2 * MIB, End::Joined, || ());
        on(Builder::new().stack_size(50 * MIB), || ());
    });
}

/// A real-time program calls `mlockall` so that its threads take no page faults.
fn mlockall_puts_every_kind_of_stack_in_memory() {
    require_root();
    let builders = || [Guard::Mprotect, Guard::Region].map(|guard| Builder::new().guard(guard));
    let assert_resident = || {
        let (usable, page) = (stack::bounds().unwrap(), rawthread::raw::page_size());
        let mut pages = vec![0u8; usable.len().div_ceil(page)];
        // SAFETY: the kernel stores one byte for each page.
        let answer = unsafe { libc::mincore(usable.start as _, usable.len(), pages.as_mut_ptr()) };
        assert_eq!((answer, pages.iter().filter(|&&page| page & 1 == 0).count()), (0, 0));
    };
    // A stack of each kind is cached before the call. The second thread of a kind gets a new one.
    builders().into_iter().for_each(|builder| on(builder, || ()));
    lock_all();
    let all_here = Barrier::new(4);
    rawthread::scope(|scope| {
        for builder in builders().into_iter().chain(builders()) {
            let body = || (all_here.wait(), assert_resident());
            builder.spawn_scoped(scope, body).unwrap();
        }
    });
}
