//! All that a thread, its creator and its joiner share.
//!
//! The record lies in the thread area, and so as a rule inside the mapping that it owns. One
//! [`OwnedRecord`] has it at a time: first the creator, then the [`NativeThread`](super::NativeThread) or the
//! list of [retired](super::retired) ones, and last the [cache](super::cache). glibc keeps the same
//! things in `struct pthread` itself (`nptl/descr.h`).

#![allow(unsafe_code)]

use std::cell::{Cell, UnsafeCell};
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::NonNull;

use super::attributes::{Shape, Upkeep};
use super::census::Counted;
use super::lending::Lending;
use super::routine::{Launch, Notes};
use super::schedule::SelfSchedule;
use crate::host::{Area, Dtv, Host, Libc, RECORD_SIZE};
use crate::process::Generation;
use crate::raw::{self, Handshake, Phase, SignalSet, StackLayout};

/// A guarded mapping that no thread uses. Dropping it unmaps it.
pub(super) struct Mapping {
    pub(super) stack: raw::Stack,
    pub(super) shape: Shape,
    pub(super) upkeep: Upkeep,
    /// What the last thread here left for the next.
    pub(super) dtv: Cell<Option<Dtv>>,
    pub(super) _count: Counted,
}

/// The creator writes the cells before `clone`. After that each has one user at a time, as it says;
/// the handshake and the kernel's word that the thread is gone order the turns.
pub(super) struct Record {
    pub(super) handshake: Handshake,
    pub(super) host: &'static Host,
    pub(super) area: Area,
    /// The stack that the thread runs on: the mapping's, or the caller's.
    pub(super) stack: StackLayout,
    /// What the creator gave for the steps of its [`Life`](super::Life).
    pub(super) life: Cell<NonNull<()>>,
    #[cfg_attr(not(stand_in), expect(dead_code, reason = "only the stand-in takes notes"))]
    notes: UnsafeCell<Notes>,
    /// The child takes it once it is through the gate. Otherwise the creator drops it, while the
    /// gate is closed or with the record. So it has one owner whatever fails.
    pub(super) launch: Cell<Option<Launch>>,
    /// The signals that are blocked while the thread's function runs.
    pub(super) mask: Cell<SignalSet>,
    /// A schedule that the child is to give itself before the gate, while its creator waits.
    pub(super) self_schedule: Cell<Option<NonNull<SelfSchedule<'static>>>>,
    /// Set by the child at its exit, if it leaves its stack as the cache needs it.
    pub(super) is_tidy: Cell<bool>,
    /// Keeps the caller's stack mapped under a detached thread. Only the record's owner uses it.
    pub(super) supplied_stack: Cell<Option<Box<dyn Send>>>,
    /// Older and newer neighbour, for the list that owns the record.
    pub(super) links: [Cell<Option<NonNull<Record>>>; 2],
    /// Whether C code has the thread, in place of a [`NativeThread`](super::NativeThread): see [`lent`](super::lent).
    pub(super) lending: Lending,
    /// The process that the thread runs in. Only the thread itself changes it, when it has forked.
    pub(super) generation: Cell<Generation>,
    /// `None` if all of the thread lies in the caller's memory.
    pub(super) mapping: Option<Mapping>,
}

impl Record {
    pub(super) fn life<L>(&self) -> NonNull<L> {
        self.life.get().cast()
    }

    /// Before the clone. See [`Launch::copy`].
    pub(super) fn copy_launch(&self) -> Option<ManuallyDrop<Launch>> {
        let launch = self.launch.take();
        let copy = launch.as_ref().map(Launch::copy);
        self.launch.set(launch);
        copy
    }

    #[cfg(stand_in)]
    pub(super) fn notes(&self) -> NonNull<Notes> {
        NonNull::from(&self.notes).cast()
    }

    /// Whether a thread that is gone took its last steps. If not, it was killed or made the exit call itself.
    pub(super) fn has_finished(&self) -> bool {
        self.handshake.phase() == Phase::Zombie
    }

