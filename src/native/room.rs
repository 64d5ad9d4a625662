//! Whether address space that lies unused costs the process anything.

use std::fs::File;
use std::io::Read;
use std::mem;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{__NR_madvise, MADV_DONTNEED};

use crate::raw::{StackLayout, page_size, syscall};

/// True unless a cached stack would stay locked in memory, or take room that the heap may need.
///
/// # Safety
///
/// `stack` is the caller's, is tidy, and no thread runs on it.
pub(super) unsafe fn is_free(stack: &StackLayout) -> bool {
    // The kernel refuses this advice for locked pages, which is how `mlockall` shows.
    let arguments = [stack.usable().start, page_size(), MADV_DONTNEED as usize];
    // SAFETY: nothing lives in that page.
    let is_unlocked = unsafe { syscall(__NR_madvise, arguments) }.is_ok();
    is_unlocked && !has_memory_limit() && !overcommit_is_strict()
}

fn has_memory_limit() -> bool {
    [libc::RLIMIT_AS, libc::RLIMIT_DATA].into_iter().any(|resource| {
        // SAFETY: zeroes are a valid `rlimit`, and the call stores one.
        unsafe {
            let mut limit: libc::rlimit = mem::zeroed();
            libc::getrlimit(resource, &mut limit) != 0 || limit.rlim_cur != libc::RLIM_INFINITY
        }
    })
}

/// Then every writable page counts against the machine's commit limit, touched or not.
fn overcommit_is_strict() -> bool {
    static MODE: AtomicU8 = AtomicU8::new(0);
    if MODE.load(Relaxed) == 0 {
        // Not by `fs::read`, since an exiting thread must not allocate.
        let mut mode = [b'0'];
        let _ =
            File::open("/proc/sys/vm/overcommit_memory").and_then(|mut file| file.read(&mut mode));
        MODE.store(mode[0], Relaxed);
    }
    MODE.load(Relaxed) == b'2'
}
