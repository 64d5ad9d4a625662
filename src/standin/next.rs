//! The functions that the program would have called without us: its libc's, or a wrapper's.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::mem;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use libc::{clockid_t, pthread_attr_t, pthread_t, timespec};

use super::pthread::{C11Routine, Routine};
use super::symbols::{self, Definition, Owner};

struct Function {
    name: &'static str,
    /// 0 until it is found.
    address: AtomicUsize,
}

impl Function {
    fn look_up(&self) -> Option<Definition> {
        symbols::find(self.name, |owner| owner != Owner::Earlier)
    }

    fn address(&self) -> Option<usize> {
        match self.address.load(Relaxed) {
            // Before glibc 2.34 a plugin may bring `libpthread`, which then stays. A wrapper may go again.
            0 => {
                let Definition { address, owner, .. } = self.look_up()?;
                if owner != Owner::Later {
                    self.address.store(address, Relaxed);
                }
                Some(address)
            }
            address => Some(address),
        }
    }
}

macro_rules! functions {
    ($(fn $name:ident($($argument:ident: $type:ty),*) else $missing:expr;)*) => {
        struct Functions {
            $($name: Function,)*
        }

        static FUNCTIONS: Functions = Functions {
            $($name: Function { name: stringify!($name), address: AtomicUsize::new(0) },)*
        };

        static ALL: &[&Function] = &[$(&FUNCTIONS.$name),*];

        $(#[doc = concat!("Calls the next `", stringify!($name), "`.")]
        pub unsafe fn $name($($argument: $type),*) -> c_int {
            type Pointer = unsafe extern "C-unwind" fn($($type),*) -> c_int;
            // SAFETY: that is the function's type, and the arguments are the program's own.
            unsafe {
                match FUNCTIONS.$name.address() {
                    Some(address) => mem::transmute::<usize, Pointer>(address)($($argument),*),
                    None => $missing,
                }
            }
        })*
    };
}

// A program that asks whether a function exists finds ours, even on a libc that has none. So the newer
// ones must work there too.
functions! {
    fn pthread_create(id: *mut pthread_t, attributes: *const pthread_attr_t, routine: Routine, argument: *mut c_void)
        else libc::EAGAIN;
    fn pthread_join(id: pthread_t, result: *mut *mut c_void) else libc::ESRCH;
    fn pthread_tryjoin_np(id: pthread_t, result: *mut *mut c_void) else libc::ESRCH;
    fn pthread_timedjoin_np(id: pthread_t, result: *mut *mut c_void, until: *const timespec) else libc::ESRCH;
    fn pthread_clockjoin_np(id: pthread_t, result: *mut *mut c_void, clock: clockid_t, until: *const timespec)
        else join_by_real_time(id, result, clock, until);
    fn pthread_detach(id: pthread_t) else libc::ESRCH;
    fn thrd_create(id: *mut pthread_t, routine: C11Routine, argument: *mut c_void)
        else c11_code(pthread_create(id, std::ptr::null(), mem::transmute::<C11Routine, Routine>(routine), argument));
    fn thrd_join(id: pthread_t, result: *mut c_int) else c11_join(result, |value| pthread_join(id, value));
    fn thrd_detach(id: pthread_t) else c11_code(pthread_detach(id));
}

/// Finds them all. Returns the first that is not glibc's own, with its name.
pub(super) fn look_up_all() -> Option<(&'static str, Definition)> {
    let mut wrapped = None;
    for function in ALL {
        let Some(definition) = function.look_up() else { continue };
        function.address.store(definition.address, Relaxed);
        if definition.owner == Owner::Later {
            wrapped.get_or_insert((function.name, definition));
        }
    }
    wrapped
}

/// `pthread_clockjoin_np` for musl, and for glibc before 2.31.
unsafe fn join_by_real_time(
    id: pthread_t,
    result: *mut *mut c_void,
    clock: clockid_t,
    until: *const timespec,
) -> c_int {
    const SECOND: i128 = 1_000_000_000;
    let nanoseconds = |time: &timespec| i128::from(time.tv_sec) * SECOND + i128::from(time.tv_nsec);
    let now = |clock| {
        let mut time = timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the call stores one `timespec`.
        unsafe { libc::clock_gettime(clock, &mut time) };
        nanoseconds(&time)
    };
    // SAFETY: the program vouches for the thread and the pointers.
    unsafe {
        match (clock, until.as_ref()) {
            (libc::CLOCK_MONOTONIC, Some(until)) => {
                let end = nanoseconds(until) - now(clock) + now(libc::CLOCK_REALTIME);
                let end = end.clamp(0, i64::MAX.into());
                let until = timespec { tv_sec: (end / SECOND) as _, tv_nsec: (end % SECOND) as _ };
                pthread_timedjoin_np(id, result, &until)
            }
            (libc::CLOCK_MONOTONIC | libc::CLOCK_REALTIME, _) => {
                pthread_timedjoin_np(id, result, until)
            }
            _ => libc::EINVAL,
        }
    }
}

/// C11's answer for an error number.
pub(super) fn c11_code(error: c_int) -> c_int {
    const SUCCESS: c_int = 0;
    const ERROR: c_int = 2;
    const NO_MEMORY: c_int = 3;
    match error {
        0 => SUCCESS,
        libc::ENOMEM => NO_MEMORY,
        _ => ERROR,
    }
}

/// `thrd_join` by way of a `pthread_join`.
///
/// # Safety
///
/// `result` is null or valid.
pub(super) unsafe fn c11_join(
    result: *mut c_int,
    join: impl FnOnce(*mut *mut c_void) -> c_int,
) -> c_int {
    let mut value = std::ptr::null_mut();
    let error = join(&mut value);
    if error == 0 && !result.is_null() {
        // SAFETY: the caller vouches for it.
        unsafe { result.write(value as usize as c_int) };
    }
    c11_code(error)
}
