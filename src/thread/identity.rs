//! A thread as others see it.

use std::fmt;
use std::num::NonZeroU64;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use super::control::{Activity, Doing, Parker, Safepoint};
use super::fork::Generation;
use super::options::Options;
use super::registry::{self, Membership};
use super::running::Running;
use super::slot::Tenancy;
use crate::raw::{self, Handshake, Phase, StackLayout};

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

/// What a thread is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum State {
    /// The kernel thread exists, but has not yet set itself up.
    Allocated,
    /// It waits at the gate for [`start`](crate::Initialized::start).
    Initialized,
    /// It runs, or waits in a way that rawthread is not told of: for a lock, say, or for input.
    Runnable,
    /// It is in [`park`](crate::park) or [`park_timeout`](crate::park_timeout).
    Parked,
    /// It is in [`sleep`](crate::sleep) or [`sleep_interruptibly`](crate::sleep_interruptibly).
    Sleeping,
    /// It is in a [`blocking`](crate::blocking) region, or waits for other threads to end.
    Blocked,
    /// It is held by [`suspend`](Thread::suspend), or at a checkpoint by
    /// [`stop_the_world`](crate::stop_the_world).
    Suspended,
    /// It has ended.
    Zombie,
}

impl fmt::Display for State {
    /// The name in capitals, as HotSpot writes it.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_uppercase())
    }
}

/// A handle to a thread, from [`current`](crate::current), [`threads`](crate::threads) or a join
/// handle. It stays valid after the thread has ended.
#[derive(Clone)]
pub struct Thread(Arc<Inner>);

// A panic leaves none of its parts half changed.
impl UnwindSafe for Thread {}
impl RefUnwindSafe for Thread {}

pub(super) struct Inner {
    pub(super) id: ThreadId,
    pub(super) name: Option<Box<str>>,
    tid: AtomicU32,
    generation: AtomicU32,
    pub(super) handshake: Handshake,
    pub(super) safepoint: Safepoint,
    pub(super) doing: Doing,
    pub(super) parker: Parker,
    pub(super) membership: Membership,
    pub(super) tenancy: Tenancy,
    pub(super) scope: Option<Arc<Running>>,
    /// The stack of a thread that we made.
    pub(super) stack: Option<StackLayout>,
    pub(super) daemon: bool,
    pub(super) stops_with_world: AtomicBool,
}

impl Thread {
    /// For a thread that we are about to make.
    pub(super) fn allocated(
        options: &mut Options,
        stack: StackLayout,
        scope: Option<Arc<Running>>,
    ) -> Self {
        Self(Arc::new(Inner {
            scope,
            stack: Some(stack),
            daemon: options.daemon,
            stops_with_world: AtomicBool::new(!options.ignores_world),
            ..Inner::new(options.name.take().map(String::into_boxed_str))
        }))
    }

    /// For the calling thread, which someone else made.
    pub(super) fn adopted() -> Self {
        let inner = Inner::new(std::thread::current().name().map(Box::from));
        inner.set_tid(raw::tid());
        inner.handshake.start();
        let _ = inner.handshake.arrive();
        inner.safepoint.leave();
        inner.parker.connect();
        Self(Arc::new(inner))
    }

    pub(super) fn inner(&self) -> &Inner {
        &self.0
    }

    pub(super) fn as_ptr(&self) -> *const Inner {
        Arc::as_ptr(&self.0)
    }

    pub(super) fn into_raw(self) -> *const Inner {
        Arc::into_raw(self.0)
    }

    /// # Safety
    ///
    /// `inner` is from `as_ptr` or `into_raw`, and the caller owns a count on it.
    pub(super) unsafe fn from_raw(inner: *const Inner) -> Self {
        // SAFETY: passed on to the caller.
        Self(unsafe { Arc::from_raw(inner) })
    }

    /// Its id.
    pub fn id(&self) -> ThreadId {
        self.0.id
    }

    /// Its whole name. The kernel has the first 15 bytes.
    pub fn name(&self) -> Option<&str> {
        self.0.name.as_deref()
    }

    /// The kernel's id for it, known as soon as `spawn` or `create` returns. The kernel reuses it
    /// after the thread has ended.
    pub fn tid(&self) -> u32 {
        self.0.tid.load(Relaxed)
    }

    /// What it is doing, or was a moment ago.
    pub fn state(&self) -> State {
        let Inner { handshake, safepoint, doing, .. } = self.inner();
        match (handshake.phase(), doing.get()) {
            _ if self.0.stayed_in_parent() => State::Zombie,
            (Phase::Allocated, _) => State::Allocated,
            (Phase::Initialized, _) => State::Initialized,
            (Phase::Zombie, _) => State::Zombie,
            _ if safepoint.is_suspended() => State::Suspended,
            (_, Activity::Parked) => State::Parked,
            (_, Activity::Sleeping) => State::Sleeping,
            (_, Activity::Blocked) => State::Blocked,
            (_, Activity::Running) if safepoint.is_stopped() => State::Suspended,
            (_, Activity::Running) => State::Runnable,
        }
    }

    /// Where its stack and zones lie, and how the zones were made. `None` for a thread that
    /// rawthread did not make, unless it is [attached](crate::attach).
    pub fn stack_layout(&self) -> Option<StackLayout> {
        self.0.stack.or_else(|| registry::lock().attached_stack(self.inner()))
    }

    /// Whether [`wait_for_non_daemons`](crate::wait_for_non_daemons) leaves it out. True of every
    /// thread that rawthread did not make.
    pub fn is_daemon(&self) -> bool {
        self.0.daemon
    }
}

impl Inner {
    fn new(name: Option<Box<str>>) -> Self {
        Self {
            id: ThreadId::new(),
            name,
            tid: AtomicU32::new(0),
            generation: AtomicU32::new(Generation::current().0),
            handshake: Handshake::new(),
            safepoint: Safepoint::new(),
            doing: Doing::default(),
            parker: Parker::default(),
            membership: Membership::default(),
            tenancy: Tenancy::default(),
            scope: None,
            stack: None,
            daemon: true,
            stops_with_world: AtomicBool::new(false),
        }
    }

    /// The creator and the child both call this, so each knows the tid without waiting.
    pub(super) fn set_tid(&self, tid: u32) {
        self.tid.store(tid, Relaxed);
    }

    /// Whether this is the child of a fork that left the thread behind.
    pub(super) fn stayed_in_parent(&self) -> bool {
        Generation::current() != Generation(self.generation.load(Relaxed))
    }

    /// In the child of a fork, on the thread that called it.
    pub(super) fn survive_fork(&self, generation: Generation) {
        self.set_tid(raw::tid());
        self.generation.store(generation.0, Relaxed);
        self.safepoint.release_all();
        self.tenancy.abandon();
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
