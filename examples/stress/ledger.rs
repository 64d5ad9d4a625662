//! The counts that must add up, and the work that each thread checks itself with.

use std::cell::Cell;
use std::fmt;
use std::hint::black_box;
use std::sync::RwLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use nix::unistd::{Gid, getegid};

use crate::collector::Known;

pub static LEDGER: Ledger = Ledger([const { AtomicU64::new(0) }; Count::ALL.len()]);
/// What every thread's effective group must be, once it has been set. Written while it changes.
pub static GROUP: RwLock<Option<Gid>> = RwLock::new(None);

#[derive(Clone, Copy, Debug)]
pub enum Count {
    Ours,
    Std,
    Pthreads,
    Ran,
    Stillborn,
    ClosuresDropped,
    LocalsDestroyed,
    StartHooks,
    ExitHooks,
    Overflows,
    Signals,
    SignalsOnOurs,
    Forks,
    GroupChanges,
    Loads,
    Stops,
    Scans,
    Reschedules,
    Dumps,
    Collected,
    Watches,
}

use Count::*;

impl Count {
    const ALL: [Self; 21] = [
        Ours,
        Std,
        Pthreads,
        Ran,
        Stillborn,
        ClosuresDropped,
        LocalsDestroyed,
        StartHooks,
        ExitHooks,
        Overflows,
        Signals,
        SignalsOnOurs,
        Forks,
        GroupChanges,
        Loads,
        Stops,
        Scans,
        Reschedules,
        Dumps,
        Collected,
        Watches,
    ];

    pub fn add(self) {
        LEDGER.0[self as usize].fetch_add(1, SeqCst);
    }

    pub fn get(self) -> u64 {
        LEDGER.0[self as usize].load(SeqCst)
    }
}

pub struct Ledger([AtomicU64; Count::ALL.len()]);

impl Ledger {
    pub fn made(&self) -> u64 {
        Ours.get() + Std.get() + Pthreads.get()
    }

    pub fn in_flight(&self) -> u64 {
        let ended = ClosuresDropped.get();
        self.made() - ended
    }

    /// When no thread is left.
    pub fn assert_balanced(&self) {
        assert_eq!(self.made(), Ran.get() + Stillborn.get(), "{self}");
        assert_eq!(self.made(), ClosuresDropped.get(), "{self}");
        assert_eq!(Ran.get(), LocalsDestroyed.get(), "{self}");
        assert_eq!(StartHooks.get(), ExitHooks.get(), "{self}");
        assert!(rawthread::threads().is_empty());
    }
}

impl fmt::Display for Ledger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(Count::ALL.map(|count| (count, count.get()))).finish()
    }
}

/// Counts when it is dropped.
struct Tally(Count);

impl Drop for Tally {
    fn drop(&mut self) {
        self.0.add();
    }
}

thread_local!(static LOCAL: (Cell<bool>, Tally) = const { (Cell::new(false), Tally(LocalsDestroyed)) });

thread_local! {
    /// Set once a thread of ours runs its closure. With no destructor, a signal handler may read it.
    pub static IS_OURS: Cell<bool> = const { Cell::new(false) };
}

/// The closure of one thread of `kind`: some checks, then `f`.
pub fn job<T>(kind: Count, f: impl FnOnce() -> T + Send) -> impl FnOnce() -> T + Send {
    kind.add();
    let (dropped, from_creator) =
        (Tally(ClosuresDropped), vec![7u8; 1 + kind.get() as usize % 2000]);
    move || {
        let _dropped = dropped;
        Ran.add();
        IS_OURS.set(matches!(kind, Ours));
        // std's signal stack is too small for one handler inside another.
        let _known = (!matches!(kind, Std)).then(Known::new);
        assert!(!LOCAL.with(|local| local.0.replace(true)), "a thread-local was not fresh");
        assert_eq!(black_box(from_creator).last(), Some(&7));
        if let Ok(group) = GROUP.try_read() {
            assert!(group.is_none_or(|group| group == getegid()), "a thread missed a setegid");
        }
        f()
    }
}
