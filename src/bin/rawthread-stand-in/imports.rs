//! The functions that the stand-in calls, but must not ask the loader for.
//!
//! The loader ends a program if one of its libraries asks for a function that is missing. So each that
//! musl or glibc 2.17's `libc.so.6` lacks is defined here, as a jump through an address. The addresses
//! are filled in once the libc is known to be a glibc that has them.
//!
//! The tests in `tests/standin/loading.rs` name any function that has to be added to the list.

use std::ffi::{c_int, c_ulong, c_void};
use std::ptr::null;

use rawthread::standin::loading::LateImport;

/// Jumps to the address that is stored at `{0}`.
#[cfg(target_arch = "x86_64")]
macro_rules! jump {
    () => {
        "jmp qword ptr [rip + {0}]"
    };
}
#[cfg(target_arch = "aarch64")]
macro_rules! jump {
    () => {
        "adrp x16, {0}; ldr x16, [x16, :lo12:{0}]; br x16"
    };
}

macro_rules! late_imports {
    ($($name:ident)*) => {
        $(mod $name {
            use std::sync::atomic::AtomicUsize;

            pub(super) static ADDRESS: AtomicUsize = AtomicUsize::new(0);

            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name() {
                std::arch::naked_asm!(jump!(), sym ADDRESS)
            }
        })*

        pub(crate) static LATE: &[LateImport] = &[$((stringify!($name), &$name::ADDRESS)),*];
    };
}

late_imports! {
    __register_atfork
    dladdr dlerror dlopen dlsym
    fstat fstat64 stat64
    pthread_attr_getstack pthread_attr_getstacksize pthread_attr_setaffinity_np
    pthread_attr_setguardsize pthread_attr_setstack pthread_attr_setstacksize
    pthread_getattr_default_np pthread_getattr_np pthread_setattr_default_np
    pthread_getspecific pthread_key_create pthread_key_delete pthread_setspecific
    pthread_testcancel
    realpath
}

type Handler = Option<unsafe extern "C" fn()>;

/// glibc has this one only in an archive, which we are not linked against.
#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_atfork(
    before: Handler,
    in_parent: Handler,
    in_child: Handler,
) -> c_int {
    unsafe extern "C" {
        fn __register_atfork(_: Handler, _: Handler, _: Handler, library: *const c_void) -> c_int;
    }
    // SAFETY: the caller vouches for the handlers. With no library named, they are never removed.
    unsafe { __register_atfork(before, in_parent, in_child, null()) }
}

/// The compiler's atomics for aarch64 use this name before we have looked at the libc. musl hides it.
#[unsafe(no_mangle)]
extern "C" fn __getauxval(kind: c_ulong) -> c_ulong {
    // SAFETY: getauxval has no preconditions.
    unsafe { libc::getauxval(kind) }
}
