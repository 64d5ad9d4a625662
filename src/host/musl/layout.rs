//! musl's private structures, and where things lie in a thread area.
//!
//! ```text
//! x86_64   | table | TLS | control block | keys | notes | record |
//! aarch64                | keys | notes | record | control block | TLS | table |
//! ```
//!
//! musl defines them in `src/internal/pthread_impl.h` and `src/internal/libc.h`.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicI8, AtomicI32, AtomicPtr, AtomicU8, AtomicU32, AtomicUsize};

use crate::host::{Area, RECORD_SIZE};

/// On x86_64 the thread pointer points at the control block. On aarch64 it points past it.
pub(super) const TLS_LIES_BELOW: bool = cfg!(target_arch = "x86_64");

/// `struct pthread`. Its address is the thread's `pthread_t`.
#[repr(C)]
pub(super) struct ControlBlock {
    pub(super) itself: *mut ControlBlock,
    #[cfg(target_arch = "x86_64")]
    pub(super) table: AtomicPtr<usize>,
    /// The ring of all threads.
    pub(super) previous: AtomicPtr<ControlBlock>,
    pub(super) next: AtomicPtr<ControlBlock>,
    pub(super) system_call_entry: usize,
    #[cfg(target_arch = "x86_64")]
    pub(super) canary: usize,
    pub(super) tid: u32,
    pub(super) errno: c_int,
    /// [`JOINABLE`], and last [`EXITED`].
    pub(super) state: AtomicU32,
    _cancellation: [u32; 2],
    /// What musl unmaps when the thread is joined. Null keeps it from our stack.
    pub(super) mapping: [usize; 2],
    /// These three are what `pthread_getattr_np` reports. The main thread has zeroes.
    pub(super) stack_top: usize,
    pub(super) stack_size: usize,
    pub(super) guard_size: usize,
    pub(super) result: *mut c_void,
    pub(super) cleanups: *mut Cleanup,
    pub(super) keys: *const Keys,
    /// The mutexes that the thread holds. With none, it points at itself.
    pub(super) robust_list: *mut c_void,
    _rest_of_robust_list: [usize; 2],
    _h_errno_and_timer: [u32; 2],
    pub(super) locale: *mut c_void,
    _kill_lock_dlerror_and_stdio: [usize; 3],
    #[cfg(target_arch = "aarch64")]
    pub(super) canary: usize,
    #[cfg(target_arch = "aarch64")]
    pub(super) table: AtomicPtr<usize>,
}

const _: () = assert!(size_of::<ControlBlock>() == 200);

pub(super) const EXITED: u32 = 0;
pub(super) const JOINABLE: u32 = 2;
pub(super) const DETACHED: u32 = 3;

impl ControlBlock {
    /// The calling thread's.
    pub(super) fn current() -> *mut Self {
        // SAFETY: pthread_self has no preconditions.
        unsafe { libc::pthread_self() as *mut Self }
    }
}

/// A thread's value for each key. `pthread_key_delete` clears one from another thread.
pub(super) type Keys = [AtomicPtr<c_void>; 128];

/// `struct __ptcb`: a function for `pthread_exit` to call.
pub(super) type Cleanup = [usize; 3];

/// `LC_GLOBAL_LOCALE`.
pub(super) const GLOBAL_LOCALE: libc::locale_t = -1isize as libc::locale_t;

/// The three private things that we need of musl.
pub(super) struct Library {
    pub(super) version: String,
    pub(super) globals: &'static Globals,
    pub(super) list_lock: &'static AtomicU32,
}

/// `struct __libc`, up to the global locale that ends it.
#[repr(C)]
pub(super) struct Globals {
    pub(super) can_do_threads: u8,
    /// Whether stdio has its locks.
    pub(super) is_threaded: AtomicU8,
    _is_secure: u8,
    /// While 0, malloc and musl's other locks do nothing. -1 turns to 0 at the next lock.
    pub(super) needs_locks: AtomicI8,
    pub(super) other_threads: AtomicI32,
    pub(super) auxiliary_vector: *const [usize; 2],
    pub(super) first_module: AtomicPtr<Module>,
    /// What `pthread_create` sets aside for a thread's control block, thread-locals and table.
    pub(super) tls_size: AtomicUsize,
    pub(super) tls_alignment: AtomicUsize,
    _module_count: AtomicUsize,
    pub(super) page_size: usize,
}

// SAFETY: the fields that are not atomic never change, and neither does the auxiliary vector.
unsafe impl Sync for Globals {}

impl Globals {
    pub(super) fn locale(&self) -> *mut c_void {
        std::ptr::from_ref(self).wrapping_add(1).cast_mut().cast()
    }
}

/// `struct tls_module`: the thread-locals of one loaded object.
#[repr(C)]
pub(super) struct Module {
    pub(super) next: AtomicPtr<Module>,
    /// Their initial values. Past `image_size` they are zero.
    pub(super) image: *const u8,
    pub(super) image_size: usize,
    pub(super) size: usize,
    pub(super) alignment: usize,
    /// The distance from the thread pointer.
    pub(super) offset: usize,
}

/// All of a thread area that is not thread-locals.
#[repr(C)]
pub(super) struct Head {
    #[cfg(target_arch = "x86_64")]
    pub(super) control_block: ControlBlock,
    pub(super) keys: Keys,
    pub(super) notes: Notes,
    pub(super) record_place: [u64; RECORD_SIZE / 8],
    #[cfg(target_arch = "aarch64")]
    pub(super) control_block: ControlBlock,
}

impl Head {
    pub(super) fn of(area: Area) -> *mut Self {
        (area.thread_pointer - if TLS_LIES_BELOW { 0 } else { size_of::<Self>() }) as *mut Self
    }
}

/// What we keep about a thread, and musl does not. All zeroes is how it starts.
pub(super) struct Notes {
    /// musl clears its own copy before the thread is gone.
    pub(super) tid: u32,
    /// From `calloc`, or null: the thread-locals that the area has no room for.
    pub(super) late_tls: *mut c_void,
    /// What is to follow the destructors, and its argument.
    pub(super) finish: Option<unsafe fn(*mut c_void)>,
    pub(super) argument: *mut c_void,
    /// How often musl has called our key's destructor.
    pub(super) turns: u32,
}
