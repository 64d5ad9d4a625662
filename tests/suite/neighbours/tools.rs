//! Programs that look into a process.

use std::hint::black_box;
use std::sync::mpsc;

use rawthread::{Builder, Guard, checkpoint, overflow, stack};

use crate::backtraces::{OUTERMOST, SECRET, gdb, on_program, print_secret};
use crate::probe::{KIB, MIB, on, on_thread, until_alone, use_stack};
use crate::support::{Case, cases, run, tool};

pub const TESTS: &[Case] =
    cases![a_core_from_gdb_has_frames_and_thread_locals, valgrind_finds_no_error];

#[inline(never)]
fn wait_for_the_core(ready: mpsc::Sender<()>) {
    SECRET.set(black_box(271_828));
    ready.send(()).unwrap();
    loop {
        rawthread::park();
    }
}

fn a_core_from_gdb_has_frames_and_thread_locals() {
    const THREADS: usize = 3;
    let stop_with_threads = || {
        // The first gets a cached stack.
        on_thread(|| ());
        let (ready, all_ready) = mpsc::channel();
        for ready in std::iter::repeat_n(ready, THREADS) {
            rawthread::spawn(|| wait_for_the_core(ready));
        }
        all_ready.iter().take(THREADS).for_each(drop);
        nix::sys::signal::raise(nix::sys::signal::SIGTRAP).unwrap();
    };
    let folder = tempfile::tempdir().unwrap();
    let core = folder.path().join("core");
    let mut write = gdb(&["run", &format!("gcore {}", core.display())]);
    run(on_program(write.env("MALLOC_ARENA_MAX", "1"), stop_with_threads)).success();

    let secrets = format!("thread apply all {}", print_secret());
    let mut read = gdb(&["thread apply all bt", "set language c", &secrets]);
    let outcome = run(on_program(&mut read, stop_with_threads).arg(core));
    for text in ["::wait_for_the_core ", OUTERMOST, " = 271828\n"] {
        assert_eq!(outcome.stdout.matches(text).count(), THREADS, "{text}: {outcome}");
    }
}

fn valgrind_finds_no_error() {
    fn recurse() -> u64 {
        checkpoint();
        black_box(if black_box(true) { recurse() } else { 0 }) + 1
    }
    let correct = || {
        for guard in [Guard::Mprotect, Guard::Region] {
            for used in [0, 8 * KIB, 100 * KIB, 0] {
                let mark = on(Builder::new().guard(guard), || {
                    use_stack(used);
                    stack::high_water_mark().unwrap()
                });
                assert!((used..used + 16 * KIB).contains(&mark), "{mark} after {used}");
            }
        }
        for _ in 0..2 {
            on(Builder::new().stack_size(64 * KIB), || assert!(overflow::catch(recurse).is_err()));
        }
        on(Builder::new().stack(stack::MmapMut::map_anon(MIB).unwrap()), || use_stack(8 * KIB));
        drop(Builder::new().name("unstarted".to_owned()).create(|| ()).unwrap());
        (0..5).for_each(|_| drop(rawthread::spawn(|| black_box(vec![1u8; 100]))));
        until_alone();
        on_thread(|| ());
    };
    let mut valgrind = tool("valgrind");
    valgrind.args(["--quiet", "--error-exitcode=9", "--read-inline-info=no"]);
    valgrind.args([
        "--leak-check=full",
        "--show-leak-kinds=definite",
        "--errors-for-leak-kinds=definite",
    ]);
    assert_eq!(run(on_program(&mut valgrind, correct)).success().stderr, "");
}
