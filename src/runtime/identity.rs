//! A thread as others see it.

#![allow(unsafe_code)]

use std::fmt;
use std::num::NonZeroU64;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};

use super::parker::Parker;
use super::position::SharedPosition;
use super::safepoint::Safepoint;
use super::scope_data::ScopeData;
use super::state::{OwnState, State};
use super::system_arc::SystemArc;
use super::tid::Tid;
use crate::overflow::Watch;
use crate::process::Generation;
use crate::raw::{self, StackLayout};

/// A number that no other thread of this process has had or will have, unlike a [tid](Thread::tid).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ThreadId(NonZeroU64);

impl ThreadId {
    fn new() -> Self {
        static TAKEN: AtomicU64 = AtomicU64::new(0);
        Self(NonZeroU64::MIN.saturating_add(TAKEN.fetch_add(1, Relaxed)))
    }

    pub(super) fn number(self) -> u64 {
        self.0.get()
    }
}

/// A handle to a thread, from [`current`](crate::current), [`threads`](crate::threads) or a join
/// handle. It stays valid after the thread has ended.
#[derive(Clone)]
pub struct Thread(SystemArc<Inner>);

// A panic leaves none of its parts half changed.
impl UnwindSafe for Thread {}
impl RefUnwindSafe for Thread {}

/// What a thread is told when it is made.
#[derive(Debug, Default)]
pub(crate) struct Traits {
    pub(crate) name: Option<String>,
    pub(crate) daemon: bool,
    /// Whether `stop_the_world` leaves it out.
    pub(crate) ignores_world: bool,
    pub(crate) reset_float_state: bool,
}

pub(super) struct Inner {
    pub(super) id: ThreadId,
    name: Name,
    pub(super) tid: Tid,
    generation: AtomicU32,
    pub(super) state: OwnState,
    /// Whether its gate is open. The creator sets this, since the thread may still be asleep there.
    started: AtomicBool,
    pub(super) safepoint: Safepoint,
    pub(super) stops_with_world: AtomicBool,
    pub(super) position: SharedPosition,
    pub(super) stops: Stops,
    pub(super) parker: Parker,
    /// Its place in the registry. Used under the registry's lock.
    pub(super) index: AtomicU32,
    /// The thread that departed before it, until the registry has swept both away.
    pub(super) departed_before: AtomicPtr<Inner>,
    /// Whether it is in `wait_for_non_daemons`. Used under the registry's lock.
    pub(super) waits_for_all: AtomicBool,
    /// Its watch, which is a thread-local: it is there while the tid is alive. The thread sets this, and
    /// one that detaches clears it under the registry's lock.
    pub(super) watch: AtomicPtr<Watch>,
    pub(super) scope: Option<Arc<ScopeData>>,
    /// Whether we made it.
    pub(super) is_ours: bool,
    /// The stack of a thread that we made, from before its `clone`.
    pub(super) stack: OnceLock<StackLayout>,
    pub(super) daemon: bool,
    pub(super) reset_float_state: bool,
}

enum Name {
    Given(Option<Box<str>>),
    /// A copy would come from the global allocator, which may be the one that asks for the handle.
    InStd(std::thread::Thread),
}

/// A thread's part in the stop that is in force. Stops nest, and are numbered by their depth from 1.
///
/// These change under the registry's lock. They are not in the registry, which a fork replaces.
#[derive(Default)]
pub(super) struct Stops {
    /// Of the stopper: its innermost stop. 0 for any other thread.
    pub(super) innermost: AtomicU32,
    /// Of the stopper: its outermost stop of the whole world, or 0.
    pub(super) of_world: AtomicU32,
    /// Of any other thread: the stop that has asked it to wait, or 0.
    pub(super) asked_by: AtomicU32,
}

impl Thread {
    /// For a thread that we are about to make.
    pub(crate) fn allocated(traits: Traits, scope: Option<Arc<ScopeData>>) -> Self {
        Self(SystemArc::new(Inner {
            scope,
            is_ours: true,
            daemon: traits.daemon,
            stops_with_world: AtomicBool::new(!traits.ignores_world),
            reset_float_state: traits.reset_float_state,
            ..Inner::new(Name::Given(traits.name.map(String::into_boxed_str)))
        }))
    }

    /// For the calling thread, which someone else made.
    pub(super) fn adopted() -> Self {
        let inner = Inner::new(Name::InStd(std::thread::current()));
        inner.tid.set(raw::tid());
        inner.state.set(State::Runnable);
        inner.safepoint.leave();
        inner.parker.connect();
        let thread = Self(SystemArc::new(inner));
        thread.mark_started();
        thread
    }

