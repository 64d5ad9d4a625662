//! What any libc will say about the process through its public interface.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{mem, ptr, slice};

use crate::raw::{Errno, page_size};

/// `dlopen` flags that find a loaded object and never load one.
const LOADED_ONLY: c_int = libc::RTLD_LAZY | libc::RTLD_NOLOAD;

/// The calling thread's stack, less its guard.
pub(crate) fn own_stack() -> Result<Range<usize>, Errno> {
    let (mut start, mut size) = (ptr::null_mut(), 0);
    // SAFETY: the attributes are read and destroyed only once they are filled in.
    unsafe {
        let mut attributes = mem::zeroed();
        match libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) {
            0 => libc::pthread_attr_getstack(&attributes, &mut start, &mut size),
            code => return Err(Errno::from_code(code)),
        };
        libc::pthread_attr_destroy(&mut attributes);
    }
    let reported = start as usize..start as usize + size;
    Ok(if cfg!(target_env = "musl") { with_room_to_grow(&reported) } else { None }
        .unwrap_or(reported))
}

/// Of the main thread's stack, musl reports only what has been touched. This is how far it may grow:
/// to its limit, or to the mapping below. `None` for any other stack.
fn with_room_to_grow(reported: &Range<usize>) -> Option<Range<usize>> {
    // SAFETY: getauxval has no preconditions.
    let on_main_stack = unsafe { libc::getauxval(libc::AT_RANDOM) } as usize;
    if reported.end.abs_diff(on_main_stack) > page_size() {
        return None;
    }
    let maps = std::fs::read("/proc/self/maps").ok()?;
    let maps = String::from_utf8_lossy(&maps);
    let end_of = |line: &str| usize::from_str_radix(line.split(['-', ' ']).nth(1)?, 16).ok();
    let ends = maps.lines().filter_map(end_of);
    let top = ends.clone().find(|&end| end >= reported.end)?;
    let floor = ends.take_while(|&end| end <= reported.start).last()?;
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call stores one `rlimit`.
    unsafe { libc::getrlimit(libc::RLIMIT_STACK, &mut limit) };
    Some(floor.max(top.saturating_sub(limit.rlim_cur as usize)).min(reported.start)..reported.end)
}

/// Shows `visit` each loaded object and its segments. None is unloaded meanwhile.
pub(crate) fn each_loaded_object<F>(mut visit: F)
where
    F: FnMut(&libc::dl_phdr_info, &[libc::Elf64_Phdr]),
{
    unsafe extern "C" fn call<F>(object: *mut libc::dl_phdr_info, _: usize, f: *mut c_void) -> c_int
    where
        F: FnMut(&libc::dl_phdr_info, &[libc::Elf64_Phdr]),
    {
        // SAFETY: the loader passes a whole description, and `f` is `visit`.
        unsafe {
            let object = &*object;
            (*f.cast::<F>())(
                object,
                slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()),
            );
        }
        0
    }
    // SAFETY: `call` gets the type that it expects.
    unsafe { libc::dl_iterate_phdr(Some(call::<F>), (&raw mut visit).cast()) };
}

/// The loaded object that holds `address`.
pub(crate) fn object_at(address: usize) -> Option<libc::Dl_info> {
    // SAFETY: `Dl_info` is plain pointers, and `dladdr` takes any address.
    unsafe {
        let mut object: libc::Dl_info = mem::zeroed();
        (libc::dladdr(address as *const c_void, &mut object) != 0).then_some(object)
    }
}

/// Set by the stand-in, which is linked so that it is never unloaded.
pub(crate) static IS_PINNED: AtomicBool = AtomicBool::new(false);

/// Keeps a shared library that holds this crate loaded for good: our signal handler, and threads on
/// their way out, would outlive a `dlclose`.
pub(crate) fn pin_own_library() {
    if IS_PINNED.load(Relaxed) {
        return;
    }
    // SAFETY: getauxval has no preconditions.
    let program = object_at(unsafe { libc::getauxval(libc::AT_PHDR) } as usize);
    if let (Some(own), Some(program)) = (object_at(pin_own_library as fn() as usize), program)
        && own.dli_fbase != program.dli_fbase
    {
        // SAFETY: the name is the loader's own, and `RTLD_NOLOAD` runs no code.
        unsafe { libc::dlopen(own.dli_fname, LOADED_ONLY | libc::RTLD_NODELETE) };
    }
}
