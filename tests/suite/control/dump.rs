//! `dump`.

use std::ffi::c_int;
use std::hint::black_box;
use std::io::{Read, Write};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};
use rawthread::{Builder, MissingFrames, State, dump, interrupted};

use super::until_state;
use crate::backtraces::end_of_dump;
use crate::probe::{KIB, MIB, during, handle, in_fork_child, on_thread, small};
use crate::support::{Case, cases, mark, program, scaled, strace, until};

pub const TESTS: &[Case] = cases![
    it_shows_parked_blocked_spinning_and_unstarted_threads,
    a_thread_that_cannot_answer_is_listed_without_frames,
    a_deep_stack_is_cut_short,
    it_goes_through_a_signal_handler,
    it_is_data_as_well_as_text,
    it_counts_the_threads_that_it_leaves_out,
    threads_that_block_the_signal_share_one_wait,
    all_are_asked_before_any_is_waited_for,
    stacks_that_do_not_fit_together_are_all_read,
    it_harms_no_thread_wherever_it_finds_it,
    the_programs_own_handler_is_put_back,
    a_handler_that_chains_to_ours_makes_no_cycle,
    it_returns_in_the_child_of_a_fork_made_during_a_dump,
];

static READY: AtomicUsize = AtomicUsize::new(0);

fn named(name: &str) -> Builder {
    Builder::new().name(name.to_owned())
}

#[track_caller]
fn entry<'a>(dump: &'a str, name: &str) -> &'a str {
    dump.split("\n\n")
        .find(|entry| entry.starts_with(&format!("{name:?} ")))
        .unwrap_or_else(|| panic!("{dump}"))
}

fn it_counts_the_threads_that_it_leaves_out() {
    let _attached = rawthread::attach().unwrap();
    let _ours = small().create(|| ()).unwrap();
    assert!(dump().left_out == Some(0) && !dump().to_string().contains("Left out"));
    (0..3).for_each(|_| drop(std::thread::spawn(|| until(|| false))));
    assert_eq!(dump().left_out, Some(3));
    assert!(dump().to_string().starts_with("Threads: 2\nLeft out: 3,"));
}

#[inline(never)]
fn parks_with_a_large_frame() {
    let frame = black_box([1u8; 40 * KIB]);
    rawthread::park();
    black_box(&frame);
}

#[inline(never)]
fn reads_a_pipe(mut pipe: std::io::PipeReader) -> usize {
    READY.fetch_add(1, SeqCst);
    // One call, which must not fail with EINTR.
    black_box(pipe.read(&mut [0])).unwrap()
}

#[inline(never)]
fn spins() {
    READY.fetch_add(1, SeqCst);
    while !black_box(interrupted()) {}
}

fn it_shows_parked_blocked_spinning_and_unstarted_threads() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    let parked = named("parked\n\x1b").daemon(true).spawn(parks_with_a_large_frame).unwrap();
    let reading = named("reading").spawn(|| reads_a_pipe(reader)).unwrap();
    let spinning = named("spinning").spawn(spins).unwrap();
    let _unstarted = named("unstarted").create(|| ()).unwrap();
    let _attached = rawthread::attach().unwrap();
    until(|| READY.load(SeqCst) == 2);
    until_state(parked.thread(), State::Parked);

    let text = dump().to_string();
    assert!(text.starts_with("Threads: 5\n") && !text.contains('\x1b'), "{text}");
    let entry_of_parked = entry(&text, "parked\n\x1b");
    let (_, used) = entry_of_parked
        .split_once(&format!(" daemon tid={} PARKED stack=", parked.thread().tid()))
        .unwrap();
    assert!((40..200).contains(&used.split_once('/').unwrap().0.parse::<u32>().unwrap()), "{text}");
    for (name, function) in [
        ("parked\n\x1b", "parks_with_a_large_frame"),
        ("reading", "reads_a_pipe"),
        ("spinning", "spins"),
    ] {
        let entry = entry(&text, name).trim_end();
        assert!(entry.contains(&format!("at suite::control::dump::{function} (")), "{text}");
        assert!(entry.ends_with(&end_of_dump()), "{text}");
    }
    assert!(entry(&text, "unstarted").contains("INITIALIZED"), "{text}");
    assert!(
        entry(&text, "main").contains("RUNNABLE")
            && entry(&text, "main").contains("it_shows_parked"),
        "{text}"
    );

    writer.write_all(b"x").unwrap();
    assert_eq!(reading.join().unwrap(), 1);
    spinning.thread().interrupt();
    spinning.join().unwrap();
}

