//! A thread sees nothing of the one before it on the same stack.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::{mem, ptr};

use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal, raise};
use rawthread::{State, ThreadId};

use crate::probe::{blocked_signals, heap_in_use, on_thread, pending_signals, pthread_self};
use crate::support::{Case, cases, scaled};

pub const TESTS: &[Case] = cases![
    a_dirty_thread_leaves_nothing_to_the_next,
    key_destructors_run_four_rounds,
    libc_buffers_do_not_pile_up,
    a_killed_threads_block_is_not_reused,
];

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, old: *mut c_int) -> c_int;
    fn __h_errno_location() -> *mut c_int;
    fn __res_state() -> *mut [c_int; 5];
    #[cfg_attr(target_env = "musl", link_name = "res_init")]
    fn __res_init() -> c_int;
}

fn key(destructor: Option<unsafe extern "C" fn(*mut c_void)>) -> libc::pthread_key_t {
    let mut key = 0;
    // SAFETY: the destructors in this file take any pointer.
    assert_eq!(unsafe { libc::pthread_key_create(&mut key, destructor) }, 0);
    key
}

fn a_dirty_thread_leaves_nothing_to_the_next() {
    thread_local!(static NUMBER: Cell<u32> = const { Cell::new(7) });
    // The first 32 keys are in the control block, the rest on the heap.
    let keys: Vec<_> = (0..40).map(|_| key(None)).collect();

    // SAFETY: each call gets valid arguments, and changes only this thread.
    let dirty = on_thread(|| unsafe {
        NUMBER.set(0);
        keys.iter().for_each(|&key| _ = libc::pthread_setspecific(key, ptr::dangling()));
        libc::uselocale(libc::newlocale(libc::LC_CTYPE_MASK, c"C".as_ptr(), ptr::null_mut()));
        assert!(libc::dlsym(libc::RTLD_DEFAULT, c"no such symbol".as_ptr()).is_null());
        pthread_setcancelstate(1, ptr::null_mut());
        __res_init();
        assert!(cfg!(target_env = "musl") || (*__res_state())[4] != 0);
        SigSet::from(Signal::SIGUSR1).thread_block().unwrap();
        raise(Signal::SIGUSR1).unwrap();
        libc::sigaltstack(
            &libc::stack_t { ss_flags: libc::SS_DISABLE, ..mem::zeroed() },
            ptr::null_mut(),
        );
        *__h_errno_location() = 3;
        Errno::EDOM.set();
        (pthread_self(), std::thread::current().id())
    });
    // SAFETY: as above.
    on_thread(|| unsafe {
        assert_eq!((Errno::last_raw(), *__h_errno_location()), (0, 0));
        assert_eq!(pthread_self(), dirty.0, "the same stack");
        assert_ne!(std::thread::current().id(), dirty.1);
        assert_eq!(NUMBER.get(), 7);
        assert!(keys.iter().all(|&key| libc::pthread_getspecific(key).is_null()));
        assert_eq!(libc::uselocale(ptr::null_mut()) as isize, -1, "the global locale");
        assert!(libc::dlerror().is_null());
        let (mut cancel_state, mut signal_stack) = (-1, mem::zeroed());
        pthread_setcancelstate(0, &mut cancel_state);
        libc::sigaltstack(ptr::null(), &mut signal_stack);
        assert_eq!((cancel_state, signal_stack.ss_flags, *__res_state()), (0, 0, [0; 5]));
        assert_eq!((blocked_signals(), pending_signals()), (0, 0));
    });
}

fn key_destructors_run_four_rounds() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    static SEEN: Mutex<Vec<(ThreadId, State)>> = Mutex::new(Vec::new());
    /// The value is the key, plus one.
    unsafe extern "C" fn set_again(value: *mut c_void) {
        CALLS.fetch_add(1, SeqCst);
        SEEN.lock().unwrap().push((rawthread::current().id(), rawthread::current().state()));
        // SAFETY: the key exists.
        unsafe { libc::pthread_setspecific(value.addr() as u32 - 1, value) };
    }
    // Keys are destroyed in order, so some come before any that the first spawn makes, and some after.
    let mut keys: Vec<_> = (0..20).map(|_| key(Some(set_again))).collect();
    on_thread(|| ());
    keys.extend((0..20).map(|_| key(Some(set_again))));
    // SAFETY: the keys exist when they are used.
    let id = on_thread(|| unsafe {
        keys.iter().for_each(|&key| {
            _ = libc::pthread_setspecific(key, ptr::without_provenance(key as usize + 1))
        });
        // A value from before its key was deleted is not destroyed.
        libc::pthread_key_delete(keys[5]);
        // musl goes through all its other keys before it comes back to this one.
        assert!((0..128).any(|_| key(Some(set_again)) == keys[5]));
        rawthread::current().id()
    });
    assert!(SEEN.lock().unwrap().iter().all(|&seen| seen == (id, State::Runnable)));
    assert_eq!(CALLS.load(SeqCst), 39 * 4);
    on_thread(|| ());
    assert_eq!(CALLS.load(SeqCst), 39 * 4);
}

fn libc_buffers_do_not_pile_up() {
    let high_key = (0..40).map(|_| key(None)).max().unwrap();
    // SAFETY: each call gets valid arguments.
    let fill_buffers = || unsafe {
        // A static glibc leaks these two on its own threads as well.
        if cfg!(not(target_feature = "crt-static")) {
            libc::strerror(12345);
            libc::strsignal(libc::SIGRTMIN() + 1);
        }
        libc::dlsym(libc::RTLD_DEFAULT, c"no such symbol".as_ptr());
        libc::pthread_setspecific(high_key, ptr::dangling());
        libc::getrandom([0u8; 8].as_mut_ptr().cast(), 8, 0);
        __res_init();
    };
    let heap_after = |threads| {
        (0..threads).for_each(|_| on_thread(fill_buffers));
        heap_in_use()
    };
    let (before, after) = (heap_after(100), heap_after(scaled(2000)));
    assert!(after < before + 8192, "{before}, then {after}");
}

fn a_killed_threads_block_is_not_reused() {
    static KILLED: AtomicUsize = AtomicUsize::new(0);
    // SAFETY: the thread owns nothing.
    let handle = rawthread::spawn(|| unsafe {
        KILLED.store(pthread_self(), SeqCst);
        libc::syscall(libc::SYS_exit, 0);
    });
    // As with std, the join panics.
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| handle.join())).unwrap_err();
    assert_ne!(on_thread(pthread_self), KILLED.load(SeqCst));
    // This walks glibc's list.
    on_thread(|| nix::unistd::setegid(nix::unistd::getegid())).unwrap();
}