    /// Whether the thread will never touch its stack again. Only for a record that has had one.
    pub(super) fn is_gone(&self) -> bool {
        // SAFETY: the record itself lies in the area.
        unsafe { self.host.is_gone(self.area) }
    }
}

/// The right to free a record. Dropping it leaks the record, since a thread may be running on it.
pub(super) struct OwnedRecord(NonNull<Record>);

// SAFETY: the launch and the supplied stack may go to any thread, and the cells are used in turns.
unsafe impl Send for OwnedRecord {}

impl OwnedRecord {
    pub(super) fn as_ptr(&self) -> NonNull<Record> {
        self.0
    }

    /// # Safety
    ///
    /// The record's owner has given it up, and no one else takes it.
    pub(super) unsafe fn from_ptr(record: NonNull<Record>) -> Self {
        Self(record)
    }
}

impl Deref for OwnedRecord {
    type Target = Record;

    fn deref(&self) -> &Record {
        // SAFETY: only the owner can free it.
        unsafe { self.0.as_ref() }
    }
}

/// A record whose thread is gone or never was. Dropping it discards the launch and unmaps the stack.
pub(super) struct IdleRecord(ManuallyDrop<OwnedRecord>);

impl IdleRecord {
    /// Writes a new record for a thread that is to run on `stack`. One of the two has a thread area.
    pub(super) fn new(
        host: &'static Host,
        mapping: Option<Mapping>,
        stack: StackLayout,
        launch: Launch,
    ) -> Self {
        const { assert!(size_of::<Record>() <= RECORD_SIZE && align_of::<Record>() <= 8) };
        let area = host.place(match &mapping {
            Some(mapping) if stack.thread_area().is_empty() => mapping.stack.layout().thread_area(),
            _ => stack.thread_area(),
        });
        let record = Record {
            handshake: Handshake::new(),
            host,
            area,
            stack,
            life: Cell::new(NonNull::dangling()),
            notes: UnsafeCell::new(Notes::uninit()),
            launch: Cell::new(Some(launch)),
            mask: Cell::new(SignalSet::EMPTY),
            self_schedule: Cell::new(None),
            is_tidy: Cell::new(false),
            supplied_stack: Cell::new(None),
            links: Default::default(),
            lending: Lending::new(),
            generation: Cell::new(Generation::current()),
            mapping,
        };
        // SAFETY: the record is inside the thread area, which no one else uses, and fits the record.
        unsafe {
            let record_place = NonNull::new_unchecked(host.record_place(area)).cast();
            record_place.write(record);
            Self::assume(OwnedRecord(record_place))
        }
    }

    /// # Safety
    ///
    /// No thread runs on the record, and the libc has no more use for its area.
    pub(super) unsafe fn assume(record: OwnedRecord) -> Self {
        Self(ManuallyDrop::new(record))
    }

    /// Frees what the libc kept for a thread.
    ///
    /// # Safety
    ///
    /// The thread [is gone](Record::is_gone), and nothing on its stack is needed any more.
    pub(super) unsafe fn release(record: OwnedRecord) -> Self {
        // SAFETY: the record is consumed, so its area is released once, after which it is unused.
        unsafe {
            let table = record.host.release(record.area);
            if let Some(mapping) = &record.mapping {
                mapping.dtv.set(table);
            }
            Self::assume(record)
        }
    }

    /// Stops this from freeing the record: a thread or a list has it now.
    pub(super) fn keep(self) -> OwnedRecord {
        OwnedRecord(ManuallyDrop::new(self).0.0)
    }

    /// The mapping, for the next thread.
    pub(super) fn into_mapping(self) -> Option<Mapping> {
        // SAFETY: `keep` leaves the record to us, and it is not used again.
        unsafe { self.keep().0.read() }.mapping
    }
}

impl Deref for IdleRecord {
    type Target = OwnedRecord;

    fn deref(&self) -> &OwnedRecord {
        &self.0
    }
}

impl Drop for IdleRecord {
    fn drop(&mut self) {
        // SAFETY: the record is not used again. It is moved out first, since it unmaps its own memory.
        drop(unsafe { self.0.0.read() });
    }
}
