//! When `malloc` must not be called.
//!
//! With signals blocked, its lock may be held by a thread that a collector has stopped, while the collector
//! waits for our answer. After a thread's destructors, it would set up state that nothing takes down.

use std::ffi::{CString, c_int, c_long, c_void};
use std::hint::black_box;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering::SeqCst;
use std::{fs, mem, ptr};

use nix::sys::signal::{SigSet, Signal};
use rawthread::Builder;

use crate::malloc::{
    ALLOCATIONS_AFTER_DESTRUCTORS, ALLOCATIONS_WHILE_BLOCKED, FREES_WHILE_BLOCKED, IS_DESTROYED,
};
use crate::support::{Case, cases, example, fixture, inapplicable, seccomp, until};

pub const TESTS: &[Case] = cases![
    the_malloc_notices_both_moments,
    a_threads_life_avoids_both,
    so_it_does_once_the_first_keys_are_taken,
    so_it_does_where_the_child_schedules_itself,
    so_it_does_with_a_loaded_librarys_thread_locals,
    so_it_does_when_rawthread_is_in_a_loaded_library,
    so_it_does_in_the_fallback,
];

/// Allocations with signals blocked, and after a thread's destructors.
fn bad_allocations() -> [usize; 2] {
    until(|| fs::read_dir("/proc/self/task").unwrap().count() == 1);
    [&ALLOCATIONS_WHILE_BLOCKED, &ALLOCATIONS_AFTER_DESTRUCTORS].map(|count| count.load(SeqCst))
}

fn key(destructor: Option<unsafe extern "C" fn(*mut c_void)>) -> libc::pthread_key_t {
    let mut key = 0;
    // SAFETY: our destructors take any value.
    assert_eq!(unsafe { libc::pthread_key_create(&mut key, destructor) }, 0);
    key
}

/// Learns of the thread's end from a key, as mimalloc and tcmalloc do. It also leaves the libc some
/// buffers to free.
extern "C" fn work() {
    extern "C" fn destroy(_: *mut c_void) {
        IS_DESTROYED.set(true);
    }
    static KEY: std::sync::LazyLock<libc::pthread_key_t> =
        std::sync::LazyLock::new(|| key(Some(destroy)));
    thread_local!(static TEXT: String = "text".to_owned());
    TEXT.with(|_| ());
    // SAFETY: the key exists, and the other calls only fail.
    unsafe {
        libc::pthread_setspecific(*KEY, ptr::dangling());
        libc::strerror(-1);
        libc::dlsym(libc::RTLD_DEFAULT, c"no such function".as_ptr());
    }
}

fn the_malloc_notices_both_moments() {
    SigSet::from(Signal::SIGUSR1).thread_block().unwrap();
    drop(black_box(Box::new(0)));
    SigSet::from(Signal::SIGUSR1).thread_unblock().unwrap();
    IS_DESTROYED.set(true);
    drop(black_box(Box::new(0)));
    IS_DESTROYED.set(false);
    assert_eq!((bad_allocations(), FREES_WHILE_BLOCKED.load(SeqCst)), ([1, 1], 1));
}

fn a_threads_life_avoids_both() {
    let builder = || Builder::new().name("worker".to_owned()).stack_size(64 << 10);
    let work = || work();
    for _ in 0..3 {
        builder().spawn(work).unwrap().join().unwrap();
        builder().nice(1).create(work).unwrap().start().join().unwrap();
        builder().stack_memory(vec![0u8; 1 << 20]).spawn(work).unwrap().join().unwrap();
        rawthread::scope(|scope| drop(builder().spawn_scoped(scope, work).unwrap().join()));
    }
    // A detached thread frees what others have left as it ends, as glibc's do. One that is joined does not,
    // except in the fallback, where the libc frees its buffers after our last step.
    if rawthread::spawn_method().unwrap() == rawthread::SpawnMethod::RawClone {
        assert_eq!(FREES_WHILE_BLOCKED.load(SeqCst), 0);
    }
    for _ in 0..20 {
        drop(builder().create(work).unwrap());
        drop(builder().spawn(work).unwrap());
    }
    assert_eq!(bad_allocations(), [0, 0]);
}

/// glibc allocates the room for all but the first 32.
fn so_it_does_once_the_first_keys_are_taken() {
    (0..32).for_each(|_| _ = key(None));
    a_threads_life_avoids_both();
}

/// As it does under any seccomp filter.
fn so_it_does_where_the_child_schedules_itself() {
    seccomp::answer(libc::SYS_acct, libc::EPERM);
    let work = || work();
    let on = |cpu| Builder::new().affinity([cpu]).spawn(work);
    on(nix::sched::sched_getcpu().unwrap()).unwrap().join().unwrap();
    on(8000).unwrap_err();
    assert_eq!(bad_allocations(), [0, 0]);
}

fn load(library: &std::path::Path) -> *mut c_void {
    let path = CString::new(library.as_os_str().as_bytes()).unwrap();
    // SAFETY: our libraries have no constructors that ask anything of us.
    let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) };
    assert!(!handle.is_null(), "{path:?}");
    handle
}

fn unless_static() {
    if cfg!(target_feature = "crt-static") {
        inapplicable("a static program loads no libraries");
    }
}

fn so_it_does_with_a_loaded_librarys_thread_locals() {
    unless_static();
    rawthread::spawn(|| ()).join().unwrap();
    load(&fixture("libdynamic_tls.so"));
    a_threads_life_avoids_both();
}

/// There glibc allocates rawthread's own thread-locals, at their first use.
fn so_it_does_when_rawthread_is_in_a_loaded_library() {
    unless_static();
    // SAFETY: that is the function's type.
    let run: extern "C" fn(c_int) -> c_long = unsafe {
        mem::transmute(libc::dlsym(load(&example("libplugin.so")), c"plugin_run".as_ptr()))
    };
    assert_eq!(run(-1), 5050);
    assert_eq!(bad_allocations(), [0, 0]);
}

fn so_it_does_in_the_fallback() {
    if !cfg!(all(feature = "pthread-fallback", target_env = "gnu")) {
        inapplicable("needs the feature pthread-fallback, on glibc");
    }
    // A control block of an unknown size has the libc refused.
    // SAFETY: the page is a private copy and loses no right, and glibc itself never reads the word.
    unsafe {
        let size = libc::dlsym(libc::RTLD_DEFAULT, c"_thread_db_sizeof_pthread".as_ptr());
        let page = size.map_addr(|it| it & !(rawthread::raw::page_size() - 1));
        libc::mprotect(page, 1, libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC);
        *size.cast::<u32>() += 64;
    }
    assert_ne!(rawthread::spawn_method().unwrap(), rawthread::SpawnMethod::RawClone);
    a_threads_life_avoids_both();
}
