//! What the loader sees. `exports.map` lists the same names.

use std::ffi::{CStr, c_char, c_int, c_void};

use libc::{clockid_t, pthread_attr_t, pthread_t, timespec};
use rawthread::standin::{self, C11Routine, Routine, loading, next};

use crate::imports;

/// Exports each function of `standin` under the name of the one that it stands in for.
/// Where calls are forwarded, the function after the comma is called first.
macro_rules! exports {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(, $first:path)?;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($argument: $type),*) -> c_int {
            // SAFETY: each asks what glibc's function of this name asks of the C program.
            unsafe {
                if loading::stands_in(imports::LATE) {
                    return standin::$name($($argument),*);
                }
                $($first();)?
                next::$name($($argument),*)
            }
        }
    )*};
}

exports! {
    fn pthread_create(id: *mut pthread_t, attributes: *const pthread_attr_t, routine: Routine, argument: *mut c_void), loading::explain_once;
    fn pthread_join(id: pthread_t, result: *mut *mut c_void);
    fn pthread_tryjoin_np(id: pthread_t, result: *mut *mut c_void);
    fn pthread_timedjoin_np(id: pthread_t, result: *mut *mut c_void, until: *const timespec);
    fn pthread_clockjoin_np(id: pthread_t, result: *mut *mut c_void, clock: clockid_t, until: *const timespec);
    fn pthread_detach(id: pthread_t);
    fn thrd_create(id: *mut pthread_t, routine: C11Routine, argument: *mut c_void), loading::explain_once;
    fn thrd_join(id: pthread_t, result: *mut c_int);
    fn thrd_detach(id: pthread_t);
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = {
    extern "C" fn at_load() {
        if loading::stands_in(imports::LATE) {
            standin::at_load();
        }
    }
    at_load
};

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = {
    extern "C" fn at_exit() {
        if loading::stands_in(imports::LATE) {
            standin::at_exit();
        }
    }
    at_exit
};

/// AddressSanitizer ends a program that has any library before its own. We forward to it.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}

const LOADER: &CStr = match cfg!(target_arch = "x86_64") {
    true => c"/lib64/ld-linux-x86-64.so.2",
    false => c"/lib/ld-linux-aarch64.so.1",
};

/// The file is installed among programs. With a loader and an entry, it can say that it is none.
#[used]
#[unsafe(link_section = ".interp")]
static INTERPRETER: [u8; LOADER.count_bytes() + 1] =
    *LOADER.to_bytes_with_nul().first_chunk().unwrap();

/// The stack is not aligned as for a call, so this calls only the simplest functions.
#[unsafe(no_mangle)]
extern "C" fn run_by_mistake() -> ! {
    // With Rust 1.88, `#[used]` does not keep the linker from dropping it.
    std::hint::black_box(&INTERPRETER);
    let text = "This is a shared library. To run a program with it: rawthread run -- COMMAND\n";
    // SAFETY: the text is of that length, and nothing has run that needs cleaning up.
    unsafe {
        libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len());
        libc::_exit(2)
    }
}
