//! `dlopen`, by our threads and of them.

use std::ffi::{CString, c_long};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Barrier, OnceLock};

use crate::probe::{during, function, in_fork_child, jemalloc, load, on_thread, small};
use crate::support::{Case, cases, example, fixture, inapplicable, run, scaled};

pub const TESTS: &[Case] = cases![
    running_waiting_and_later_threads_get_a_new_librarys_tls,
    threads_that_start_during_a_dlopen_get_its_tls,
    spawns_do_not_disturb_a_dlclose,
    a_c_program_can_load_and_close_a_library_that_uses_us,
    a_replaced_malloc_that_a_plugin_passes_by_is_no_harm,
    dlmopen_is_refused,
    a_library_in_another_namespace_has_fresh_tls,
    stacks_are_executable_once_a_library_needs_that,
];

static TAKE_VALUES: OnceLock<[extern "C" fn() -> c_long; 2]> = OnceLock::new();

fn libraries() -> [PathBuf; 2] {
    ["libtls.so", "libdynamic_tls.so"].map(fixture)
}

fn load_libraries(paths: &[PathBuf; 2]) {
    // SAFETY: that is its type.
    TAKE_VALUES
        .set(paths.each_ref().map(|path| unsafe { function(load(path), c"take_values") }))
        .unwrap();
}

fn check_values() {
    assert_eq!(TAKE_VALUES.wait().map(|take| [take(), take()]), [[42, -2]; 2]);
}

fn running_waiting_and_later_threads_get_a_new_librarys_tls() {
    static RUNNING: Barrier = Barrier::new(2);
    let running = rawthread::spawn(|| (RUNNING.wait(), check_values()));
    let waiting = small().create(check_values).unwrap();
    // This leaves a block in the cache, where `dlopen` does not find it.
    on_thread(|| on_thread(|| ()));
    RUNNING.wait();
    on_thread(|| load_libraries(&libraries()));
    running.join().unwrap();
    waiting.start().join().unwrap();
    (0..3).for_each(|_| on_thread(|| on_thread(check_values)));
}

fn threads_that_start_during_a_dlopen_get_its_tls() {
    let paths = libraries();
    // A library is loaded only once, so each try has a process of its own.
    for _ in 0..scaled(60) {
        in_fork_child(|| {
            let started = std::sync::Mutex::new(Vec::new());
            let start_one = || {
                let thread = small().spawn(check_values).unwrap();
                started.lock().unwrap().push(thread);
            };
            during(start_one, || {
                while started.lock().unwrap().len() < 3 {
                    rawthread::yield_now();
                }
                load_libraries(&paths);
            });
            started.into_inner().unwrap().into_iter().for_each(|thread| thread.join().unwrap());
        });
    }
}

/// Each `dlclose` marks every library in some bit fields. A spawn that wrote to a neighbour of those
/// could undo a mark, and the loader would abort.
fn spawns_do_not_disturb_a_dlclose() {
    let path = fixture("libdynamic_tls.so");
    let load_and_close = || {
        // SAFETY: nothing of the library is in use.
        assert_eq!(unsafe { libc::dlclose(load(&path) as _) }, 0);
    };
    during(|| on_thread(|| ()), || (0..scaled(50_000)).for_each(|_| load_and_close()));
}

fn a_c_program_can_load_and_close_a_library_that_uses_us() {
    let outcome = run(Command::new(fixture("host")).arg(example("libplugin.so")));
    assert_eq!(outcome.success().stdout, "5050\n");
}

/// The loader allocates a thread's thread-locals with jemalloc, and the plugin's `free` is glibc's.
fn a_replaced_malloc_that_a_plugin_passes_by_is_no_harm() {
    if cfg!(target_env = "musl") {
        inapplicable("musl has no RTLD_DEEPBIND");
    }
    let mut host = Command::new(fixture("host"));
    host.arg(example("libplugin.so")).arg("deepbind").env("LD_PRELOAD", jemalloc());
    assert_eq!(run(&mut host).success().stdout, "5050\n");
}

fn dlmopen_is_refused() {
    let outcome = run(Command::new(fixture("host")).arg(example("libplugin.so")).arg("dlmopen"));
    assert!(outcome.stdout == "-1\n" && outcome.stderr.contains("loaded by dlmopen"), "{outcome}");
}

fn a_library_in_another_namespace_has_fresh_tls() {
    #[cfg(target_env = "musl")]
    inapplicable("musl has no namespaces");
    #[cfg(target_env = "gnu")]
    {
        let path = CString::new(fixture("libtls.so").as_os_str().as_bytes()).unwrap();
        // SAFETY: it has no constructors, and that is the function's type.
        let take: extern "C" fn() -> c_long = unsafe {
            let library = libc::dlmopen(libc::LM_ID_NEWLM, path.as_ptr(), libc::RTLD_NOW);
            assert!(!library.is_null());
            function(library as usize, c"take_values")
        };
        // All but the first are on a cached stack.
        (0..3).for_each(|_| assert_eq!(on_thread(|| [take(), take()]), [42, -2]));
    }
}

fn stacks_are_executable_once_a_library_needs_that() {
    static RUN_CODE: OnceLock<extern "C" fn(usize) -> usize> = OnceLock::new();
    let run_code = || assert_eq!(RUN_CODE.wait()(7), 7);
    let running = rawthread::spawn(run_code);
    on_thread(|| ());
    let path = CString::new(fixture("libnested.so").as_os_str().as_bytes()).unwrap();
    // SAFETY: it has no constructors.
    let library = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) };
    if library.is_null() || cfg!(target_env = "musl") {
        inapplicable("this libc makes no stack executable for a library");
    }
    // SAFETY: that is its type.
    RUN_CODE.set(unsafe { function(library as usize, c"run_code") }).unwrap();
    running.join().unwrap();
    // On the two cached stacks, and on a new one.
    on_thread(|| on_thread(|| (on_thread(run_code), run_code())));
    on_thread(run_code);
}