fn a_thread_that_cannot_answer_is_listed_without_frames() {
    let masked = named("masked").signal_mask([libc::SIGURG]).spawn(rawthread::park).unwrap();
    // The caller of vfork takes no signal until its child is done.
    extern "C" fn wait_for_the_dump(_: *mut std::ffi::c_void) -> c_int {
        READY.store(1, SeqCst);
        while READY.load(SeqCst) == 1 {
            std::hint::spin_loop();
        }
        0
    }
    let stuck = named("stuck").spawn(|| {
        let mut stack = vec![0u128; 4096];
        // SAFETY: the child has a stack of its own, and only touches an atomic.
        unsafe {
            libc::clone(
                wait_for_the_dump,
                stack.as_mut_ptr_range().end.cast(),
                libc::CLONE_VM | libc::CLONE_VFORK,
                std::ptr::null_mut(),
            )
        }
    });
    until(|| READY.load(SeqCst) == 1);
    until_state(masked.thread(), State::Parked);
    let text = dump().to_string();
    READY.store(2, SeqCst);
    assert!(entry(&text, "masked").contains("it blocks SIGURG"), "{text}");
    assert!(entry(&text, "stuck").contains("it did not answer"), "{text}");
    // The signal comes late, and does nothing.
    assert!(stuck.unwrap().join().unwrap() > 0);
}

fn a_deep_stack_is_cut_short() {
    let park_in_the_zone = || {
        if rawthread::stack::remaining() == Some(0) {
            rawthread::park();
            rawthread::checkpoint();
        }
    };
    let deep = small()
        .name("deep".to_owned())
        .spawn(move || crate::overflow::recurse_with(&park_in_the_zone))
        .unwrap();
    until_state(deep.thread(), State::Parked);
    let text = dump().to_string();
    assert!(text.matches("recurse_with").count() > 200 && text.ends_with("    ...\n"), "{text}");
}

fn it_goes_through_a_signal_handler() {
    extern "C" fn handles(_: c_int) {
        READY.store(2, SeqCst);
        loop {
            nix::unistd::pause();
        }
    }
    handle(Signal::SIGUSR1, handles, SaFlags::empty());
    let spinning = named("spinning").daemon(true).spawn(spins).unwrap();
    until(|| READY.load(SeqCst) == 1);
    // SAFETY: the signal has a handler.
    unsafe {
        libc::syscall(libc::SYS_tgkill, libc::getpid(), spinning.thread().tid(), libc::SIGUSR1)
    };
    until(|| READY.load(SeqCst) == 2);
    let text = dump().to_string();
    let (_, outer) = text.split_once("::handles").unwrap_or_else(|| panic!("{text}"));
    assert!(
        outer.contains("dump::spins (") && outer.trim_end().ends_with(&end_of_dump()),
        "{text}"
    );
}

fn it_is_data_as_well_as_text() {
    let parked = named("parked").daemon(true).spawn(parks_with_a_large_frame).unwrap();
    let _unstarted = Builder::new().create(|| ()).unwrap();
    until_state(parked.thread(), State::Parked);
    let dump = dump();
    let [first, second] = &dump.threads[..] else { panic!("{dump}") };
    assert_eq!((first.id, first.tid), (parked.thread().id(), parked.thread().tid()));
    assert_eq!((first.name.as_deref(), first.is_daemon), (Some("parked"), true));
    assert_eq!((first.state, first.missing_frames), (State::Parked, None));
    assert!((40 * KIB..first.stack_size.unwrap()).contains(&first.stack_used.unwrap()), "{dump}");
    let name = Some("suite::control::dump::parks_with_a_large_frame");
    let frame = first.frames.iter().find(|frame| frame.function.as_deref() == name).unwrap();
    assert!(frame.file.as_ref().unwrap().ends_with(file!()), "{dump}");
    let line = include_str!("dump.rs").lines().nth(frame.line.unwrap() as usize - 1);
    assert_eq!(line, Some("    rawthread::park();"));
    assert_eq!((second.frames.len(), second.missing_frames), (0, Some(MissingFrames::NotStarted)));
}

/// Dumps 50 parked threads between two marks, and expects `missing` of each.
fn dump_parked(builder: fn() -> Builder, missing: Option<MissingFrames>) {
    let parked: Vec<_> = (0..50).map(|_| builder().spawn(rawthread::park).unwrap()).collect();
    parked.iter().for_each(|it| until_state(it.thread(), State::Parked));
    mark("before");
    let dump = dump();
    mark("after");
    assert!(dump.threads.iter().all(|it| it.missing_frames == missing), "{dump}");
}