    /// Comes just before the gate is opened.
    pub(crate) fn mark_started(&self) {
        self.0.started.store(true, Release);
    }

    pub(super) fn inner(&self) -> &Inner {
        &self.0
    }

    pub(super) fn as_ptr(&self) -> NonNull<Inner> {
        self.0.as_ptr()
    }

    pub(super) fn into_raw(self) -> *const Inner {
        self.0.into_raw()
    }

    /// # Safety
    ///
    /// `inner` is from `as_ptr` or `into_raw`, and the caller owns a count on it.
    pub(super) unsafe fn from_raw(inner: *const Inner) -> Self {
        // SAFETY: it asks the same, and the count becomes this handle's.
        Self(unsafe { SystemArc::from_raw(inner) })
    }

    /// Its id.
    pub fn id(&self) -> ThreadId {
        self.0.id
    }

    /// Its whole name. The kernel has the first 15 bytes.
    pub fn name(&self) -> Option<&str> {
        self.0.name()
    }

    /// The kernel's id for it, known as soon as `spawn` or `create` returns. The kernel reuses it
    /// after the thread has ended.
    pub fn tid(&self) -> u32 {
        self.0.tid.get()
    }

    /// Calls `f`, which must not panic, with a tid that stays this thread's meanwhile. `None` if the
    /// thread has ended.
    pub(crate) fn with_tid<T>(&self, f: impl FnOnce(u32) -> T) -> Option<T> {
        if self.0.stayed_in_parent() { None } else { self.0.tid.while_alive(f) }
    }

    /// What it is doing, or was a moment ago.
    pub fn state(&self) -> State {
        let inner = self.inner();
        let state = match inner.state.get() {
            _ if inner.stayed_in_parent() => State::Zombie,
            State::Initialized if inner.is_started() => State::Runnable,
            state => state,
        };
        match state {
            State::Allocated | State::Initialized | State::Zombie => state,
            _ if inner.safepoint.is_suspended() => State::Suspended,
            State::Runnable if inner.safepoint.is_stopped() => State::Suspended,
            _ => state,
        }
    }

    /// Whether [`wait_for_non_daemons`](crate::wait_for_non_daemons) leaves it out. True of every
    /// thread that rawthread did not make.
    pub fn is_daemon(&self) -> bool {
        self.0.daemon
    }
}

impl Inner {
    fn new(name: Name) -> Self {
        Self {
            id: ThreadId::new(),
            name,
            tid: Tid::new(),
            generation: AtomicU32::new(Generation::current().0),
            state: OwnState::new(State::Allocated),
            started: AtomicBool::new(false),
            safepoint: Safepoint::new(),
            stops_with_world: AtomicBool::new(false),
            position: SharedPosition::default(),
            stops: Stops::default(),
            parker: Parker::default(),
            index: AtomicU32::new(0),
            departed_before: AtomicPtr::default(),
            waits_for_all: AtomicBool::new(false),
            watch: AtomicPtr::default(),
            scope: None,
            is_ours: false,
            stack: OnceLock::new(),
            daemon: true,
            reset_float_state: false,
        }
    }

    pub(super) fn name(&self) -> Option<&str> {
        match &self.name {
            Name::Given(name) => name.as_deref(),
            Name::InStd(thread) => thread.name(),
        }
    }

    /// Whether it is inside a stop of its own.
    pub(super) fn is_stopper(&self) -> bool {
        self.stops.innermost.load(Relaxed) != 0
    }

    pub(super) fn is_started(&self) -> bool {
        self.started.load(Acquire)
    }

    /// Whether this is the child of a fork that left the thread behind.
    pub(super) fn stayed_in_parent(&self) -> bool {
        Generation::current() != Generation(self.generation.load(Relaxed))
    }

    /// In the child of a fork, on the thread that called it.
    pub(super) fn survive_fork(&self, generation: Generation) {
        self.tid.survive_fork(raw::tid());
        self.stops.asked_by.store(0, Relaxed);
        self.generation.store(generation.0, Relaxed);
        self.safepoint.release_all();
    }
}

impl fmt::Debug for Thread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Thread")
            .field("id", &self.id())
            .field("name", &self.name())
            .field("tid", &self.tid())
            .field("state", &self.state())
            .finish_non_exhaustive()
    }
}
