//! The functions that the program would have called without us: glibc's, or a later library's.

use std::ffi::{CStr, c_int, c_void};
use std::mem;
use std::num::NonZeroUsize;

use libc::{clockid_t, pthread_attr_t, pthread_t, timespec};
use once_cell::race::OnceNonZeroUsize;

use super::pthread::{C11Routine, Routine};
use crate::host::undisturbed;

struct Function {
    /// With a NUL at its end.
    name: &'static str,
    address: OnceNonZeroUsize,
}

impl Function {
    fn address(&self) -> Option<NonZeroUsize> {
        let look_up = || {
            let name = CStr::from_bytes_with_nul(self.name.as_bytes()).map_err(drop)?;
            // SAFETY: a lookup runs none of the program's code.
            let address = undisturbed(|| unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) });
            NonZeroUsize::new(address as usize).ok_or(())
        };
        self.address.get_or_try_init(look_up).ok()
    }
}

macro_rules! functions {
    ($(fn $name:ident($($argument:ident: $type:ty),*);)*) => {
        struct Functions {
            $($name: Function,)*
        }

        static FUNCTIONS: Functions = Functions {
            $($name: Function {
                name: concat!(stringify!($name), "\0"),
                address: OnceNonZeroUsize::new(),
            },)*
        };

        /// A lookup takes the loader's lock. Later, a thread that holds it may be waiting for the caller.
        pub(super) fn look_up_all() {
            $(FUNCTIONS.$name.address();)*
        }

        $(pub(super) unsafe fn $name($($argument: $type),*) -> c_int {
            type Pointer = unsafe extern "C-unwind" fn($($type),*) -> c_int;
            let Some(address) = FUNCTIONS.$name.address() else { return libc::ENOSYS };
            // SAFETY: that is the function's type, and the arguments are the program's own.
            unsafe { mem::transmute::<usize, Pointer>(address.get())($($argument),*) }
        })*
    };
}

functions! {
    fn pthread_create(id: *mut pthread_t, attributes: *const pthread_attr_t, routine: Routine, argument: *mut c_void);
    fn pthread_join(id: pthread_t, result: *mut *mut c_void);
    fn pthread_tryjoin_np(id: pthread_t, result: *mut *mut c_void);
    fn pthread_timedjoin_np(id: pthread_t, result: *mut *mut c_void, until: *const timespec);
    fn pthread_clockjoin_np(id: pthread_t, result: *mut *mut c_void, clock: clockid_t, until: *const timespec);
    fn pthread_detach(id: pthread_t);
    fn thrd_create(id: *mut pthread_t, routine: C11Routine, argument: *mut c_void);
}
