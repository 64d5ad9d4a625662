//! Ways to look at the process, and small pieces that many tests need.

use std::ffi::{CStr, CString, c_int};
use std::fmt::Debug;
use std::hint::black_box;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{fs, io, mem, ptr};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};
use rawthread::{Builder, SpawnError};

use crate::support::until;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// Runs `f` on a new thread.
pub fn on_thread<T: Send>(f: impl FnOnce() -> T + Send) -> T {
    on(Builder::new(), f)
}

/// Runs `f` on a thread from `builder`.
pub fn on<T: Send>(builder: Builder, f: impl FnOnce() -> T + Send) -> T {
    rawthread::scope(|scope| builder.spawn_scoped(scope, f).unwrap().join().unwrap())
}

pub fn small() -> Builder {
    Builder::new().stack_size(64 * KIB)
}

/// Asserts that `builder` makes no thread and drops its closure unrun, once. Returns why.
#[track_caller]
pub fn refused(builder: Builder) -> SpawnError {
    let token = Token::new();
    let error = cause(builder.spawn(token.closure()));
    token.assert_dropped_unrun();
    error
}

#[track_caller]
pub fn cause<T: Debug>(spawned: io::Result<T>) -> SpawnError {
    spawned.unwrap_err().downcast().unwrap()
}

/// Watches what becomes of a closure.
pub struct Token(Arc<(AtomicBool, AtomicUsize)>);

impl Token {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn closure(&self) -> impl FnOnce() + Send + use<> {
        let state = Arc::clone(&self.0);
        let on_drop = OnDrop(move || _ = state.1.fetch_add(1, SeqCst));
        let state = Arc::clone(&self.0);
        move || {
            state.0.store(true, SeqCst);
            drop(on_drop);
        }
    }

    pub fn ran(&self) -> bool {
        self.0.0.load(SeqCst)
    }

    #[track_caller]
    pub fn assert_dropped_unrun(&self) {
        assert_eq!((self.ran(), self.0.1.load(SeqCst)), (false, 1), "(ran, drops)");
    }
}

pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// Runs `f` while a std thread calls `step` over and over.
pub fn during<T>(step: impl Fn() + Sync, f: impl FnOnce() -> T) -> T {
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(SeqCst) {
                step();
            }
        });
        let _end = OnDrop(|| done.store(true, SeqCst));
        f()
    })
}

/// Runs `f` in the child of a fork, and asserts that it returns.
#[track_caller]
pub fn in_fork_child(f: impl FnOnce()) {
    // SAFETY: glibc lets the child allocate, which is among the things under test.
    match unsafe { fork() }.unwrap() {
        ForkResult::Parent { child } => {
            assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)))
        }
        ForkResult::Child => {
            let failed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(f)).is_err();
            // SAFETY: it ends the process.
            unsafe { libc::_exit(failed.into()) }
        }
    }
}

/// Installs a handler that the test has written to be async-signal-safe.
pub fn handle(signal: Signal, handler: extern "C" fn(c_int), flags: SaFlags) {
    let action = SigAction::new(SigHandler::Handler(handler), flags, SigSet::empty());
    // SAFETY: as the doc comment says.
    unsafe { sigaction(signal, &action) }.unwrap();
}

/// The path of jemalloc. Skips the test if there is none.
pub fn jemalloc() -> String {
    let path = format!("/usr/lib/{}-linux-gnu/libjemalloc.so.2", std::env::consts::ARCH);
    if !Path::new(&path).exists() {
        crate::support::skip("needs jemalloc");
    }
    path
}

/// Loads a C fixture.
pub fn load(library: &Path) -> usize {
    if cfg!(target_feature = "crt-static") {
        crate::support::inapplicable("a static program loads no libraries");
    }
    let path = CString::new(library.as_os_str().as_bytes()).unwrap();
    // SAFETY: our fixtures have no constructors.
    let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) };
    assert!(!handle.is_null(), "{path:?}");
    handle as usize
}

