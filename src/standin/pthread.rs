//! What the stand-in keeps for each thread, and who frees it.

use std::cell::{Cell, UnsafeCell};
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use libc::pthread_t;

use super::summary::Counted;
use crate::host::ControlBlocks;
use crate::native::{Notes, Thread};
use crate::process::Generation;

/// A start routine of `pthread_create`.
pub type Routine = unsafe extern "C-unwind" fn(*mut c_void) -> *mut c_void;
/// A start routine of `thrd_create`.
pub type C11Routine = unsafe extern "C-unwind" fn(*mut c_void) -> c_int;

/// It lies in the native thread's notes, so nothing is allocated. The control block points at it.
pub(super) struct Pthread {
    /// A [`Routine`] or a [`C11Routine`].
    pub(super) routine: *const (),
    pub(super) argument: *mut c_void,
    /// `None` unless there is to be a summary.
    pub(super) counted: Option<Counted>,
    /// The process that the thread runs in. Only the thread itself changes it, when it has forked.
    pub(super) generation: Cell<Generation>,
    /// The thread may be detached, or end and be joined, before its creator is out of `clone` and has a
    /// [`Thread`] to hand over. So the creator sets `HANDED_OVER`, the program sets `JOINED` or
    /// `DETACHED`, and whichever comes second takes the `Thread`. Neither waits for the other.
    state: AtomicU32,
    thread: UnsafeCell<MaybeUninit<Thread>>,
}

const HANDED_OVER: u32 = 1;

/// The two ways for a program to give up a thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Joined = 2,
    Detached = 4,
}

impl Fate {
    fn of(state: u32) -> Option<Self> {
        [Self::Joined, Self::Detached].into_iter().find(|&fate| state & fate as u32 != 0)
    }
}

impl Pthread {
    pub(super) fn new(
        routine: *const (),
        argument: *mut c_void,
        counted: Option<Counted>,
        fate: Option<Fate>,
    ) -> Self {
        const { assert!(size_of::<Self>() <= size_of::<Notes>()) };
        Self {
            routine,
            argument,
            counted,
            generation: Cell::new(Generation::current()),
            state: AtomicU32::new(fate.map_or(0, |fate| fate as u32)),
            thread: UnsafeCell::new(MaybeUninit::uninit()),
        }
    }

    /// `None` for a thread that is not the stand-in's, such as the main thread.
    ///
    /// # Safety
    ///
    /// `id` is a thread of this process, and is not freed while the result is used.
    pub(super) unsafe fn find<'a>(
        control_blocks: &ControlBlocks,
        id: pthread_t,
    ) -> Option<&'a Self> {
        // SAFETY: only `create` marks a control block, and does it with a `Pthread`.
        unsafe { control_blocks.mark(id).map(|mark| mark.cast().as_ref()) }
    }

    /// How the program has given the thread up, if it has.
    pub(super) fn fate(&self) -> Option<Fate> {
        Fate::of(self.state.load(Acquire))
    }

    /// Creator: leaves `thread` for whoever joins or detaches it.
    ///
    /// # Safety
    ///
    /// `this` is in the notes of `thread`.
    pub(super) unsafe fn hand_over(this: NonNull<Self>, thread: Thread) {
        // SAFETY: no one reads the cell or frees the notes before the bit is set. After that we touch
        // them only if the program came first, and so has left them to us.
        unsafe {
            let (cell, state) = (this.as_ref().thread.get(), &this.as_ref().state);
            (*cell).write(thread);
            if Fate::of(state.fetch_or(HANDED_OVER, AcqRel)).is_some() {
                (*cell).assume_init_read().detach(None);
            }
        }
    }

    /// Program: gives the thread up. The error is the fate that it had already.
    ///
    /// # Safety
    ///
    /// `this` is a thread's notes, which the caller does not use again if this succeeds.
    pub(super) unsafe fn give_up(this: NonNull<Self>, fate: Fate) -> Result<(), Fate> {
        // SAFETY: only the one who sets a fate may free the notes, or leave them to the creator.
        let (cell, state) = unsafe { (this.as_ref().thread.get(), &this.as_ref().state) };
        let settle = |state| Fate::of(state).is_none().then_some(state | fate as u32);
        let before = state.fetch_update(AcqRel, Acquire, settle).unwrap_or_else(|state| state);
        if let Some(earlier) = Fate::of(before) {
            return Err(earlier);
        }
        if before & HANDED_OVER != 0 {
            // SAFETY: the creator has filled the cell, and we came second.
            let thread = unsafe { (*cell).assume_init_read() };
            match fate {
                // A thread that was killed, or left behind by a fork, counts as joined on glibc too.
                Fate::Joined => drop(thread.join()),
                Fate::Detached => thread.detach(None),
            }
        }
        Ok(())
    }
}
