//! Prefaulted, locked and supplied stacks, and guard regions.

use std::fs;
use std::sync::mpsc;

use memmap2::{MmapMut, MmapOptions};
use nix::sys::resource::{UsageWho, getrusage};
use rawthread::overflow::catch;
use rawthread::raw::guard_regions_work;
use rawthread::{Builder, Guard, Step, stack};

use crate::overflow::{recurse, zone_is_closed};
use crate::probe::{
    KIB, MIB, bytes, mappings, on, on_thread, readable, refused, small, until_alone, use_stack,
};
use crate::seccomp;
use crate::support::{Case, cases, inapplicable, scaled};

pub const TESTS: &[Case] = cases![
    a_prefaulted_stack_takes_no_page_fault,
    a_locked_stack_is_locked_for_its_thread_only,
    a_detached_threads_locked_stack_makes_room_for_the_next,
    a_supplied_stack_is_used_and_returned,
    a_supplied_stack_can_be_a_file,
    a_supplied_stack_comes_back_from_an_error,
    a_detached_threads_supplied_stack_is_unmapped,
    regions_cost_no_mappings,
    a_kernel_that_only_pretends_gets_mprotect,
    locked_memory_gets_mprotect,
    idle_threads_get_no_huge_pages,
];

fn faults_from_using(stack: usize) -> i64 {
    let faults = || getrusage(UsageWho::RUSAGE_THREAD).unwrap().minor_page_faults();
    // The code itself must be in memory.
    use_stack(2 * KIB);
    faults();
    let before = faults();
    use_stack(stack);
    faults() - before
}

fn a_prefaulted_stack_takes_no_page_fault() {
    assert!(on_thread(|| faults_from_using(MIB)) >= 10);
    assert_eq!(on(Builder::new().prefault_stack(true), || faults_from_using(2 * MIB - 8 * KIB)), 0);
}

fn a_locked_stack_is_locked_for_its_thread_only() {
    for guard in [Guard::Mprotect, Guard::Region] {
        on(small().lock_stack(true).guard(guard), || {
            assert_eq!(
                (bytes("VmLck"), faults_from_using(56 * KIB)),
                (stack::bounds().unwrap().len(), 0)
            );
            assert!(catch(recurse).is_err() && zone_is_closed());
        });
        assert_eq!(on(small().guard(guard), || bytes("VmLck")), 0);
    }
    let handle = Builder::new()
        .stack(MmapMut::map_anon(MIB).unwrap())
        .lock_stack(true)
        .spawn(|| bytes("VmLck"));
    let (locked, _memory) = handle.unwrap().join_with_stack();
    assert!(locked.unwrap() > 0 && bytes("VmLck") == 0);
}

fn a_detached_threads_locked_stack_makes_room_for_the_next() {
    let (go, wait) = mpsc::channel::<()>();
    drop(small().lock_stack(true).spawn(move || wait.recv()).unwrap());
    drop(go);
    until_alone();
    on(small().lock_stack(true), || assert_eq!(bytes("VmLck"), stack::bounds().unwrap().len()));
}

fn a_supplied_stack_is_used_and_returned() {
    let mut memory = MmapMut::map_anon(MIB + 100).unwrap();
    let range = memory.as_ptr().addr()..memory.as_ptr().addr() + MIB;
    for _ in 0..2 {
        let handle = Builder::new()
            .stack(memory)
            .spawn(|| (catch(recurse).is_err(), zone_is_closed()))
            .unwrap();
        assert_eq!(handle.thread().stack_layout().unwrap().whole(), range);
        let (result, returned) = handle.join_with_stack();
        assert_eq!(result.unwrap(), (true, true));
        memory = returned.unwrap();
        memory.fill(1);
    }
    assert!(rawthread::spawn(|| ()).join_with_stack().1.is_none());
    assert!(!range.contains(&on_thread(|| stack::bounds().unwrap().start)));
}

fn a_supplied_stack_can_be_a_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(MIB as u64).unwrap();
    // SAFETY: no one else has the file. The offset makes the start an odd address.
    let memory = unsafe { MmapOptions::new().offset(100).map_mut(file.as_file()) }.unwrap();
    on(Builder::new().stack(memory), || {
        catch(recurse).unwrap_err();
        use_stack(100 * KIB);
    });
    assert!(fs::read(file.path()).unwrap().iter().filter(|&&byte| byte == 0xa5).count() > 50 * KIB);
}

