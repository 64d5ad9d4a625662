//! What the whole program may run in: another malloc, a sandbox, and a tracer that comes and goes.

use std::ffi::CStr;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, Command};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{env, mem};

use nix::sys::signal::{SigSet, Signal};
use syscalls::Sysno;

use crate::ledger::Count::Watches;

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/support/seccomp.rs"]
mod seccomp;

/// Those of a thread's life, and of the options that the program uses.
const LIBRARY_CALLS: &str = "
    clone rt_sigprocmask rseq set_robust_list sigaltstack mprotect madvise exit futex prctl mmap munmap
    rt_sigreturn rt_sigaction gettid membarrier brk getrandom sched_getaffinity sched_setaffinity
    sched_setscheduler setpriority clock_gettime clock_nanosleep getpid tgkill rt_sigpending prlimit64 getuid";

/// Those of the disturbances, of the libc's own threads, and of reading files.
const PROGRAM_CALLS: &str = "
    clone3 fork wait4 exit_group setitimer getegid geteuid setresgid sched_yield nanosleep pause ppoll tkill
    set_tid_address mremap getcpu restart_syscall
    open openat close read pread64 write lseek fcntl stat fstat fstatat newfstatat statx getdents64
    readlink readlinkat getcwd";

pub fn enter_sandbox() {
    let names = LIBRARY_CALLS.split_whitespace().chain(PROGRAM_CALLS.split_whitespace());
    // Each processor lacks some.
    let calls = names.filter_map(|name| Some(name.parse::<Sysno>().ok()?.id().into()));
    // As in a browser. glibc then falls back to `clone`.
    seccomp::answer(libc::SYS_clone3, libc::ENOSYS);
    seccomp::allow_only(&Vec::from_iter(calls));
}

/// Starts the program again with `library` preloaded, unless `malloc` comes from there already.
pub fn replace_malloc(library: &str) {
    // SAFETY: the loader fills in the structure, with a name that lasts.
    let provider = unsafe {
        let mut found: libc::Dl_info = mem::zeroed();
        assert_ne!(libc::dladdr(libc::malloc as *const _, &mut found), 0, "a static program");
        CStr::from_ptr(found.dli_fname).to_string_lossy()
    };
    if provider.ends_with(library) {
        return;
    }
    let preloads = env::var("LD_PRELOAD").unwrap_or_default();
    assert!(!preloads.contains(library), "{library} is missing, or has no malloc");
    let mut again = Command::new(env::current_exe().unwrap());
    again.args(env::args_os().skip(1)).env("LD_PRELOAD", format!("{library} {preloads}"));
    panic!("cannot start again: {}", again.exec());
}

pub struct Watcher(Sender<()>, JoinHandle<()>);

impl Watcher {
    pub fn start(command: PathBuf) -> Self {
        // SAFETY: it changes only who may trace this process. It fails where anyone may.
        unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::PR_SET_PTRACER_ANY) };
        let (go_on, wait) = mpsc::channel();
        let watch = move || {
            SigSet::from(Signal::SIGALRM).thread_block().unwrap();
            let ways =
                ["snapshot", "trace --duration 200ms -p", "trace --calls --duration 50ms -p"];
            for way in ways.iter().cycle() {
                if wait.recv_timeout(Duration::from_secs(2)) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
                let mut watch = Command::new(&command);
                watch.args(way.split(' ')).arg(process::id().to_string()).env_remove("LD_PRELOAD");
                let output = watch.output().unwrap();
                let report = [output.stdout, output.stderr].concat();
                let report = String::from_utf8_lossy(&report);
                let is_accused = ["deadlock", "crashed"].iter().any(|it| report.contains(it));
                assert!(output.status.success() && !is_accused, "{way}: {report}");
                Watches.add();
            }
        };
        Self(go_on, thread::spawn(watch))
    }

    pub fn stop(self) {
        drop(self.0);
        self.1.join().unwrap();
    }
}
