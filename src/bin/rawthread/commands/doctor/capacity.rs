//! How many more threads of one kind fit: we make one, measure it, and divide.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use anyhow::{Context, Result};
use nix::errno::Errno;
use rawthread::inspect::limits::Process;
use rawthread::raw::{self, Stack, StackLayout, StackSizes};
use rawthread::{Builder, Guard, Limit, LimitKind};
use serde::Serialize;

use crate::event::Span;
use crate::target::maps::mappings;

/// Beyond this many stacks, the library guards signal stacks with regions, which take no mapping.
pub const FEW_STACKS: u64 = 4096;

#[derive(Serialize)]
pub struct Capacity {
    pub stack_size: u64,
    pub each_thread: Cost,
    /// The one that binds first is first. Never empty.
    pub limits: Vec<Room>,
    pub threads_left: u64,
}

/// What one thread takes.
#[derive(Serialize)]
pub struct Cost {
    pub mappings: u64,
    pub bytes: u64,
    writable_bytes: u64,
    /// The mappings of each thread after the first [`FEW_STACKS`].
    #[serde(skip)]
    pub later_mappings: u64,
}

#[derive(Serialize)]
pub struct Room {
    pub name: &'static str,
    pub value: u64,
    pub used: u64,
    pub is_bytes: bool,
    pub threads_left: u64,
}

impl Capacity {
    pub fn of_threads(stack_size: usize, limits: &[Limit]) -> Result<Self> {
        let waiting = Builder::new().stack_size(stack_size).create(|| ())?;
        let layout = waiting.thread().stack_layout().context("the thread has no stack layout")?;
        let mut cost = Cost::of(layout);
        if raw::guard_regions_work() {
            cost.later_mappings = cost.mappings.saturating_sub(2);
        }
        Self::new(stack_size, cost, limits)
    }

    pub fn of_bare_threads(stack_size: usize, limits: &[Limit]) -> Result<Self> {
        let stack = Stack::map(StackSizes::new(stack_size), Guard::default())?;
        Self::new(stack_size, Cost::of(stack.layout()), limits)
    }

    /// Without a `stack_size`, libc chooses. If not even one can be made, also gives the error.
    pub fn of_pthreads(
        stack_size: Option<usize>,
        limits: &[Limit],
    ) -> Result<(Self, Option<Errno>)> {
        let (stack_size, guard_size, made) = try_pthread(stack_size);
        let (writable_bytes, bytes) =
            (stack_size as u64, stack_size.saturating_add(guard_size) as u64);
        let mappings = made.unwrap_or(2);
        // Where glibc guards with a region, the stack is one mapping, and merges with the next.
        let later_mappings = if mappings == 1 { 0 } else { mappings };
        let cost = Cost { mappings, bytes, writable_bytes, later_mappings };
        let capacity = Self::new(stack_size, cost, limits)?;
        let threads_left = if made.is_ok() { capacity.threads_left } else { 0 };
        Ok((Self { threads_left, ..capacity }, made.err()))
    }

    fn new(stack_size: usize, each_thread: Cost, limits: &[Limit]) -> Result<Self> {
        let mut limits: Vec<_> = limits.iter().filter_map(|it| each_thread.room(it)).collect();
        limits.sort_by_key(|limit| limit.threads_left);
        let first = limits.first().context("no limit can be read: is /proc mounted?")?;
        Ok(Self {
            stack_size: stack_size as u64,
            threads_left: first.threads_left,
            each_thread,
            limits,
        })
    }
}

impl Cost {
    /// Measures a stack that is mapped now.
    fn of(layout: StackLayout) -> Self {
        let whole = layout.whole().start as u64..layout.whole().end as u64;
        let mappings = mappings_in(&whole);
        Self {
            mappings,
            later_mappings: mappings,
            bytes: whole.end - whole.start,
            writable_bytes: whole.end - layout.usable().start as u64,
        }
    }

    /// How many more threads `limit` has room for, if they count against it.
    fn room(&self, limit: &Limit) -> Option<Room> {
        use LimitKind::*;
        let free = limit.room();
        let threads_left = match limit.kind {
            UserThreads | CgroupThreads | SystemThreads | Pids => free,
            Mappings => match free.checked_sub(FEW_STACKS * self.mappings) {
                Some(rest) => FEW_STACKS + rest.checked_div(self.later_mappings)?,
                None => free / self.mappings,
            },
            AddressSpace => free.checked_div(self.bytes)?,
            Data | Commit => free.checked_div(self.writable_bytes)?,
            _ => return None,
        };
        Some(Room {
            name: limit.name(),
            value: limit.value,
            used: limit.used,
            is_bytes: matches!(limit.kind, AddressSpace | Data | Commit),
            threads_left,
        })
    }
}

fn mappings_in(span: &Span) -> u64 {
    let all = mappings(std::process::id() as i32);
    all.iter().filter(|it| it.span.start < span.end && span.start < it.span.end).count() as u64
}

/// Makes one pthread. Returns the sizes of its stack and its guard, and how many mappings they take.
fn try_pthread(wanted: Option<usize>) -> (usize, usize, Result<u64, Errno>) {
    extern "C" fn nothing(_: *mut c_void) -> *mut c_void {
        null_mut()
    }
    let check = |error: c_int| if error == 0 { Ok(()) } else { Err(Errno::from_raw(error)) };
    let (mut attributes, mut thread) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let threads = Process::own().threads();
    let (attributes, mut stack, mut guard) = (attributes.as_mut_ptr(), 0, 0);
    // SAFETY: the attributes are initialised before each use and destroyed after it. The thread is
    // used only if it was made, and is joinable, so its stack stays until we join it.
    let made = unsafe {
        libc::pthread_attr_init(attributes);
        let sized = wanted.map_or(0, |size| libc::pthread_attr_setstacksize(attributes, size));
        libc::pthread_attr_getstacksize(attributes, &mut stack);
        libc::pthread_attr_getguardsize(attributes, &mut guard);
        let made = check(sized).and_then(|()| {
            check(libc::pthread_create(thread.as_mut_ptr(), attributes, nothing, null_mut()))
        });
        libc::pthread_attr_destroy(attributes);
        made.and_then(|()| {
            let (mut bottom, mut size) = (null_mut(), 0);
            let described = check(libc::pthread_getattr_np(thread.assume_init(), attributes));
            let mappings = described.map(|()| {
                libc::pthread_attr_getstack(attributes, &mut bottom, &mut size);
                libc::pthread_attr_destroy(attributes);
                mappings_in(&(bottom as u64 - guard as u64..bottom as u64 + size as u64))
            });
            libc::pthread_join(thread.assume_init(), null_mut());
            mappings
        })
    };
    // For a moment after the join it still counts against the limits, and ours may need its place.
    while Process::own().threads() > threads {
        std::thread::yield_now();
    }
    (wanted.unwrap_or(stack), guard, made)
}
