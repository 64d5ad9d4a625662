//! Finds the limit behind a failed step.
//!
//! `inspect::limits` reads the limits of any process. Our own we can also put to the test, which
//! tells what `/proc` tells slowly or not at all.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr;

use rustix::io;
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect, munmap};

use crate::inspect::limits::LimitKind::LockedMemory;
use crate::inspect::limits::{Limit, Process, SPARE_MAPPINGS, mappings_with_room};
use crate::raw::{Errno, Error, Step, page_size};

/// The limit that caused `error`, in a step that asked for `bytes` of memory. The kernel does not
/// say, so this is one that can give that error and has no room for the request.
pub(crate) fn likely(error: Error, bytes: u64) -> Option<Limit> {
    let locked_memory = || Process::own().limit(LockedMemory);
    let out_of_locked_memory = || locked_memory().filter(|_| is_too_much_to_lock(bytes as usize));
    match (error.step, error.errno) {
        (Step::Clone, Errno::AGAIN) => Process::own().out_of_threads(),
        (Step::LockStack, Errno::NOMEM) => out_of_mappings().or_else(locked_memory),
        (Step::LockStack, errno) if errno.code() == libc::EPERM => {
            locked_memory().filter(|limit| limit.value == 0)
        }
        (Step::MapStack | Step::BuildControlBlock, Errno::AGAIN) => out_of_locked_memory(),
        (
            Step::MapStack | Step::GuardStack | Step::BuildControlBlock | Step::WatchStack,
            Errno::NOMEM,
        ) => out_of_memory(bytes).or_else(out_of_mappings).or_else(|| {
            // malloc says ENOMEM whatever the kernel said.
            (error.step == Step::BuildControlBlock).then(out_of_locked_memory)?
        }),
        _ => None,
    }
}

fn out_of_memory(bytes: u64) -> Option<Limit> {
    // With less room than this, the test for mappings would fail too.
    let bytes = bytes.max(SPARE_MAPPINGS * page_size() as u64);
    Process::own().out_of_memory(bytes, bytes)
}

fn out_of_mappings() -> Option<Limit> {
    mappings_with_room(mappings_left(SPARE_MAPPINGS as usize)?)
}

/// How many more mappings fit, if that is fewer than `wanted`. It makes them, since counting those
/// that exist takes tens of milliseconds at the limit.
fn mappings_left(wanted: usize) -> Option<u64> {
    let page = page_size();
    // A shared mapping never merges with a neighbour, so removing it cannot need one more.
    let made = with_scratch(wanted * page, MapFlags::SHARED, |start| {
        let split = |index: &usize| {
            let access = [MprotectFlags::READ, MprotectFlags::empty()][(index - 1) % 2];
            let rest = start.wrapping_byte_add(index * page);
            // SAFETY: the pages are the end of the scratch mapping.
            unsafe { mprotect(rest, (wanted - index) * page, access) != Err(io::Errno::NOMEM) }
        };
        1 + (1..wanted).take_while(split).count()
    });
    match made {
        Ok(made) => (made < wanted).then_some(made as u64),
        Err(errno) => (errno == io::Errno::NOMEM).then_some(0),
    }
}

/// Whether `mlockall` has new mappings locked, and one of `bytes` would pass the limit on that.
fn is_too_much_to_lock(bytes: usize) -> bool {
    with_scratch(bytes, MapFlags::PRIVATE, |_| ()) == Err(io::Errno::AGAIN)
}

/// Calls `f` with a mapping that takes no memory.
fn with_scratch<T>(
    bytes: usize,
    flags: MapFlags,
    f: impl FnOnce(*mut c_void) -> T,
) -> Result<T, io::Errno> {
    let flags = flags | MapFlags::NORESERVE;
    // SAFETY: the kernel picks a place that is free.
    let start = unsafe { mmap_anonymous(ptr::null_mut(), bytes, ProtFlags::empty(), flags) }?;
    let result = f(start);
    // SAFETY: nothing lives there.
    unsafe { munmap(start, bytes) }.map(|()| result)
}
