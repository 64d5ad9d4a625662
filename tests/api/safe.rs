//! What the `std` feature adds.

use std::error::Error;
use std::ffi::{c_int, c_void};
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::num::NonZero;
use std::ops::Range;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::Duration;
use std::{io, thread};

use memmap2::MmapMut;
use rawthread::overflow::{self, StackOverflow};
use rawthread::raw::{self, StackLayout};
use rawthread::stack::StackMemory;
use rawthread::{
    Attached, Builder, Guard, Initialized, Interrupted, JoinHandle, Limit, LimitKind, Policy,
    Roots, Scope, ScopedInitialized, ScopedJoinHandle, SpawnError, State, Step, Stragglers, Thread,
    ThreadId, stack,
};

use crate::checks::{Auto, aliases, fields, items, traits};

aliases! {
    type Guard = raw::Guard;
    type Step = raw::Step;
    type stack::MmapMut = memmap2::MmapMut;
    type stack::MmapOptions = memmap2::MmapOptions;
    type rawthread::AccessError = thread::AccessError;
    [T: 'static] type rawthread::LocalKey<T> = thread::LocalKey<T>;
    [T] type rawthread::Result<T> = thread::Result<T>;
}

fields! {
    Limit { kind: LimitKind, value: u64, used: u64 }
}

items! {
    [F: FnOnce() -> T + Send + 'static, T: Send + 'static]
    rawthread::spawn::<F, T>: fn(F) -> JoinHandle<T>;
    ['env, F: for<'s> FnOnce(&'s Scope<'s, 'env>) -> T, T] rawthread::scope::<F, T>: fn(F) -> T;
    [F: FnOnce() -> T, T] rawthread::blocking::<T>: fn(F) -> T;
    [F: FnOnce() -> T, T] rawthread::stop_the_world::<T>: fn(Duration, F) -> Result<T, Stragglers>;
    [Start: Fn() + Send + Sync + 'static, Exit: Fn() + Send + Sync + 'static]
    rawthread::add_hooks: fn(Start, Exit);
    rawthread::attach: fn() -> io::Result<Attached>;
    rawthread::available_parallelism: fn() -> io::Result<NonZero<usize>>;
    rawthread::enter_blocking: fn();
    rawthread::leave_blocking: fn() -> bool;
    rawthread::checkpoint: fn();
    rawthread::current: fn() -> Thread;
    rawthread::interrupted: fn() -> bool;
    rawthread::panicking: fn() -> bool;
    rawthread::park: fn();
    rawthread::park_timeout: fn(Duration);
    rawthread::sleep: fn(Duration);
    rawthread::sleep_interruptibly: fn(Duration) -> Result<(), Interrupted>;
    rawthread::threads: fn() -> Vec<Thread>;
    rawthread::wait_for_non_daemons: fn();
    rawthread::yield_now: fn();
    rawthread::show_names_in_panics: fn();
    rawthread::try_checkpoint: fn() -> Result<(), StackOverflow>;
    ['t, I: IntoIterator<Item = &'t Thread>, F: FnOnce() -> T, T]
    rawthread::stop_threads::<T>: fn(I, Duration, F) -> Result<T, Stragglers>;

    [F: FnOnce() -> T, T] overflow::catch::<T>: fn(F) -> Result<T, StackOverflow>;
    [F: FnOnce() -> T, T] overflow::critical::<T>: fn(F) -> T;
    overflow::check: fn() -> Result<(), StackOverflow>;
    overflow::handle_fault: unsafe fn(c_int, *mut libc::siginfo_t, *mut c_void) -> bool;

    stack::bounds: fn() -> Option<Range<usize>>;
    stack::cache_limit: fn() -> usize;
    stack::high_water_mark: fn() -> Option<usize>;
    stack::layout: fn() -> Option<StackLayout>;
    stack::remaining: fn() -> Option<usize>;
    stack::set_cache_limit: fn(usize);

    Builder::new: fn() -> Builder;
    Builder::name: fn(Builder, String) -> Builder;
    Builder::stack_size: fn(Builder, usize) -> Builder;
    Builder::yellow_zone: fn(Builder, usize) -> Builder;
    Builder::red_zone: fn(Builder, usize) -> Builder;
    Builder::guard: fn(Builder, Guard) -> Builder;
    Builder::prefault_stack: fn(Builder, bool) -> Builder;
    Builder::lock_stack: fn(Builder, bool) -> Builder;
    Builder::stack: fn(Builder, MmapMut) -> Builder;
    [I: IntoIterator<Item = usize>] Builder::affinity: fn(Builder, I) -> Builder;
    [M: StackMemory] Builder::stack_memory: fn(Builder, M) -> Builder;
    Builder::own_working_directory: fn(Builder, bool) -> Builder;
    Builder::own_descriptor_table: unsafe fn(Builder, bool) -> Builder;
    Builder::nice: fn(Builder, i32) -> Builder;
    Builder::policy: fn(Builder, Policy) -> Builder;
    [I: IntoIterator<Item = i32>] Builder::signal_mask: fn(Builder, I) -> Builder;
    Builder::reset_float_state: fn(Builder, bool) -> Builder;
    Builder::daemon: fn(Builder, bool) -> Builder;
    Builder::safepoints: fn(Builder, bool) -> Builder;
    Builder::attach: fn(Builder) -> io::Result<Attached>;
    [F: FnOnce() -> T + Send + 'static, T: Send + 'static]
    Builder::spawn::<F, T>: fn(Builder, F) -> io::Result<JoinHandle<T>>;
    [F: FnOnce() -> T + Send, T: Send]
    Builder::spawn_unchecked::<F, T>: unsafe fn(Builder, F) -> io::Result<JoinHandle<T>>;
    [F: FnOnce() -> T + Send + 'static, T: Send + 'static]
    Builder::create::<F, T>: fn(Builder, F) -> io::Result<Initialized<T>>;
    ['s, 'env: 's, F: FnOnce() -> T + Send + 's, T: Send + 's]
    Builder::spawn_scoped::<F, T>:
        fn(Builder, &'s Scope<'s, 'env>, F) -> io::Result<ScopedJoinHandle<'s, T>>;
    ['s, 'env: 's, F: FnOnce() -> T + Send + 's, T: Send + 's]
    Builder::create_scoped::<F, T>:
        fn(Builder, &'s Scope<'s, 'env>, F) -> io::Result<ScopedInitialized<'s, T>>;

    ['s, T: 's] ScopedInitialized::thread: for<'h> fn(&'h ScopedInitialized<'s, T>) -> &'h Thread;
    ['s, T: 's] ScopedInitialized::start: fn(ScopedInitialized<'s, T>) -> ScopedJoinHandle<'s, T>;

    [T] Initialized::thread: fn(&Initialized<T>) -> &Thread;
    [T] Initialized::start: fn(Initialized<T>) -> JoinHandle<T>;

    [T] JoinHandle::thread: fn(&JoinHandle<T>) -> &Thread;
    [T] JoinHandle::is_finished: fn(&JoinHandle<T>) -> bool;
    [T] JoinHandle::join: fn(JoinHandle<T>) -> thread::Result<T>;
    [T] JoinHandle::join_timeout:
        fn(JoinHandle<T>, Duration) -> Result<thread::Result<T>, JoinHandle<T>>;
    [T] JoinHandle::try_join: fn(JoinHandle<T>) -> Result<thread::Result<T>, JoinHandle<T>>;
    [T] JoinHandle::join_reaped: fn(JoinHandle<T>) -> thread::Result<T>;
    [T] JoinHandle::join_with_stack: fn(JoinHandle<T>) -> (thread::Result<T>, Option<MmapMut>);

    ['s, 'env: 's, F: FnOnce() -> T + Send + 's, T: Send + 's]
    Scope::spawn::<F, T>: fn(&'s Scope<'s, 'env>, F) -> ScopedJoinHandle<'s, T>;

    ['s, T: 's] ScopedJoinHandle::thread: for<'h> fn(&'h ScopedJoinHandle<'s, T>) -> &'h Thread;
    ['s, T: 's] ScopedJoinHandle::is_finished: fn(&ScopedJoinHandle<'s, T>) -> bool;
    ['s, T: 's] ScopedJoinHandle::join: fn(ScopedJoinHandle<'s, T>) -> thread::Result<T>;
    ['s, T: 's] ScopedJoinHandle::join_timeout:
        fn(ScopedJoinHandle<'s, T>, Duration) -> Result<thread::Result<T>, ScopedJoinHandle<'s, T>>;
    ['s, T: 's] ScopedJoinHandle::try_join:
        fn(ScopedJoinHandle<'s, T>) -> Result<thread::Result<T>, ScopedJoinHandle<'s, T>>;
    ['s, T: 's] ScopedJoinHandle::join_reaped: fn(ScopedJoinHandle<'s, T>) -> thread::Result<T>;
    ['s, T: 's] ScopedJoinHandle::join_with_stack:
        fn(ScopedJoinHandle<'s, T>) -> (thread::Result<T>, Option<MmapMut>);

    [T, M: StackMemory]
    JoinHandle::join_with_stack_memory::<M>: fn(JoinHandle<T>) -> (thread::Result<T>, Option<M>);
    ['s, T: 's, M: StackMemory] ScopedJoinHandle::join_with_stack_memory::<M>:
        fn(ScopedJoinHandle<'s, T>) -> (thread::Result<T>, Option<M>);
    [M: StackMemory] SpawnError::take_stack_memory::<M>: fn(&mut SpawnError) -> Option<M>;

    Roots::registers: fn(&Roots) -> &[usize];
    Roots::stack: fn(&Roots) -> Range<usize>;
    Roots::other_stack: fn(&Roots) -> Option<usize>;

    Limit::all: fn() -> Vec<Limit>;
    Limit::name: fn(&Limit) -> &'static str;
    LimitKind::UserThreads: LimitKind;
    LimitKind::CgroupThreads: LimitKind;
    LimitKind::SystemThreads: LimitKind;
    LimitKind::Pids: LimitKind;
    LimitKind::Mappings: LimitKind;
    LimitKind::AddressSpace: LimitKind;
    LimitKind::Data: LimitKind;
    LimitKind::LockedMemory: LimitKind;

    Policy::Normal: Policy;
    Policy::Batch: Policy;
    Policy::Idle: Policy;
    Policy::Fifo: fn(i32) -> Policy;
    Policy::RoundRobin: fn(i32) -> Policy;

    SpawnError::step: fn(&SpawnError) -> Step;
    SpawnError::errno: fn(&SpawnError) -> Option<i32>;
    SpawnError::limit: fn(&SpawnError) -> Option<&Limit>;
    SpawnError::take_stack: fn(&mut SpawnError) -> Option<MmapMut>;

    State::Allocated: State;
    State::Initialized: State;
    State::Runnable: State;
    State::Parked: State;
    State::Sleeping: State;
    State::Blocked: State;
    State::Suspended: State;
    State::Zombie: State;

    Stragglers::threads: fn(&Stragglers) -> &[Thread];

    Thread::id: fn(&Thread) -> ThreadId;
    Thread::name: fn(&Thread) -> Option<&str>;
    Thread::tid: fn(&Thread) -> u32;
    Thread::state: fn(&Thread) -> State;
    Thread::stack_layout: fn(&Thread) -> Option<StackLayout>;
    Thread::is_daemon: fn(&Thread) -> bool;
    Thread::unpark: fn(&Thread);
    Thread::interrupt: fn(&Thread);
    Thread::is_interrupted: fn(&Thread) -> bool;
    Thread::suspend: fn(&Thread);
    Thread::wait_until_suspended: fn(&Thread, Duration) -> bool;
    Thread::resume: fn(&Thread);
    Thread::roots: fn(&Thread) -> Option<Roots>;
    [I: IntoIterator<Item = usize>] Thread::set_affinity: fn(&Thread, I) -> io::Result<()>;
    Thread::set_nice: fn(&Thread, i32) -> io::Result<()>;
    Thread::set_policy: fn(&Thread, Policy) -> io::Result<()>;
}

traits! {
    type Attached: Unpin, UnwindSafe, RefUnwindSafe, Debug;
    type Builder: Auto, Debug, Default;
    [T] type Initialized<T>: Unpin, Debug;
    [T: Send] type Initialized<T>: Send, Sync;
    type Interrupted: Auto, Copy, Eq, Error;
    [T] type JoinHandle<T>: Send, Sync, Unpin, RefUnwindSafe, Debug;
    type Limit: Auto, Copy, Debug, Display, Eq;
    type LimitKind: Auto, Copy, Debug, Eq, Hash;
    type Policy: Auto, Copy, Debug, Eq, Hash;
    ['s, 'env: 's] type Scope<'s, 'env>: Send, Sync, Unpin, RefUnwindSafe, Debug;
    ['s, T] type ScopedJoinHandle<'s, T>: Send, Sync, Unpin, RefUnwindSafe, Debug;
    type Roots: Auto, Clone, Debug;
    [T] type JoinHandle<T>: std::os::unix::thread::JoinHandleExt;
    type SpawnError: Auto, Error, From<raw::Error>;
    type io::Error: From<SpawnError>;
    type StackOverflow: Auto, Clone, Eq, Error;
    type State: Auto, Copy, Debug, Display, Eq, Hash;
    type Stragglers: Auto, Clone, Error;
    type Thread: Auto, Clone, Debug;
    type ThreadId: Auto, Copy, Debug, Eq, Hash;
}

/// Its type has no name, and shows the auto traits of what it hides.
fn dump() -> impl Auto + Debug + Display + 'static {
    rawthread::dump()
}

fn a_scoped_handle_is_covariant<'long: 'short, 'short, T>(
    handle: ScopedJoinHandle<'long, T>,
) -> ScopedJoinHandle<'short, T> {
    handle
}
