//! The last words of a process, written from a signal handler: no lock and no allocation.

#![allow(unsafe_code)]

use std::io::{Cursor, Write};

use linux_raw_sys::general::__NR_write;

use super::Watch;
use crate::raw::{self, Errno, StackLayout, syscall};

/// Why an overflow cannot be survived.
pub(super) enum Cause {
    RedZone,
    SignalFrame,
    StuckZone(Errno),
}

/// Out of line, so that its buffer takes no room from a handler that we pass a fault on to.
#[inline(never)]
pub(super) fn report_and_abort(watch: &Watch, stack: &StackLayout, at: usize, cause: Cause) -> ! {
    let mut text = Cursor::new([0u8; 2048]);
    // The text fits, and a part of it would be better than none.
    let _ = describe(&mut text, watch, stack, at, cause);
    let arguments = [2, text.get_ref().as_ptr() as usize, text.position() as usize];
    // SAFETY: the kernel only reads the text.
    let _ = unsafe { syscall(__NR_write, arguments) };
    std::process::abort()
}

fn describe(
    out: &mut impl Write,
    watch: &Watch,
    stack: &StackLayout,
    at: usize,
    cause: Cause,
) -> std::io::Result<()> {
    write!(out, "\nthread '")?;
    for character in watch.name().chars().take(100) {
        write!(out, "{}", character.escape_debug())?;
    }
    writeln!(out, "' ({}) has overflowed its stack", raw::tid())?;
    match cause {
        Cause::RedZone => writeln!(out, "  fault at {at:#x}, in the red zone"),
        Cause::SignalFrame => writeln!(out, "  no room for a signal's frame at {at:#x}"),
        Cause::StuckZone(errno) => {
            writeln!(out, "  fault at {at:#x}, in the yellow zone, which would not open: {errno}")
        }
    }?;
    for (part, range) in [
        ("usable", stack.usable()),
        ("yellow zone", stack.yellow_zone()),
        ("red zone", stack.red_zone()),
    ] {
        writeln!(out, "  {part:<11} {range:#x?} ({} KiB)", range.len() / 1024)?;
    }
    writeln!(
        out,
        "For a larger stack, use Builder::stack_size or RUST_MIN_STACK (ulimit -s for the main \
         thread).\nTo survive an overflow, call rawthread::checkpoint() as you recurse."
    )
}
