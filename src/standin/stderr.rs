//! The stand-in's messages. They go past the program's own buffers and locks.

use std::ffi::{CStr, c_char, c_int};
use std::fs::File;
use std::io::Write;
use std::mem::{self, ManuallyDrop};
use std::os::fd::FromRawFd;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceBox;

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
pub(super) fn say(predicate: &str) {
    let descriptor = match ORIGINAL.get() {
        None => Some(libc::STDERR_FILENO),
        Some(_) => {
            [libc::STDERR_FILENO, COPY.load(Relaxed)].into_iter().find(|&it| is_original(it))
        }
    };
    if let Some(descriptor) = descriptor {
        let text = format!("rawthread: {} (pid {}) {predicate}\n", program(), std::process::id());
        // SAFETY: the descriptor is only borrowed, and a write to a closed one just fails.
        let mut file = ManuallyDrop::new(unsafe { File::from_raw_fd(descriptor) });
        let _ = file.write_all(text.as_bytes());
    }
}

/// `text` with escapes for whatever a terminal would act on.
pub(super) fn printable(text: &str) -> String {
    text.escape_debug().to_string().replace("\\'", "'").replace("\\\"", "\"")
}

fn program() -> String {
    unsafe extern "C" {
        static program_invocation_short_name: *const c_char;
    }
    // SAFETY: glibc points it at the end of `argv[0]`, or at an empty string.
    printable(&unsafe { CStr::from_ptr(program_invocation_short_name) }.to_string_lossy())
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
