//! Two things that `libc.so.6` does not export, found in the machine code that uses them.
//!
//! The function is defined in glibc's `malloc/thread-freeres.c`.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::AtomicI32;

use super::library::{IS_STATIC, Library};
use crate::host::refusal::{LibcRefusal, check};

/// `__libc_thread_freeres`, which frees all that glibc keeps for a thread: its malloc cache and its
/// share of an arena, its resolver, the message of `dlerror`, and more.
///
/// `start_thread` makes three calls in a row: `__call_tls_dtors`, which is exported, the keys'
/// destructors, and this. It is in the same source file as `pthread_create`, and so lies near it.
pub(super) fn thread_freeres(library: &Library) -> Result<unsafe extern "C" fn(), LibcRefusal> {
    const NEAR: usize = 8 << 10;
    // SAFETY: these are their types. libc has much more code than that on each side of `pthread_create`.
    unsafe {
        if IS_STATIC {
            return library.get(c"__libc_thread_freeres");
        }
        let (create, first): (usize, usize) =
            (library.get(c"pthread_create")?, library.get(c"__call_tls_dtors")?);
        let found = (create - NEAR..create + NEAR).step_by(code::ALIGNMENT).find_map(|at| {
            code::callee(at).filter(|&callee| callee == first)?;
            code::callee(at + code::CALL)?;
            code::callee(at + 2 * code::CALL)
        });
        check(found.is_some(), "code for the end of a thread")?;
        Ok(std::mem::transmute::<usize, unsafe extern "C" fn()>(found.unwrap_or_default()))
    }
}

/// `__libc_multiple_threads`, by which malloc skips its locks before 2.36. It is the one variable that
/// `pthread_create` sets and [another function](code::WITNESS) uses.
pub(super) fn multiple_threads(library: &Library) -> Option<&'static AtomicI32> {
    let code_of = |name| library.source.code(name);
    let (create, witness): (Range<usize>, Range<usize>) =
        (code_of(c"pthread_create")?, code_of(code::WITNESS)?);
    // SAFETY: both are whole functions.
    let mut common = unsafe {
        code::stores(create).filter(|&word| code::uses(witness.clone()).any(|used| used == word))
    };
    let word = common.next()?;
    // SAFETY: it is an `int` of libc's, which is never unloaded.
    common.all(|other| other == word).then(|| unsafe { AtomicI32::from_ptr(word as *mut i32) })
}

/// Each function here needs addresses that lie in readable code, with some more after them.
#[cfg(target_arch = "x86_64")]
mod code {
    use std::ffi::CStr;
    use std::ops::Range;

    pub(super) const ALIGNMENT: usize = 1;
    /// The length of a direct call.
    pub(super) const CALL: usize = 5;
    /// It sets the variable too.
    pub(super) const WITNESS: &CStr = c"pthread_cancel";

    /// Where the instruction at `at` goes, if it is a direct call.
    pub(super) unsafe fn callee(at: usize) -> Option<usize> {
        // SAFETY: the code is readable.
        let [opcode, distance @ ..] = unsafe { *(at as *const [u8; CALL]) };
        (opcode == 0xe8).then(|| relative(at + CALL, distance))
    }

    /// The variables of each `movl $1, variable(%rip)`.
    pub(super) unsafe fn stores(code: Range<usize>) -> impl Iterator<Item = usize> {
        // SAFETY: the code is readable.
        code.filter_map(|at| match unsafe { *(at as *const [u8; 10]) } {
            [0xc7, 0x05, distance @ .., 1, 0, 0, 0] => Some(relative(at + 10, distance)),
            _ => None,
        })
    }
    pub(super) use stores as uses;

    fn relative(next_instruction: usize, distance: [u8; 4]) -> usize {
        next_instruction.wrapping_add_signed(i32::from_le_bytes(distance) as isize)
    }
}

/// Each function here needs addresses that lie in readable code.
#[cfg(target_arch = "aarch64")]
mod code {
    use std::ffi::CStr;
    use std::ops::Range;

    pub(super) const ALIGNMENT: usize = 4;
    /// The length of a direct call.
    pub(super) const CALL: usize = 4;
    /// It reads the variable.
    pub(super) const WITNESS: &CStr = c"malloc";

    /// Where the instruction at `at` goes, if it is a `bl`.
    pub(super) unsafe fn callee(at: usize) -> Option<usize> {
        // SAFETY: the code is readable.
        let instruction = unsafe { *(at as *const u32) };
        let distance = ((instruction << 6) as i32 >> 4) as isize;
        (instruction >> 26 == 0b10_0101).then(|| at.wrapping_add_signed(distance))
    }

    /// The variables of each `str` of 32 bits.
    pub(super) unsafe fn stores(code: Range<usize>) -> impl Iterator<Item = usize> {
        // SAFETY: the code is readable.
        unsafe { variables(code, 0b10_1110_0100) }
    }

    /// The variables of each `ldr` of 32 bits.
    pub(super) unsafe fn uses(code: Range<usize>) -> impl Iterator<Item = usize> {
        // SAFETY: the code is readable.
        unsafe { variables(code, 0b10_1110_0101) }
    }

    /// An `adrp` puts a variable's page in a register, and an access soon after adds the rest.
    unsafe fn variables(code: Range<usize>, opcode: u32) -> impl Iterator<Item = usize> {
        const SOON: usize = 16;
        // SAFETY: the code is readable.
        let read = |at| unsafe { *(at as *const u32) };
        let end = code.end;
        code.step_by(4).filter(move |&at| read(at) & 0x9f00_0000 == 0x9000_0000).filter_map(
            move |at| {
                let adrp = read(at);
                let pages = (((adrp >> 5 << 13) | (adrp >> 29 & 3) << 11) as i32 >> 11) as isize;
                let page = (at & !0xfff).wrapping_add_signed(pages << 12);
                let mut following = (at..end).step_by(4).take(SOON).map(read);
                let access =
                    following.find(|it| it >> 22 == opcode && it >> 5 & 31 == adrp & 31)?;
                Some(page + (access as usize >> 10 & 0xfff) * 4)
            },
        )
    }
}

#[cfg(all(test, not(target_feature = "crt-static")))]
mod tests {
    use super::*;
    use crate::host::glibc::versions::Version;

    #[test]
    fn mallocs_flag_is_found_where_there_is_one() {
        let Ok((library, Version(..36))) = Library::open() else { return };
        // On aarch64, RHEL's 2.34 still sets the flag, but its malloc no longer reads it.
        let Some(flag) = multiple_threads(&library) else {
            return assert_eq!(std::env::consts::ARCH, "aarch64");
        };
        std::thread::spawn(|| ()).join().unwrap();
        assert_eq!(flag.load(std::sync::atomic::Ordering::Relaxed), 1);
    }
}
