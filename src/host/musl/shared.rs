//! Finds the [`Library`] in a dynamically linked musl. `libc.so` exports nothing private, so each part
//! is found by way of something public.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::ops::Range;
use std::slice;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::__NR_prctl;
use linux_raw_sys::prctl::PR_GET_TID_ADDRESS;

use super::layout::{ControlBlock, GLOBAL_LOCALE, Globals, Library};
use super::versions::Version;
use crate::host::refusal::{LibcRefusal, check};
use crate::process::loader::each_loaded_object;
use crate::raw::syscall;

impl Library {
    pub(super) fn find() -> Result<Self, LibcRefusal> {
        let locale = global_locale();
        let segments = segments_around(locale);
        // Any version in our own code's object would be that of some other library.
        if segments.iter().any(|(range, _)| range.contains(&(&raw const LOCK_AT_START).addr())) {
            return Err(LibcRefusal(LINKED_STATICALLY.to_owned()));
        }
        let is_variable = |address: usize| {
            segments.iter().any(|(range, is_writable)| *is_writable && range.contains(&address))
        };
        let constants = segments.iter().filter(|(_, is_writable)| !is_writable);
        let mut versions = constants.flat_map(|(range, _)| {
            // SAFETY: the segment is readable and constant, and libc is never unloaded.
            versions_in(unsafe { slice::from_raw_parts(range.start as *const u8, range.len()) })
        });
        let (Some(version), None) = (versions.next(), versions.next()) else {
            return Err(LibcRefusal("this musl does not say which version it is".to_owned()));
        };

        let globals = locale.wrapping_sub(size_of::<Globals>());
        check(is_variable(globals) && globals.is_multiple_of(8), "global locale")?;
        let lock = [LOCK_AT_START.load(Relaxed), tid_address()].into_iter().find(|&it| it != 0);
        let lock = lock.ok_or_else(|| LibcRefusal(NO_ANSWER.to_owned()))?;
        check(is_variable(lock) && lock.is_multiple_of(4), "lock on the list of threads")?;
        // SAFETY: both are aligned and among libc's variables, which are never unloaded.
        let (globals, list_lock) = unsafe { (&*(globals as *const _), &*(lock as *const _)) };
        Ok(Self { version, globals, list_lock })
    }
}

const LINKED_STATICALLY: &str = "musl is linked statically, but rawthread was built without \
                                 -C target-feature=+crt-static";

const NO_ANSWER: &str = "prctl(PR_GET_TID_ADDRESS), which finds a dynamically linked musl's list \
                         of threads, gives no answer here";

/// musl 1.2.3 does not tell the kernel of the lock again after a `fork`, so we ask before any.
static LOCK_AT_START: AtomicUsize = AtomicUsize::new(0);

#[used]
#[unsafe(link_section = ".init_array")]
static ASK_AT_START: extern "C" fn() = {
    extern "C" fn ask() {
        LOCK_AT_START.store(tid_address(), Relaxed);
    }
    ask
};

/// The word that the kernel will clear when the calling thread exits, or 0. For every thread of
/// musl's, that is the list's lock.
fn tid_address() -> usize {
    let mut word = 0usize;
    // SAFETY: the kernel stores one pointer, or, if built without this request, nothing.
    let _ = unsafe { syscall(__NR_prctl, [PR_GET_TID_ADDRESS as usize, &raw mut word as usize]) };
    word
}

/// The address of the global locale, which `uselocale` puts in the control block.
fn global_locale() -> usize {
    // SAFETY: the thread gets its locale back, and the word is in its own control block.
    unsafe {
        let before = libc::uselocale(GLOBAL_LOCALE);
        let global = (*ControlBlock::current()).locale;
        libc::uselocale(before);
        global as usize
    }
}

/// The readable segments of the object that holds `address`, and whether each is writable.
fn segments_around(address: usize) -> Vec<(Range<usize>, bool)> {
    let mut found = Vec::new();
    each_loaded_object(|object, segments| {
        let readable = segments
            .iter()
            .filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_R != 0)
            .map(|it| {
                // A vDSO may be linked above the address where it is loaded.
                let start = object.dlpi_addr.wrapping_add(it.p_vaddr) as usize;
                (start..start + it.p_memsz as usize, it.p_flags & libc::PF_W != 0)
            });
        if readable.clone().any(|(range, _)| range.contains(&address)) {
            found.extend(readable);
        }
    });
    found
}

/// The strings in `bytes` that read as a version. The loader keeps one, for its usage message.
fn versions_in(bytes: &[u8]) -> Vec<String> {
    let (mut versions, mut from) = (Vec::new(), 0);
    while let Some(start) = find(&bytes[from..], b"1.").map(|at| from + at) {
        let is_whole = !matches!(bytes[..start].last(), Some(b'0'..=b'9' | b'.'));
        let text = CStr::from_bytes_until_nul(&bytes[start..]).map(CStr::to_str);
        if let (true, Ok(Ok(text))) = (is_whole, text) {
            versions.extend(Version::parse(text).map(|_| text.to_owned()));
        }
        from = start + 1;
    }
    versions
}

fn find(bytes: &[u8], wanted: &[u8]) -> Option<usize> {
    // SAFETY: both are read within their lengths.
    let found = unsafe {
        libc::memmem(bytes.as_ptr().cast(), bytes.len(), wanted.as_ptr().cast(), wanted.len())
    };
    (found as usize).checked_sub(bytes.as_ptr() as usize)
}
