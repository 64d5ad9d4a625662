//! What the libc and `std` would do: start, print, panic and exit.

use core::arch::naked_asm;
use core::fmt::{self, Write};
use core::panic::PanicInfo;

use linux_raw_sys::general::{__NR_exit_group, __NR_write};
use rawthread::raw::syscall;

/// The kernel jumps here, with the stack aligned and no caller to return to.
#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn _start() -> ! {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("xor ebp, ebp", "call {}", sym run);
    #[cfg(target_arch = "aarch64")]
    naked_asm!("mov x29, #0", "bl {}", sym run);
}

extern "C" fn run() -> ! {
    match crate::main() {
        Ok(true) => exit(0),
        Ok(false) => fail(format_args!("the two counts differ")),
        Err(error) => fail(format_args!("{error}")),
    }
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    fail(format_args!("{info}"))
}

/// The prebuilt `core` names this in its unwind tables. Nothing unwinds, so it is never called.
#[unsafe(no_mangle)]
extern "C" fn rust_eh_personality() {}

fn fail(reason: fmt::Arguments) -> ! {
    let _ = writeln!(Descriptor(2), "no-libc: {reason}");
    exit(1)
}

fn exit(status: usize) -> ! {
    loop {
        // SAFETY: this ends every thread.
        let _ = unsafe { syscall(__NR_exit_group, [status]) };
    }
}

/// Unbuffered output to a file descriptor.
pub struct Descriptor(pub usize);

impl Write for Descriptor {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let mut rest = text.as_bytes();
        while !rest.is_empty() {
            // SAFETY: the kernel only reads the bytes.
            let written = unsafe { syscall(__NR_write, [self.0, rest.as_ptr() as _, rest.len()]) };
            rest = &rest[written.map_err(|_| fmt::Error)?..];
        }
        Ok(())
    }
}

macro_rules! println {
    ($($argument:tt)*) => {{
        use core::fmt::Write;
        writeln!($crate::runtime::Descriptor(1), $($argument)*).expect("standard output is open")
    }};
}
pub(crate) use println;

/// The prebuilt atomics name this, in a constructor that looks for faster instructions. We run no
/// constructors, so they keep to the ones that every processor has.
#[cfg(target_arch = "aarch64")]
#[unsafe(no_mangle)]
extern "C" fn getauxval(_key: usize) -> usize {
    0
}
