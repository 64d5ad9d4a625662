//! The address of a symbol that the linker resolves. Stable Rust has no other weak reference.

#![allow(unsafe_code)]

/// `address_of!(weak "name")` is 0 if nothing defines it, and pulls nothing out of an archive.
/// `address_of!(strong "name")` does pull it out, or else fails the link.
macro_rules! address_of {
    (weak $symbol:literal) => {
        $crate::host::linked::address_of!(".weak ", $symbol)
    };
    (strong $symbol:literal) => {
        $crate::host::linked::address_of!(".globl ", $symbol)
    };
    ($binding:literal, $symbol:literal) => {{
        let address: usize;
        // SAFETY: it reads one entry of the global offset table.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!(
                concat!($binding, $symbol),
                concat!("mov {0}, qword ptr [rip + ", $symbol, "@GOTPCREL]"),
                out(reg) address,
                options(pure, nomem, nostack, preserves_flags),
            );
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!(
                concat!($binding, $symbol),
                concat!("adrp {0}, :got:", $symbol),
                concat!("ldr {0}, [{0}, :got_lo12:", $symbol, "]"),
                out(reg) address,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        address
    }};
}
pub(super) use address_of;
