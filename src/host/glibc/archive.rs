//! A statically linked glibc. The linker finds its symbols, hidden ones included.

#![allow(unsafe_code)]

use std::arch::asm;
use std::ffi::CStr;
use std::ops::Range;

use crate::host::LibcRefusal;
use crate::host::linked::address_of;
use crate::raw::arch;

pub(super) struct Source;

/// Looks `name` up in a table of the linker's answers.
macro_rules! look_up {
    ($name:expr; $($binding:ident: $($symbol:literal)*;)*) => {
        match $name {
            $($($symbol => address_of!($binding $symbol),)*)*
            _ => 0,
        }
    };
}

impl Source {
    pub(super) fn open() -> Result<Self, LibcRefusal> {
        Ok(Self)
    }

    /// 0 if there is none. For a thread-local, that of the calling thread's copy.
    ///
    /// Only what every glibc has is strong, so that an old `libc.a` gives a refusal and not a link
    /// error. `pthread_create` brings the weak ones with it.
    pub(super) fn address(&self, name: &CStr) -> usize {
        if name == c"__resp" {
            return resolver_pointer();
        }
        look_up! { name.to_str().unwrap_or_default();
            strong:
                "gnu_get_libc_version" "pthread_create" "pthread_kill" "pthread_cancel"
                "pthread_setcancelstate" "__pthread_register_cancel"
                "__sigsetjmp" "__call_tls_dtors";
            weak:
                "_dl_allocate_tls" "_dl_allocate_tls_init" "_dl_deallocate_tls"
                "_dl_stack_flags" "_dl_stack_prot_flags"
                "_dl_get_tls_static_info"
                "_dl_stack_used" "_dl_stack_user" "_dl_stack_cache" "_dl_stack_cache_lock"
                "_dl_stack_cache_actsize" "_dl_in_flight_stack"
                "__pthread_keys" "__nptl_nthreads"
                "_IO_enable_locks" "__ctype_init"
                "__lll_lock_wait_private" "__lll_lock_wake_private" "__libc_stack_end"
                "__rseq_offset" "__rseq_size" "__libc_thread_freeres"
                "_thread_db_sizeof_pthread" "_thread_db___pthread_keys" "_thread_db_list_t_next"
                "_thread_db_pthread_list" "_thread_db_pthread_tid" "_thread_db_pthread_specific"
                "_thread_db_pthread_cancelhandling" "_thread_db_pthread_report_events"
                "_thread_db_pthread_schedparam_sched_priority" "_thread_db_pthread_nextevent";
        }
    }

    pub(super) fn check_namespace(&self) -> Result<(), LibcRefusal> {
        Ok(())
    }

    /// The linker does not tell a function's length.
    pub(super) fn code(&self, _: &CStr) -> Option<Range<usize>> {
        None
    }
}

/// The calling thread's `__resp`. Stable Rust cannot name a thread-local of C's.
fn resolver_pointer() -> usize {
    let offset: isize;
    // SAFETY: it reads one entry of the global offset table, and glibc has set the thread pointer.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "mov {0}, qword ptr [rip + __resp@GOTTPOFF]",
            out(reg) offset,
            options(pure, nomem, nostack, preserves_flags),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "adrp {0}, :gottprel:__resp",
            "ldr {0}, [{0}, :gottprel_lo12:__resp]",
            out(reg) offset,
            options(pure, nomem, nostack, preserves_flags),
        );
        arch::thread_pointer().wrapping_add_signed(offset)
    }
}
