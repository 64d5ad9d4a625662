//! A libc that a distribution has changed, and that still gives a version that we know.
//!
//! Each test changes the libc in its own process, before the first spawn.

use rawthread::SpawnMethod;

pub use self::of_this_libc::TESTS;

#[track_caller]
fn assert_refused_for_its_size() {
    let why = match rawthread::spawn_method() {
        Ok(SpawnMethod::PthreadCreate { reason, .. }) => reason.to_owned(),
        _ => crate::probe::refused(rawthread::Builder::new()).to_string(),
    };
    // There the thread pointer is at the block's end, and that check comes first.
    let is_misplaced = cfg!(target_arch = "aarch64") && why.contains("thread pointer");
    assert!(why.contains("size of the control block") || is_misplaced, "{why}");
}

#[cfg(target_env = "gnu")]
mod of_this_libc {
    use std::ffi::{CStr, c_void};
    use std::mem;

    use rawthread::Builder;

    use crate::options::own_cpus;
    use crate::probe::{in_fork_child, on};
    use crate::support::{Case, cases, inapplicable};

    pub const TESTS: &[Case] =
        cases![a_control_block_of_another_size_is_refused, a_hidden_rseq_area_gives_no_wrong_cpu];

    fn symbol(name: &CStr) -> *mut c_void {
        // SAFETY: it only looks the name up.
        let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
        if address.is_null() {
            inapplicable(&format!("this glibc exports no {name:?}"));
        }
        address
    }

    /// # Safety
    ///
    /// `constant` is aligned, and the libc can live with the value.
    unsafe fn overwrite<T>(constant: *mut T, value: T) {
        let page = constant.map_addr(|it| it & !(rawthread::raw::page_size() - 1));
        // On aarch64, code and constants share pages.
        let all = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
        // SAFETY: the page is a private copy, and loses no right.
        unsafe {
            assert_eq!(libc::mprotect(page.cast(), 1, all), 0);
            constant.write(value);
        }
    }

    fn a_control_block_of_another_size_is_refused() {
        let size = symbol(c"_thread_db_sizeof_pthread").cast::<u32>();
        for more in [8, 64, 1024] {
            in_fork_child(|| {
                // SAFETY: glibc itself never reads it.
                unsafe { overwrite(size, *size + more) };
                super::assert_refused_for_its_size();
            });
        }
    }

    /// As on RHEL 9.0.
    fn a_hidden_rseq_area_gives_no_wrong_cpu() {
        let offset = symbol(c"__rseq_offset");
        // SAFETY: the name is the loader's own copy, which has been bound already where it is used.
        unsafe {
            if CStr::from_ptr(libc::gnu_get_libc_version()) >= c"2.39" {
                inapplicable("this glibc may keep its rseq area outside the control block");
            }
            let mut found: libc::Dl_info = mem::zeroed();
            libc::dladdr(offset, &mut found);
            overwrite(found.dli_sname.cast_mut(), b'X' as _);
            assert!(libc::dlsym(libc::RTLD_DEFAULT, c"__rseq_offset".as_ptr()).is_null());
        }
        for cpu in own_cpus() {
            assert_eq!(on(Builder::new().affinity([cpu]), nix::sched::sched_getcpu), Ok(cpu));
        }
    }
}

#[cfg(target_env = "musl")]
mod of_this_libc {
    use crate::probe::pthread_self;
    use crate::support::{Case, cases, inapplicable};

    pub const TESTS: &[Case] = cases![a_control_block_with_a_field_more_is_refused];

    /// As on Chimera.
    fn a_control_block_with_a_field_more_is_refused() {
        if cfg!(target_arch = "aarch64") {
            inapplicable("there the thread pointer moves with the size, which a test cannot do");
        }
        // SAFETY: the control block points at the global locale, which ends `struct __libc`. Its
        // `tls_size` lies four words before, and a larger one only wastes room.
        unsafe {
            let locale = (pthread_self() as *const *mut usize).add(21).read();
            assert_eq!(locale.sub(1).read(), rawthread::raw::page_size());
            *locale.sub(4) += 8;
        }
        super::assert_refused_for_its_size();
    }
}
