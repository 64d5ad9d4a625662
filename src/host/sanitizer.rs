//! Notices a sanitizer. Each keeps state for every thread, which it sets up in its own wrapper of
//! `pthread_create`. On a thread that it has not seen it crashes, or reports leaks that are none.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::slice;

use super::LibcRefusal;
use super::linked::address_of;
use super::objects::loaded_at_start;

struct Sanitizer {
    name: &'static str,
    /// The function that starts its runtime.
    init: &'static CStr,
    /// That function's address if it was linked with this crate, or 0.
    linked: usize,
    /// The variable that its runtime reads options from.
    options: &'static [u8],
}

pub(super) fn refuse_if_present() -> Result<(), LibcRefusal> {
    let known = |name, init, linked, options| Sanitizer { name, init, linked, options };
    // The leak checker comes last, because others contain it.
    let sanitizers = [
        known("Thread", c"__tsan_init", address_of!(weak "__tsan_init"), b"TSAN_OPTIONS"),
        known("Memory", c"__msan_init", address_of!(weak "__msan_init"), b"MSAN_OPTIONS"),
        known("HWAddress", c"__hwasan_init", address_of!(weak "__hwasan_init"), b"HWASAN_OPTIONS"),
        known("Address", c"__asan_init", address_of!(weak "__asan_init"), b"ASAN_OPTIONS"),
        known("Leak", c"__lsan_init", address_of!(weak "__lsan_init"), b"LSAN_OPTIONS"),
    ];
    let by_symbol = sanitizers.iter().find(|it| it.linked != 0 || is_exported(it.init));
    match by_symbol.or_else(|| hidden_in_program(&sanitizers)) {
        Some(Sanitizer { name, .. }) => Err(LibcRefusal(format!(
            "the program runs under {name}Sanitizer, which works only on threads from pthread_create"
        ))),
        None => Ok(()),
    }
}

/// A runtime that wraps libc's functions is loaded before libc.
fn is_exported(symbol: &CStr) -> bool {
    loaded_at_start().any(|object| object.symbol(symbol.to_bytes()).is_some())
}

/// GCC's static runtimes export only their wrappers, so a library sees no name of theirs. If this
/// crate is in a library and the program wraps `pthread_create`, the program's text has to tell.
fn hidden_in_program(sanitizers: &[Sanitizer]) -> Option<&Sanitizer> {
    let program = loaded_at_start().next().filter(|it| it.symbol(b"pthread_create").is_some())?;
    // SAFETY: the kernel or the loader has put the program's headers there.
    let segments: &[libc::Elf64_Phdr] = unsafe {
        let (first, count) = (libc::getauxval(libc::AT_PHDR), libc::getauxval(libc::AT_PHNUM));
        slice::from_raw_parts(first as *const _, count as usize)
    };
    let loads = segments.iter().filter(|it| it.p_type == libc::PT_LOAD);
    let place = |it: &libc::Elf64_Phdr| (program.loaded(it.p_vaddr), it.p_filesz as usize);
    let own = is_exported as *const () as usize;
    if loads.clone().map(place).any(|(start, size)| own.wrapping_sub(start) < size) {
        return None;
    }
    let constants = loads.filter(|it| it.p_flags & (libc::PF_R | libc::PF_W) == libc::PF_R);
    let holds = |text: &[u8]| {
        constants.clone().map(place).any(|(start, size)| {
            // SAFETY: the program's segments are readable, and stay mapped.
            let bytes = unsafe { slice::from_raw_parts(start as *const u8, size) };
            // Not by `memcmp`, which a sanitizer wraps and holds to the bounds of one variable.
            bytes.windows(text.len()).any(|window| window.iter().zip(text).all(|(a, b)| a == b))
        })
    };
    // A program may mention the variables. Only a runtime names its own source files as well.
    holds(b"sanitizer_common").then(|| sanitizers.iter().find(|it| holds(it.options)))?
}
