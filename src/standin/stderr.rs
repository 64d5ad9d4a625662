//! The stand-in's messages. They go past the program's own buffers and locks.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};
use std::fmt::{self, Display};
use std::io::{Cursor, Write};
use std::mem;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::__NR_write;
use once_cell::race::OnceBox;

use crate::raw::syscall;

/// Our copy of standard error, or -1.
static COPY: AtomicI32 = AtomicI32::new(-1);
/// The device and inode that standard error was. The program may close either descriptor, and get its
/// number again for a file that we must not write to.
static ORIGINAL: OnceBox<Option<(u64, u64)>> = OnceBox::new();

/// Keeps standard error open for the summary. Many programs close it just before they exit.
pub(super) fn keep() {
    /// Out of the way of programs that count on the lowest free number.
    const HIGH: c_int = 200;
    ORIGINAL.get_or_init(|| Box::new(identity(libc::STDERR_FILENO)));
    // SAFETY: this only makes a new descriptor.
    COPY.store(unsafe { libc::fcntl(libc::STDERR_FILENO, libc::F_DUPFD_CLOEXEC, HIGH) }, Relaxed);
}

/// In the child of a fork. A daemon must not hold its parent's pipe open through us.
pub(super) fn let_go() {
    let copy = COPY.swap(-1, Relaxed);
    if is_original(copy) {
        // SAFETY: the descriptor is ours. Not by `close`, which is a cancellation point.
        unsafe { libc::syscall(libc::SYS_close, copy) };
    }
}

/// Writes a sentence about this process, which `predicate` completes. One write keeps it apart from
/// those of other processes.
pub(super) fn say(predicate: impl Display) {
    let descriptor = match ORIGINAL.get() {
        None => Some(libc::STDERR_FILENO),
        Some(_) => {
            [libc::STDERR_FILENO, COPY.load(Relaxed)].into_iter().find(|&it| is_original(it))
        }
    };
    if let Some(descriptor) = descriptor {
        let (program, pid) = (program(), std::process::id());
        write_line(descriptor, format_args!("rawthread: {program} (pid {pid}) {predicate}\n"));
    }
}

/// A short line needs no heap, which may be full.
fn write_line(descriptor: c_int, line: fmt::Arguments<'_>) {
    let mut buffer = Cursor::new([0; 512]);
    match buffer.write_fmt(line) {
        Ok(()) => write_all(descriptor, &buffer.get_ref()[..buffer.position() as usize]),
        Err(_) => write_all(descriptor, line.to_string().as_bytes()),
    }
}

/// Not by libc's `write`, which is a cancellation point and sets `errno`.
fn write_all(descriptor: c_int, mut text: &[u8]) {
    while !text.is_empty() {
        // SAFETY: the kernel only reads the text, and a write to a closed descriptor just fails.
        match unsafe {
            syscall(__NR_write, [descriptor as usize, text.as_ptr() as usize, text.len()])
        } {
            Ok(written @ 1..) => text = &text[written..],
            Err(errno) if errno.code() == libc::EINTR => {}
            _ => return,
        }
    }
}

/// `text` with escapes for whatever a terminal would act on.
pub(super) fn printable(text: &str) -> String {
    Printable(text.as_bytes()).to_string()
}

/// The same, with no heap.
pub(super) struct Printable<'a>(pub(super) &'a [u8]);

impl Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for piece in chunk.valid().split_inclusive(['\'', '"']) {
                let text = piece.trim_end_matches(['\'', '"']);
                write!(f, "{}{}", text.escape_debug(), &piece[text.len()..])?;
            }
            write!(f, "{}", chunk.invalid().escape_ascii())?;
        }
        Ok(())
    }
}

fn program() -> Printable<'static> {
    unsafe extern "C" {
        static program_invocation_short_name: *const c_char;
    }
    // SAFETY: the libc points it at the end of `argv[0]`, or at an empty string. musl may leave it null.
    Printable(
        unsafe { program_invocation_short_name.as_ref().map_or(c"", |it| CStr::from_ptr(it)) }
            .to_bytes(),
    )
}

fn is_original(descriptor: c_int) -> bool {
    ORIGINAL.get().is_some_and(|original| original.is_some() && *original == identity(descriptor))
}

fn identity(descriptor: c_int) -> Option<(u64, u64)> {
    // SAFETY: zeroes are a valid `stat`, and the call stores one.
    unsafe {
        let mut file: libc::stat = mem::zeroed();
        (libc::fstat(descriptor, &mut file) == 0).then_some((file.st_dev, file.st_ino))
    }
}
