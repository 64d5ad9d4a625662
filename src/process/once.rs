//! A value that is set once, with no lock and as a rule no allocation.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicPtr};

/// Racing callers each make a value, and one of those is kept. A `OnceLock` would make them wait, for
/// ever in the child of a fork; a `OnceBox` would end a process whose heap is full.
pub(crate) struct Once<T> {
    value: AtomicPtr<T>,
    /// Room for the first value that is made. Only a caller that races with it uses the heap.
    room: UnsafeCell<MaybeUninit<T>>,
    is_room_taken: AtomicBool,
}

// SAFETY: one caller writes the room, before anyone can read it. Values are only shared, never dropped.
unsafe impl<T: Sync> Sync for Once<T> {}

impl<T> Once<T> {
    pub(crate) const fn new() -> Self {
        Self {
            value: AtomicPtr::new(null_mut()),
            room: UnsafeCell::new(MaybeUninit::uninit()),
            is_room_taken: AtomicBool::new(false),
        }
    }

    #[inline]
    pub(crate) fn get(&'static self) -> Option<&'static T> {
        // SAFETY: it is null, or points at a value that stays for good.
        unsafe { self.value.load(Acquire).as_ref() }
    }

    /// Keeps `value`, unless another came first. Returns the one that is kept.
    #[cold]
    pub(crate) fn set(&'static self, value: T) -> &'static T {
        let own: *mut T = match self.is_room_taken.swap(true, Relaxed) {
            // SAFETY: the flag gives the room to one caller.
            false => unsafe { (*self.room.get()).write(value) },
            true => Box::into_raw(Box::new(value)),
        };
        let kept = self.value.compare_exchange(null_mut(), own, AcqRel, Acquire).err();
        // SAFETY: either one stays for good.
        unsafe { &*kept.unwrap_or(own) }
    }
}
