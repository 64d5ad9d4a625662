//! An `Arc` whose memory comes from the system's allocator, as that of std's `Thread` does.
//!
//! A global allocator may ask for the current thread, so making that handle must not call it. `Arc`
//! takes an allocator only on nightly Rust.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System, handle_alloc_error};
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

pub(super) struct SystemArc<T>(NonNull<Counted<T>>);

/// The value comes first, so one pointer serves for both.
#[repr(C)]
struct Counted<T> {
    value: T,
    count: AtomicUsize,
}

// SAFETY: as with `Arc`, any holder may use the value, and any may be the one to drop it.
unsafe impl<T: Send + Sync> Send for SystemArc<T> {}
// SAFETY: as above.
unsafe impl<T: Send + Sync> Sync for SystemArc<T> {}

impl<T> SystemArc<T> {
    const LAYOUT: Layout = Layout::new::<Counted<T>>();

    pub(super) fn new(value: T) -> Self {
        // SAFETY: the layout is not empty, and the memory is written only if there is some.
        unsafe {
            let memory = NonNull::new(System.alloc(Self::LAYOUT).cast::<Counted<T>>());
            let memory = memory.unwrap_or_else(|| handle_alloc_error(Self::LAYOUT));
            memory.write(Counted { value, count: AtomicUsize::new(1) });
            Self(memory)
        }
    }

    pub(super) fn as_ptr(&self) -> NonNull<T> {
        self.0.cast()
    }

    pub(super) fn into_raw(self) -> *const T {
        ManuallyDrop::new(self).as_ptr().as_ptr()
    }

    /// # Safety
    ///
    /// `value` is from `as_ptr` or `into_raw`, and the caller owns a count on it.
    pub(super) unsafe fn from_raw(value: *const T) -> Self {
        // SAFETY: it was made from a pointer that is not null.
        Self(unsafe { NonNull::new_unchecked(value.cast_mut().cast()) })
    }

    fn count(&self) -> &AtomicUsize {
        // SAFETY: our own count keeps the memory.
        unsafe { &(*self.0.as_ptr()).count }
    }
}

impl<T> Deref for SystemArc<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: our own count keeps the value.
        unsafe { self.as_ptr().as_ref() }
    }
}

impl<T> Clone for SystemArc<T> {
    fn clone(&self) -> Self {
        // No program lives long enough to leak 2^64 handles.
        self.count().fetch_add(1, Relaxed);
        Self(self.0)
    }
}

impl<T> Drop for SystemArc<T> {
    fn drop(&mut self) {
        // Each holder releases and the last acquires, so every use of the value comes before its drop.
        if self.count().fetch_sub(1, AcqRel) == 1 {
            // SAFETY: no other holder is left, and the memory is from `new`.
            unsafe {
                self.0.drop_in_place();
                System.dealloc(self.0.as_ptr().cast(), Self::LAYOUT);
            }
        }
    }
}
