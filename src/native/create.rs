//! The creator's path: all that happens between a request for a thread and the `clone`.
//!
//! It has two halves. [`build`] gets a stack and builds the libc's state on it, and may allocate and
//! fail. Then [`Built::spawn`] or [`Built::create`] blocks signals and clones. In between, the caller
//! can note what it needs before the thread exists.
//!
//! It mirrors `__pthread_create_2_1` and `create_thread` in glibc's `nptl/pthread_create.c`.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use super::attributes::Attributes;
use super::cache::with_room;
use super::failure::Failure;
use super::join::{GatedThread, NativeThread};
use super::record::IdleRecord;
use super::routine::{Launch, Life};
use super::schedule::{Schedule, SelfSchedule};
use super::{retired, run, stack};
use crate::host::{HeldSignals, Host, Libc};
use crate::process::fork;
use crate::raw::{CloneFlags, SignalSet, StackLayout, Step};

/// All of a thread but the kernel's part. If this is dropped, each step undoes itself.
pub(crate) struct Built {
    /// First, since the libc must forget the area before its memory goes.
    listed: <Host as Libc>::Listed,
    pub(super) record: IdleRecord,
    flags: CloneFlags,
    signal_mask: Option<SignalSet>,
}

/// Makes all that a thread needs to run `launch`. A `setuid` waits for as long as the result is kept.
pub(crate) fn build(attributes: &Attributes, launch: Launch) -> Result<Built, Failure> {
    // Check and prepare libc, and have `fork` tell us of itself. After the first thread, a load each.
    let host = Host::get()?;
    fork::follow().map_err(|errno| Step::WatchStack.failed(errno))?;

    // Map stack, guard stack. Ended threads are freed first, since one of their stacks may do.
    retired::reap();
    let (mapping, stack, origin) = stack::take(host, attributes)?;
    // A cached stack brings its last thread's DTV.
    let mut dtv = mapping.as_ref().and_then(|mapping| mapping.dtv.take());
    let record = IdleRecord::new(host, mapping, stack, launch);

    // Build control block. Without one, the child would share our `errno` and malloc's tcache.
    // If memory runs out, `with_room` empties the cache of stacks and tries again.
    let listed = with_room(|| {
        // SAFETY: the area is the record's, which has no thread.
        unsafe { host.build(record.area, &stack, origin, dtv.take()) }
            .map_err(|errno| Step::BuildControlBlock.failed(errno))
    })?;
    Ok(Built { listed, record, flags: attributes.flags, signal_mask: attributes.signal_mask })
}

impl Built {
    /// The stack that the thread will run on.
    pub(crate) fn stack(&self) -> StackLayout {
        self.record.stack
    }

    /// Makes a thread that finds the gate open. So neither side makes a system call for the handshake.
    ///
    /// # Safety
    ///
    /// `life` is valid until its [`zombie`](Life::zombie) step. A supplied stack is the thread's alone
    /// until the thread has been joined, or what was given to [`NativeThread::detach`] is dropped.
    pub(crate) unsafe fn spawn<L: Life>(self, life: NonNull<L>) -> Result<NativeThread, Failure> {
        self.record.handshake.start();
        // SAFETY: it asks the same.
        unsafe { self.clone_thread(life) }
    }

    /// Makes a thread that waits at the gate, with `schedule` in force. It may not be there yet when
    /// this returns.
    ///
    /// # Safety
    ///
    /// As for [`spawn`](Self::spawn).
    pub(crate) unsafe fn create<L: Life>(
        self,
        life: NonNull<L>,
        schedule: &Schedule,
    ) -> Result<GatedThread, Failure> {
        // Under seccomp a thread may be allowed to schedule only itself, so there the child does it. The
        // copy of the launch is for the child of a fork to discard.
        let (by_child, launch) = (SelfSchedule::if_sandboxed(schedule), self.record.copy_launch());
        self.record.self_schedule.set(by_child.as_ref().map(|it| NonNull::from(it).cast()));
        // SAFETY: the caller vouches for the rest, and we keep `by_child` until the child has run it.
        let waiting = GatedThread::new(unsafe { self.clone_thread(life) }?, launch);

        // Set affinity, set policy, set nice. The gate is closed, so if one fails, the thread never runs.
        match &by_child {
            None => schedule.apply(waiting.thread().tid())?,
            Some(by_child) => {
                waiting.wait_until_initialized();
                by_child.outcome()?;
            }
        }
        Ok(waiting)
    }

    /// # Safety
    ///
    /// As for [`spawn`](Self::spawn).
    unsafe fn clone_thread<L: Life>(mut self, life: NonNull<L>) -> Result<NativeThread, Failure> {
        let record = &self.record;
        let (host, area, generation) = (record.host, record.area, record.generation.get());
        let argument = record.as_ptr().as_ptr().cast();
        // With the zones, since a shadow stack is sized by this and must outlast them.
        let stack = record.stack.zones().start..record.stack.usable().end;
        record.life.set(life.cast());

        // Block signals, all but faults and the libc's own for `setuid`. The child inherits the mask, so
        // none of the program's handlers runs on it while it is half built. This comes after all that may
        // allocate or wait. Dropping `held` is "restore signals", and comes before a failure is undone.
        let held = HeldSignals::hold(Host::HELD_SIGNALS, self.signal_mask);
        record.mask.set(held.for_child);

        // Clone. The child begins in `run.rs`, and may be there before this returns. A lent one may
        // even be freed by then, so we do not look at the record again.
        // SAFETY: the stack and the record stay until the child is gone.
        unsafe {
            let tid = host
                .clone_thread(
                    &mut self.listed,
                    &held,
                    self.flags,
                    stack,
                    run::entry::<L>(),
                    argument,
                )
                .map_err(|errno| Step::Clone.failed(errno))?;
            Ok(NativeThread::new(self.record.keep(), tid, host.pthread(area), generation))
        }
    }
}
