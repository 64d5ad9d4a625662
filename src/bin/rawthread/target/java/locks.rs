//! Follows a Java thread that waits to the thread that it waits for.
//!
//! ```text
//! synchronized    JavaThread -> ObjectMonitor -> its owner, in one of four forms
//! Thread.join     JavaThread -> ObjectMonitor -> the Thread that is waited on
//! ReentrantLock   Thread.parkBlocker -> exclusiveOwnerThread
//! ```
//!
//! This follows `ThreadService::find_deadlocks_at_safepoint`, which jstack reports from.

use std::cell::Cell;
use std::iter;

use anyhow::Result;

use super::classes::Classes;
use super::heap::Heap;
use super::structs::{Field, Structs};
use super::threads::Threads;
use crate::event::{Awaited, Memory, Wait};
use crate::target::bounded::pointer;

pub struct Locks {
    /// Where a `JavaThread` names the monitor that it wants, and the one that it waits on.
    pending: u64,
    waiting: u64,
    owner: u64,
    object: u64,
    stack_base: u64,
    stack_size: u64,
    /// From JDK 24 an owner is a number, which a `JavaThread` has here.
    owner_id: Option<u64>,
    /// From JDK 21: where a `JavaThread`'s list of the objects that it has locked begins, and
    /// the field that says where it ends.
    lock_stack: Option<(u64, Field)>,
    superclass: Field,
    /// Many threads wait for the same one, which is then not searched for again.
    last_owner: Cell<u64>,
}

/// All that it takes to read a lock.
pub struct Reader<'a, M> {
    pub memory: &'a M,
    pub locks: &'a Locks,
    pub heap: &'a Heap,
    pub classes: &'a Classes,
    pub threads: &'a Threads,
}

impl Locks {
    pub fn new(structs: &Structs) -> Result<Self> {
        let in_thread = |name| structs.offset(&format!("JavaThread::{name}|Thread::{name}"));
        let lock_stack = || {
            let (at, mut top) = (in_thread("_lock_stack")?, structs.field("LockStack::_top")?);
            top.offset += at;
            anyhow::Ok((at + structs.offset("LockStack::_base[0]")?, top))
        };
        Ok(Self {
            pending: in_thread("_current_pending_monitor")?,
            waiting: in_thread("_current_waiting_monitor")?,
            owner: structs.offset("ObjectMonitor::_owner")?,
            object: structs.offset("ObjectMonitor::_object")?,
            stack_base: in_thread("_stack_base")?,
            stack_size: in_thread("_stack_size")?,
            owner_id: structs.offset("JavaThread::_monitor_owner_id|JavaThread::_lock_id").ok(),
            lock_stack: lock_stack().ok(),
            superclass: structs.field("Klass::_super")?,
            last_owner: Cell::new(0),
        })
    }
}

impl<M: Memory> Reader<'_, M> {
    /// What the `JavaThread` at `thread` waits for, and the `JavaThread` that holds it.
    pub fn wait(&self, thread: u64, is_joining: bool) -> Option<(Wait, Option<u64>)> {
        let Self { memory, locks, heap, .. } = *self;
        let monitor = |field| pointer(memory, thread + field).filter(|&it| it != 0);
        let object = |monitor| heap.root(memory, monitor + locks.object);
        let (on, object, owner) = if let Some(monitor) = monitor(locks.pending) {
            let object = object(monitor)?;
            (Awaited::Monitor, object, self.monitor_owner(monitor, object))
        } else if let Some(monitor) = monitor(locks.waiting) {
            let object = object(monitor)?;
            match is_joining.then(|| heap.java_thread(memory, object)).flatten() {
                Some(joined) => (Awaited::Join, object, Some(joined)),
                None => (Awaited::Object, object, None),
            }
        } else {
            let blocker = heap.park_blocker(memory, thread)?;
            (Awaited::Object, blocker, self.exclusive_owner(blocker))
        };
        let class = self.classes.name(memory, heap.class(memory, object)?)?;
        Some((Wait { class: Some(class.into()), ..Wait::new(on, object) }, owner))
    }

    fn monitor_owner(&self, monitor: u64, object: u64) -> Option<u64> {
        /// The owner locked the object before it had a monitor, and has not looked since.
        const ANONYMOUS: u64 = 1;
        const MOST_LOCKED: u64 = 8;
        let Self { memory, locks, .. } = *self;
        let owner = pointer(memory, monitor + locks.owner).filter(|&it| it != 0)?;
        let owns = |thread: u64| {
            let field = |offset| pointer(memory, thread + offset);
            Some(match (locks.lock_stack, locks.owner_id) {
                (Some((first, end)), _) if owner == ANONYMOUS => {
                    let slots = (first..end.of(memory, thread)?).step_by(8);
                    slots.take(MOST_LOCKED as usize).any(|slot| field(slot) == Some(object))
                }
                (_, Some(id)) => field(id)? == owner,
                // Up to JDK 23 that may also be a record on the owner's stack.
                _ => {
                    let depth = field(locks.stack_base)?.wrapping_sub(owner);
                    thread == owner || (1..=field(locks.stack_size)?).contains(&depth)
                }
            })
        };
        let mut threads = iter::once(locks.last_owner.get()).chain(self.threads.all(memory));
        let found = threads.find(|&thread| thread != 0 && owns(thread) == Some(true))?;
        locks.last_owner.set(found);
        Some(found)
    }

    /// The locks of `java.util.concurrent` keep their owner in a common superclass.
    fn exclusive_owner(&self, lock: u64) -> Option<u64> {
        const OWNABLE: &str = "java.util.concurrent.locks.AbstractOwnableSynchronizer";
        const DEEPEST: usize = 16;
        let Self { memory, locks, heap, classes, .. } = *self;
        let lineage =
            iter::successors(heap.class(memory, lock), |&it| locks.superclass.of(memory, it));
        let is_ownable = |&class: &u64| classes.name(memory, class).is_some_and(|it| it == OWNABLE);
        let class = lineage.take(DEEPEST).find(is_ownable)?;
        let field = classes.field_offset(memory, class, "exclusiveOwnerThread")?;
        heap.java_thread(memory, heap.follow(memory, lock + field)?)
    }
}