/// # Safety
///
/// `F` is the function's type.
pub unsafe fn function<F>(library: usize, name: &CStr) -> F {
    // SAFETY: passed on to the caller.
    unsafe {
        let address = libc::dlsym(library as *mut _, name.as_ptr());
        assert!(!address.is_null(), "{name:?}");
        mem::transmute_copy(&address)
    }
}

/// Uses about `bytes` of stack, and leaves them dirty.
#[inline(never)]
pub fn use_stack(bytes: usize) {
    #[inline(never)]
    fn down_to(floor: usize) {
        let mut frame = [0xa5u8; 1024];
        if black_box(&mut frame).as_ptr() as usize > floor {
            down_to(floor);
        }
        black_box(&frame);
    }
    down_to(ptr::from_ref(black_box(&bytes)) as usize - bytes);
}

/// A field of `/proc/thread-self/status`.
pub fn status(field: &str) -> String {
    let status = fs::read_to_string("/proc/thread-self/status").unwrap();
    let find = |field| status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    // gVisor does not tell private memory from the rest.
    let value = find(field).or_else(|| find("VmRSS").filter(|_| field == "RssAnon"));
    value.unwrap().trim().to_owned()
}

/// One that is a size, such as `VmRSS`, in bytes.
pub fn bytes(field: &str) -> usize {
    status(field).trim_end_matches(" kB").parse::<usize>().unwrap() * KIB
}

/// Resident private memory, counted page by page. `RssAnon` may lag by dozens of pages for each CPU.
pub fn exactly_resident() -> usize {
    let smaps = fs::read_to_string("/proc/self/smaps").unwrap();
    let values = smaps.lines().filter_map(|line| line.strip_prefix("Anonymous:"));
    values.map(|value| value.trim().trim_end_matches(" kB").parse::<usize>().unwrap() * KIB).sum()
}

/// The bytes that malloc has handed out. musl does not say, so there it is all private memory.
pub fn heap_in_use() -> usize {
    #[cfg(target_env = "musl")]
    return exactly_resident();
    #[cfg(not(target_env = "musl"))]
    // SAFETY: it only reads malloc's counters.
    return unsafe { libc::mallinfo() }.uordblks as usize;
}

/// The calling thread's `pthread_t`, as a number. musl's is a pointer, which cannot be sent.
pub fn pthread_self() -> usize {
    nix::sys::pthread::pthread_self() as usize
}

pub fn blocked_signals() -> u64 {
    let blocked = rawthread::raw::SignalSet::EMPTY.block();
    (1..=64).filter(|&signal| blocked.contains(signal)).map(|signal| 1 << (signal - 1)).sum()
}

/// The signals that wait for the calling thread, which blocks them.
pub fn pending_signals() -> u64 {
    let mut pending = 0u64;
    // SAFETY: the kernel stores that many bytes.
    assert_eq!(unsafe { libc::syscall(libc::SYS_rt_sigpending, &raw mut pending, 8) }, 0);
    pending
}

pub fn mappings() -> usize {
    fs::read_to_string("/proc/self/maps").unwrap().lines().count()
}

pub fn tasks() -> Vec<u32> {
    let tid = |entry: io::Result<fs::DirEntry>| {
        entry.unwrap().file_name().to_str().unwrap().parse().unwrap()
    };
    fs::read_dir("/proc/self/task").unwrap().map(tid).collect()
}

pub fn is_asleep(tid: u32) -> bool {
    fs::read_to_string(format!("/proc/self/task/{tid}/stat")).unwrap().contains(") S ")
}

/// Waits until the caller is the only thread.
pub fn until_alone() {
    until(|| status("Threads") == "1");
}

/// Whether the kernel can read the byte at `address`.
pub fn readable(address: usize) -> bool {
    let (_reader, writer) = io::pipe().unwrap();
    // SAFETY: the kernel only reads, and fails where it cannot.
    unsafe { libc::write(std::os::fd::AsRawFd::as_raw_fd(&writer), address as *const _, 1) == 1 }
}
