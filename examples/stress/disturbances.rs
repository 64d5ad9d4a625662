//! What goes on around the threads. Each function does its thing once, and says how long to pause.

use std::env;
use std::ffi::{CStr, c_int, c_long};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, RwLock};
use std::time::Duration;

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Gid, fork, getegid, geteuid, setegid};

use crate::actions::BETWEEN_CHECKPOINTS;
use crate::collector::{collect, without_collecting};
use crate::ledger::Count::{
    Dumps, Forks, GroupChanges, Loads, Ours, Signals, SignalsOnOurs, Stops,
};
use crate::ledger::{GROUP, IS_OURS, job};

/// It has no `take_values`.
pub const DEFAULT_LIBRARY: &str = "libm.so.6";

pub const ALL: [fn(&CStr) -> Duration; 6] =
    [change_group, fork_and_spawn, load_and_unload, stop, dump, collect];

/// Held around a cancellation, and around `pthread_create` as a precaution: glibc is suspected, but not
/// shown, to deadlock when a `setegid` and a `dlclose` meet that call. Our own spawns take no such care.
pub static NO_SETEGID: RwLock<()> = RwLock::new(());
/// The child of a fork inherits a half-loaded library as it is.
static LOADER: Mutex<()> = Mutex::new(());

static TIMER_IS_SET: AtomicBool = AtomicBool::new(false);

/// Asks for one signal in a millisecond, unless one is on its way. Creators call this as they work.
/// A periodic timer can outrun a tracer or an emulator, and a thread then never leaves its handler.
pub fn set_timer() {
    if TIMER_IS_SET.swap(true, SeqCst) {
        return;
    }
    let [it_interval, it_value] = [0, 1000].map(|tv_usec| libc::timeval { tv_sec: 0, tv_usec });
    let timer = libc::itimerval { it_interval, it_value };
    // SAFETY: the kernel only reads the timer.
    unsafe { libc::syscall(libc::SYS_setitimer, libc::ITIMER_REAL, &raw const timer, 0) };
}

/// Handles the timer's signal, and fills the caches of `dump`.
pub fn prepare() {
    extern "C" fn count(_: c_int) {
        Signals.add();
        if IS_OURS.get() {
            SignalsOnOurs.add();
        }
        TIMER_IS_SET.store(false, SeqCst);
    }
    let action = SigAction::new(
        SigHandler::Handler(count),
        SaFlags::SA_RESTART | SaFlags::SA_ONSTACK,
        SigSet::empty(),
    );
    // SAFETY: the handler only counts.
    unsafe { sigaction(Signal::SIGALRM, &action) }.unwrap();
    // The main thread would take every one of them, as would any idle thread that it makes.
    SigSet::from(Signal::SIGALRM).thread_block().unwrap();
    set_timer();
    rawthread::spawn(|| drop(rawthread::dump())).join().unwrap();
    // This makes a key. The child of a fork that met it would find musl 1.2.3's keys locked for good.
    drop(rawthread::current());
}

fn change_group(_: &CStr) -> Duration {
    let _alone = NO_SETEGID.write().unwrap();
    let mut group = GROUP.write().unwrap();
    let next = if geteuid().is_root() {
        Gid::from_raw(GroupChanges.get() as u32 % 1000)
    } else {
        getegid()
    };
    setegid(next).unwrap();
    *group = Some(next);
    GroupChanges.add();
    Duration::from_millis(5)
}

/// Every other time from one of our threads.
fn fork_and_spawn(_: &CStr) -> Duration {
    // mimalloc 2.0 does not prepare for a fork. In the child, a thread's exit may wait for ever for one of
    // the parent's threads, and a pthread's does too.
    let child_may_spawn = !env::var("LD_PRELOAD").is_ok_and(|it| it.contains("mimalloc"));
    let fork_once = move || {
        let loader = LOADER.lock().unwrap();
        // musl's `fork` waits for malloc's lock with signals blocked, so a real collector does this too.
        // SAFETY: the child uses only malloc and rawthread, which both allow for it.
        let forked = without_collecting(|| unsafe { fork() }).unwrap();
        drop(loader);
        let ForkResult::Parent { child } = forked else {
            let spawn =
                || rawthread::spawn(|| vec![1; 1000].iter().sum()).join().ok() == Some(1000);
            // SAFETY: it ends the process.
            unsafe { libc::_exit(c_int::from(child_may_spawn && !spawn())) }
        };
        assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
    };
    match Forks.get() % 2 {
        0 => fork_once(),
        _ => rawthread::spawn(job(Ours, move || rawthread::blocking(fork_once))).join().unwrap(),
    }
    Forks.add();
    Duration::from_millis(50)
}

fn load_and_unload(library: &CStr) -> Duration {
    // A static program loads no libraries.
    if cfg!(target_feature = "crt-static") {
        return Duration::from_millis(100);
    }
    let _loader = LOADER.lock().unwrap();
    // SAFETY: whoever runs this vouches for the library. It is closed after its last use.
    unsafe {
        let handle = libc::dlopen(library.as_ptr(), libc::RTLD_NOW);
        assert!(!handle.is_null(), "cannot load {library:?}");
        // On musl 1.2.3, the exit of a thread that has had a `dlerror` can deadlock with a `fork`.
        let found = match library.to_bytes() == DEFAULT_LIBRARY.as_bytes() {
            true => std::ptr::null_mut(),
            false => libc::dlsym(handle, c"take_values".as_ptr()),
        };
        let take_values: Option<extern "C" fn() -> c_long> = std::mem::transmute(found);
        let check = move || assert!(take_values.is_none_or(|take| take() == 42));
        rawthread::spawn(job(Ours, check)).join().unwrap();
        libc::dlclose(handle);
    }
    Loads.add();
    Duration::from_millis(5)
}

fn stop(_: &CStr) -> Duration {
    let check = || assert_eq!(BETWEEN_CHECKPOINTS.load(SeqCst), 0, "a thread ran during a stop");
    rawthread::stop_the_world(Duration::from_secs(30), check).unwrap();
    Stops.add();
    Duration::from_millis(20)
}

fn dump(_: &CStr) -> Duration {
    assert!(rawthread::dump().to_string().starts_with("Threads: "));
    Dumps.add();
    Duration::from_millis(200)
}
