//! Each cause beside the circumstances that only look like it.

use std::time::Duration;

use libc::{EAGAIN, EINVAL, ENOMEM};

use super::*;
use crate::event::{CloneFlags, CloneRequest, MapFlags, Protection};

const MIB: u64 = 1 << 20;

fn refused(op: Op, errno: i32) -> Call {
    Call { at: Duration::ZERO, tid: 1, op, outcome: Some(Err(errno)), took: None }
}

fn clone(flags: CloneFlags, errno: i32) -> Call {
    let request = CloneRequest {
        call: Sysno::clone3,
        flags: flags | CloneFlags::CLONE_THREAD,
        stack_bottom: None,
        stack_top: 0,
        parent_tid: 0,
        child_tid: 0,
        tls: 0,
    };
    refused(Op::Clone(request), errno)
}

fn map(length: u64, errno: i32) -> Call {
    let (protection, flags) = (Protection::PROT_WRITE, MapFlags::MAP_STACK);
    refused(Op::Map { address: 0, length, protection, flags }, errno)
}

/// Ten threads, at a limit of 1000 MiB.
fn at(kind: LimitKind) -> Circumstances {
    let shortage = Some(Shortage::Limit(Limit::new(kind, 1000 * MIB, 999 * MIB)));
    Circumstances { shortage, threads: 10, stack_limit: Some(8 * MIB), ..Circumstances::default() }
}

fn names(word: &str, call: &Call, circumstances: &Circumstances) -> bool {
    Cause::of(call, circumstances).is_some_and(|it| (it.what + &it.remedy).contains(word))
}

#[test]
fn a_filter_is_named_for_an_error_that_the_kernel_would_not_give() {
    let plain = CloneFlags::empty();
    let filtered = Circumstances { has_seccomp_filter: true, ..Circumstances::default() };
    for call in [clone(plain, EPERM), clone(plain, EACCES), map(MIB, EPERM)] {
        assert!(names("seccomp", &call, &filtered), "{call:?}");
        assert!(Cause::of(&call, &Circumstances::default()).is_none());
    }
    let in_namespace = clone(CloneFlags::CLONE_NEWNS, EPERM);
    let real_time = refused(Op::Other(Sysno::sched_setscheduler, [0, 1, 0, 0, 0, 0]), EPERM);
    for call in
        [clone(plain, EAGAIN), clone(plain, EINVAL), map(MIB, ENOMEM), in_namespace, real_time]
    {
        assert!(Cause::of(&call, &filtered).is_none(), "{call:?}");
    }
    let confined = Circumstances { is_under_selinux: true, ..filtered };
    assert!(Cause::of(&map(MIB, EACCES), &confined).is_none());
}

#[test]
fn the_stack_limit_is_named_if_it_is_large_and_gave_the_size() {
    let named = |kind, limit, asked: u64| {
        let circumstances = Circumstances { stack_limit: limit, ..at(kind) };
        names("ulimit -s", &map(asked + 4096, ENOMEM), &circumstances)
    };
    assert!(named(LimitKind::AddressSpace, Some(512 * MIB), 512 * MIB));
    assert!(named(LimitKind::Data, Some(512 * MIB), 512 * MIB));
    assert!(!named(LimitKind::Mappings, Some(512 * MIB), 512 * MIB));
    assert!(!named(LimitKind::AddressSpace, Some(512 * MIB), 256 * MIB));
    assert!(!named(LimitKind::AddressSpace, Some(8 * MIB), 8 * MIB));
    assert!(!named(LimitKind::AddressSpace, None, 512 * MIB));
}

#[test]
fn arenas_are_named_if_they_outweigh_the_stacks() {
    let named = |kind, count, asked| {
        let arenas = Arenas { count, unused: count * 63 * MIB };
        names("MALLOC_ARENA_MAX", &map(asked, ENOMEM), &Circumstances { arenas, ..at(kind) })
    };
    assert!(named(LimitKind::AddressSpace, 9, 8 * MIB));
    assert!(!named(LimitKind::Data, 9, 8 * MIB));
    assert!(!named(LimitKind::AddressSpace, 5, 64 * MIB));
    // Something else has most of the addresses.
    assert!(!named(LimitKind::AddressSpace, 2, MIB));
}

#[test]
fn thread_locals_are_named_if_they_are_most_of_the_stack() {
    let named = |bytes, asked| {
        let thread_locals = ThreadLocals { bytes, largest: ("/lib/libfat.so".into(), bytes) };
        let circumstances = Circumstances { thread_locals, ..at(LimitKind::AddressSpace) };
        names("libfat.so", &map(asked, ENOMEM), &circumstances)
    };
    assert!(named(100 * MIB, 101 * MIB));
    assert!(!named(MIB, 8 * MIB));
    // They came by `dlopen`, or the stack would be larger.
    assert!(!named(100 * MIB, 8 * MIB));
}
