//! Typed access to a `struct pthread`, whose layout is known only at run time.
//!
//! glibc defines it in `nptl/descr.h`.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;

/// The offset of a `T` in the control block.
pub(super) struct Field<T>(pub(super) usize, PhantomData<fn() -> T>);

impl<T> Field<T> {
    pub(super) const fn at(offset: usize) -> Self {
        Self(offset, PhantomData)
    }

    /// The offset just past the field.
    pub(super) const fn end(self) -> usize {
        self.0 + size_of::<T>()
    }
}

impl<T> Clone for Field<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Field<T> {}

/// The address of a thread's control block: its `pthread_t`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct ControlBlock(pub(super) usize);

impl ControlBlock {
    /// The calling thread's.
    pub(super) fn current() -> Self {
        // SAFETY: pthread_self has no preconditions.
        Self(unsafe { libc::pthread_self() } as usize)
    }

    pub(super) fn address<T>(self, field: Field<T>) -> *mut T {
        (self.0 + field.0) as *mut T
    }

    /// # Safety
    ///
    /// The control block is live, the field lies inside it, and no other thread writes it now.
    pub(super) unsafe fn get<T: Copy>(self, field: Field<T>) -> T {
        // SAFETY: the field is inside a live control block, and is not being written.
        unsafe { self.address(field).read() }
    }

    /// # Safety
    ///
    /// As for [`get`](Self::get); no other thread reads it now, and glibc can live with the value.
    pub(super) unsafe fn set<T>(self, field: Field<T>, value: T) {
        // SAFETY: the field is inside a live control block, and no one else is using it.
        unsafe { self.address(field).write(value) }
    }
}

/// `robust_prev` and `robust_head`: the robust mutexes that a thread holds, for the kernel to
/// release if it dies.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct RobustList {
    pub(super) previous: usize,
    pub(super) head: RobustHead,
}

/// The kernel's `struct robust_list_head`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct RobustHead {
    pub(super) next: usize,
    pub(super) futex_offset: isize,
    pub(super) pending: usize,
}

/// `stackblock` and the three sizes after it: what `pthread_getattr_np` reports.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct StackBlock {
    pub(super) start: usize,
    pub(super) size: usize,
    pub(super) guard: usize,
    pub(super) reported_guard: usize,
}

/// A key of the process. Its sequence number changes when it is created or deleted.
#[repr(C)]
pub(super) struct Key {
    pub(super) sequence: AtomicUsize,
    pub(super) destructor: AtomicUsize,
}

impl Key {
    pub(super) const MOST: usize = 1024;
}

/// A thread's value for a key, which counts only if the sequence numbers match.
#[repr(C)]
pub(super) struct Value {
    pub(super) sequence: usize,
    pub(super) data: *mut c_void,
}

pub(super) const KEYS_PER_BLOCK: usize = 32;
pub(super) type KeyBlock = [Value; KEYS_PER_BLOCK];
/// The first block is in the control block. The others come from malloc, on demand.
pub(super) type KeyBlocks = [*mut KeyBlock; Key::MOST / KEYS_PER_BLOCK];

/// The public `struct __res_state`.
pub(super) type Resolver = [u64; 71];

/// The control block's head on x86_64, where the thread pointer points at it and TLS lies below.
#[cfg(target_arch = "x86_64")]
pub(super) mod header {
    use super::{Field, Range};

    /// `tcb` and `self`: the thread pointer is read from here.
    pub(in crate::host::glibc) const SELF_POINTERS: &[Field<usize>] =
        &[Field::at(0), Field::at(0x10)];
    /// `stack_guard`, `pointer_guard` and `feature_1`, which all threads must agree on.
    pub(in crate::host::glibc) const INHERITED: &[Field<usize>] =
        &[Field::at(0x28), Field::at(0x30), Field::at(0x48)];
    /// While 0, malloc and glibc's locks skip their atomic instructions.
    pub(in crate::host::glibc) const MULTIPLE_THREADS: Field<i32> = Field::at(0x18);
    /// From here on the head is padding, which glibc keeps only so that its size stays the same.
    pub(in crate::host::glibc) const RECORD_AT: Option<usize> = Some(0x80);
    /// From the thread pointer to where the address of the table of thread-locals is kept.
    pub(in crate::host::glibc) const DTV: usize = 8;

    /// Where the control block begins, seen from the thread pointer.
    pub(in crate::host::glibc) const fn control_block_offset(_control_block: usize) -> isize {
        0
    }

    /// What a thread area covers, seen from the thread pointer. glibc counts the control block in
    /// `static_tls`.
    pub(in crate::host::glibc) const fn extent(
        control_block: usize,
        static_tls: usize,
    ) -> Range<isize> {
        control_block as isize - static_tls as isize..control_block as isize
    }

    /// The part of that which holds thread-locals.
    pub(in crate::host::glibc) const fn static_tls(extent: &Range<isize>) -> Range<isize> {
        extent.start..0
    }
}

/// The control block's head on aarch64, where the thread pointer points past it and TLS lies above.
#[cfg(target_arch = "aarch64")]
pub(super) mod header {
    use super::{Field, Range};

    /// None: the thread pointer is a register that can be read.
    pub(in crate::host::glibc) const SELF_POINTERS: &[Field<usize>] = &[];
    /// None: the guards are global variables.
    pub(in crate::host::glibc) const INHERITED: &[Field<usize>] = &[];
    /// While 0, the loader skips its atomic instructions.
    pub(in crate::host::glibc) const MULTIPLE_THREADS: Field<i32> = Field::at(0);
    /// None: the record lies below the control block, where glibc leaves more than that unused.
    pub(in crate::host::glibc) const RECORD_AT: Option<usize> = None;
    /// From the thread pointer to where the address of the table of thread-locals is kept.
    pub(in crate::host::glibc) const DTV: usize = 0;

    /// Where the control block begins, seen from the thread pointer.
    pub(in crate::host::glibc) const fn control_block_offset(control_block: usize) -> isize {
        -(control_block as isize)
    }

    /// What a thread area covers, seen from the thread pointer.
    pub(in crate::host::glibc) const fn extent(
        control_block: usize,
        static_tls: usize,
    ) -> Range<isize> {
        -(control_block as isize)..static_tls as isize
    }

    /// The part of that which holds thread-locals, after two words of the loader's.
    pub(in crate::host::glibc) const fn static_tls(extent: &Range<isize>) -> Range<isize> {
        16..extent.end
    }
}
