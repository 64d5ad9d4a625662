//! Tests that change a setting of the whole machine, and so run only in an emulated guest.

use std::fs;

use memmap2::MmapOptions;
use rawthread::{Builder, Limit, LimitKind, Step};

use crate::limits::exhaust;
use crate::probe::{MIB, OnDrop, refused, small};
use crate::stack_options::assert_no_huge_pages;
use crate::support::{Case, cases, in_guest, inapplicable};

pub const TESTS: &[Case] = cases![
    pids_max,
    threads_max,
    pid_max,
    max_map_count,
    strict_overcommit,
    stacks_get_no_huge_pages_when_all_else_does,
    a_supplied_stack_of_huge_pages,
];

fn only_in_a_guest() {
    if !in_guest() {
        inapplicable("changes a machine-wide setting: runs in the emulated guest only");
    }
}

/// Sets `file` until the result is dropped.
fn set(file: &'static str, value: impl ToString) -> impl Drop {
    only_in_a_guest();
    let before = fs::read_to_string(file).unwrap();
    // A list of choices has the current one in brackets.
    let before = before.split(['[', ']']).nth(1).unwrap_or(&before).to_owned();
    fs::write(file, value.to_string()).unwrap();
    OnDrop(move || fs::write(file, &before).unwrap())
}

fn used(kind: LimitKind) -> u64 {
    Limit::all().into_iter().find(|limit| limit.kind == kind).unwrap().used
}

/// The limit is on the parent of our cgroup.
fn pids_max() {
    only_in_a_guest();
    fs::create_dir_all("/sys/fs/cgroup/outer/inner").unwrap();
    fs::write("/sys/fs/cgroup/outer/pids.max", "20").unwrap();
    fs::write("/sys/fs/cgroup/outer/inner/cgroup.procs", "0").unwrap();
    exhaust(small, &[Step::Clone], "pids.max", 20);
}

fn threads_max() {
    let value = used(LimitKind::SystemThreads) + 30;
    let _setting = set("/proc/sys/kernel/threads-max", value);
    exhaust(small, &[Step::Clone], "kernel.threads-max", value);
}

fn pid_max() {
    let _setting = set("/proc/sys/kernel/pid_max", 400);
    exhaust(small, &[Step::Clone], "kernel.pid_max", 400);
}

fn max_map_count() {
    let value = used(LimitKind::Mappings) + 200;
    let _setting = set("/proc/sys/vm/max_map_count", value);
    exhaust(
        small,
        &[Step::MapStack, Step::GuardStack, Step::BuildControlBlock],
        "vm.max_map_count",
        value,
    );
}

fn strict_overcommit() {
    let commit = || Limit::all().into_iter().find(|limit| limit.kind == LimitKind::Commit);
    only_in_a_guest();
    assert_eq!(commit(), None);
    let _setting = set("/proc/sys/vm/overcommit_memory", 2);
    let large = || Builder::new().stack_size(64 * MIB);
    exhaust(large, &[Step::MapStack, Step::GuardStack], "CommitLimit", commit().unwrap().value);
}

fn stacks_get_no_huge_pages_when_all_else_does() {
    let _setting = set("/sys/kernel/mm/transparent_hugepage/enabled", "always");
    assert_no_huge_pages();
}

fn a_supplied_stack_of_huge_pages() {
    let _setting = set("/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages", 4);
    let huge = |size| MmapOptions::new().len(size).huge(Some(21)).map_anon().unwrap();
    assert!(
        refused(Builder::new().stack(huge(4 * MIB)))
            .to_string()
            .contains("stack: 4194304 bytes are too few")
    );

    let overflows = || rawthread::overflow::catch(crate::overflow::recurse).is_err();
    let handle = Builder::new().stack(huge(6 * MIB)).spawn(overflows).unwrap();
    assert_eq!(handle.thread().stack_layout().unwrap().usable().len(), 2 * MIB);
    let (recovered, memory) = handle.join_with_stack();
    assert!(recovered.unwrap());
    memory.unwrap().fill(1);
}