fn threads_that_block_the_signal_share_one_wait() {
    let body =
        || dump_parked(|| small().signal_mask([libc::SIGURG]), Some(MissingFrames::BlocksSignal));
    let trace = strace(&program(body), &[]);
    let calls = trace.between("before", "after").iter();
    // 5 ms, in sleeps of 200 µs.
    assert!(calls.filter(|call| call.name.contains("nanosleep")).count() <= 26, "{trace}");
    trace.outcome.success();
}

fn all_are_asked_before_any_is_waited_for() {
    let trace = strace(&program(|| dump_parked(small, None)), &[]);
    let dumper = trace.calls[trace.position("before")].tid;
    let calls = trace.between("before", "after").iter().filter(|call| call.tid == dumper);
    let before_a_wait = calls.take_while(|call| !call.args.contains("FUTEX_WAIT"));
    assert_eq!(before_a_wait.filter(|call| call.name == "tgkill").count(), 50, "{trace}");
    trace.outcome.success();
}

fn stacks_that_do_not_fit_together_are_all_read() {
    #[inline(never)]
    fn parks_deep() {
        let mut frame = std::mem::MaybeUninit::<[u8; 900 * KIB]>::uninit();
        black_box(&mut frame);
        rawthread::park();
    }
    let spawn = |_| Builder::new().stack_size(4 * MIB).spawn(parks_deep).unwrap();
    let parked: Vec<_> = (0..40).map(spawn).collect();
    parked.iter().for_each(|it| until_state(it.thread(), State::Parked));
    let text = dump().to_string();
    assert_eq!(text.matches(&end_of_dump()).count(), 40, "{text}");
}

/// In malloc, in the unwinder, in the loader, on another stack, starting, exiting, and in `dump`.
fn it_harms_no_thread_wherever_it_finds_it() {
    let busy = || {
        let work = || {
            drop(black_box(vec![0u8; 5000]));
            let _ = std::panic::catch_unwind(|| std::panic::resume_unwind(Box::new(())));
            drop(std::backtrace::Backtrace::force_capture());
            stacker::grow(64 * KIB, rawthread::yield_now);
        };
        drop(small().spawn(work));
        on_thread(work);
    };
    let many_dumps =
        || (0..scaled(60)).for_each(|_| assert!(dump().to_string().starts_with("Threads: ")));
    during(busy, || rawthread::scope(|scope| (scope.spawn(many_dumps), many_dumps()).1));
}

fn the_programs_own_handler_is_put_back() {
    extern "C" fn count(_: c_int) {
        READY.fetch_add(1, SeqCst);
    }
    handle(Signal::SIGURG, count, SaFlags::empty());
    assert!(on_thread(|| dump().to_string()).contains("thread_entry"));
    raise(Signal::SIGURG).unwrap();
    assert_eq!(READY.load(SeqCst), 1);
}

fn a_handler_that_chains_to_ours_makes_no_cycle() {
    type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut std::ffi::c_void);
    static OURS: std::sync::OnceLock<Handler> = std::sync::OnceLock::new();
    extern "C" fn chain(signal: c_int, info: *mut libc::siginfo_t, context: *mut std::ffi::c_void) {
        READY.fetch_add(1, SeqCst);
        OURS.get().unwrap()(signal, info, context);
    }
    // A thread that blocks the signal keeps the dump, and its handler, there for a while.
    let _masked = named("masked").signal_mask([libc::SIGURG]).spawn(rawthread::park).unwrap();
    let install = |handler| {
        // SAFETY: the handler is async-signal-safe.
        unsafe {
            sigaction(Signal::SIGURG, &SigAction::new(handler, SaFlags::empty(), SigSet::empty()))
        }
        .unwrap()
    };
    during(
        || drop(dump()),
        || {
            until(
                || matches!(install(SigHandler::SigDfl).handler(), SigHandler::SigAction(ours) if OURS.set(ours).is_ok()),
            )
        },
    );
    install(SigHandler::SigAction(chain));
    dump();
    raise(Signal::SIGURG).unwrap();
    assert_eq!(READY.load(SeqCst), 2);
}

fn it_returns_in_the_child_of_a_fork_made_during_a_dump() {
    let _parked = rawthread::spawn(rawthread::park);
    let dump_in_child =
        || on_thread(|| in_fork_child(|| assert!(dump().to_string().starts_with("Threads: 1\n"))));
    during(|| drop(dump()), || (0..scaled(20)).for_each(|_| dump_in_child()));
}