fn a_supplied_stack_comes_back_from_an_error() {
    let memory = |size| MmapMut::map_anon(size).unwrap();
    for (builder, size, step) in [
        (Builder::new(), 0, Step::CheckOptions),
        (Builder::new(), 200 * KIB, Step::CheckOptions),
        (Builder::new().stack_size(MIB), MIB, Step::CheckOptions),
        (Builder::new().affinity([8000]), MIB, Step::SetAffinity),
    ] {
        let mut error = refused(builder.stack(memory(size)));
        assert_eq!(error.step(), step);
        assert_eq!(error.to_string().contains("stack: "), step == Step::CheckOptions, "{error}");
        let mut returned = error.take_stack().unwrap();
        returned.fill(1);
        assert_eq!(returned.len(), size);
    }
}

fn a_detached_threads_supplied_stack_is_unmapped() {
    on_thread(|| on_thread(|| ()));
    let memory = MmapMut::map_anon(MIB).unwrap();
    let top = memory.as_ptr().addr() + MIB - 1;
    let (go, wait) = mpsc::channel();
    drop(Builder::new().stack(memory).spawn(move || wait.recv()));
    assert!(readable(top));
    go.send(()).unwrap();
    until_alone();
    on_thread(|| ());
    assert!(!readable(top));
}

fn idle_threads(count: usize, guard: Guard) -> Vec<rawthread::Initialized<()>> {
    (0..count).map(|_| Builder::new().guard(guard).create(|| ()).unwrap()).collect()
}

fn regions_cost_no_mappings() {
    if !guard_regions_work() {
        inapplicable("this kernel has no guard regions");
    }
    // malloc's arenas come first.
    let _first =
        idle_threads(8 * rawthread::available_parallelism().unwrap().get() + 1, Guard::Region);
    let before = mappings();
    let _regions = idle_threads(100, Guard::Region);
    let between = mappings();
    let _protected = idle_threads(100, Guard::Mprotect);
    let added = (between.saturating_sub(before), mappings() - between);
    // musl's malloc maps small pieces as it goes, and they fall between the stacks.
    let others = if cfg!(target_env = "musl") { 40 } else { 10 };
    assert!(added.0 <= others && (390..=400 + others).contains(&added.1), "{added:?}");
}

fn assert_falls_back() {
    on(small().guard(Guard::Region), || {
        let layout = stack::layout().unwrap();
        assert_eq!(layout.guard(), Guard::Mprotect);
        assert!(
            !readable(layout.signal_stack().start - 1)
                && catch(recurse).is_err()
                && zone_is_closed()
        );
    });
}

/// As qemu-user does.
fn a_kernel_that_only_pretends_gets_mprotect() {
    seccomp::answer(libc::SYS_madvise, 0);
    assert_falls_back();
}

fn locked_memory_gets_mprotect() {
    crate::support::require_root();
    // SAFETY: locking changes no content.
    assert_eq!(unsafe { libc::mlockall(libc::MCL_FUTURE | libc::MCL_ONFAULT) }, 0);
    assert_falls_back();
    assert_falls_back();
}

fn idle_threads_get_no_huge_pages() {
    assert_no_huge_pages();
}

/// Also asserts that the stacks are marked, which shows on a machine that would give none anyway.
pub fn assert_no_huge_pages() {
    for guard in [Guard::Mprotect, Guard::Region] {
        let threads = idle_threads(scaled(500), guard);
        let tops: Vec<_> =
            threads.iter().map(|it| it.thread().stack_layout().unwrap().usable().end - 1).collect();
        let (mut stacks, mut seen) = (0, 0);
        for line in fs::read_to_string("/proc/self/smaps").unwrap().lines() {
            let (key, value) = line.split_once(' ').unwrap();
            let address = |text| usize::from_str_radix(text, 16).unwrap();
            match (key, key.split_once('-')) {
                (_, Some((start, end))) => {
                    stacks = tops
                        .iter()
                        .filter(|top| (address(start)..address(end)).contains(top))
                        .count();
                    seen += stacks;
                }
                ("AnonHugePages:", _) if stacks > 0 => assert_eq!(value.trim(), "0 kB"),
                ("VmFlags:", _) if stacks > 0 => assert!(value.contains(" nh"), "{line}"),
                _ => {}
            }
        }
        assert_eq!(seen, threads.len());
    }
}
