//! Living with other handlers, and the stack that they run on.

use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::os::unix::process::ExitStatusExt;
use std::{mem, ptr};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction, signal};
use rawthread::overflow::{catch, handle_fault};
use rawthread::stack;

use super::{plunge, recurse};
use crate::probe::{KIB, handle, on, on_thread, readable, small, use_stack};
use crate::support::{Case, cases, program, run};

pub const TESTS: &[Case] = cases![
    a_null_dereference_kills_by_sigsegv,
    it_reaches_the_handler_that_was_there_before,
    a_one_shot_handler_stays_one_shot,
    a_later_handler_can_let_us_go_first,
    a_std_thread_still_gets_stds_message,
    a_stray_sigsegv_does_not_take_our_handler_away,
    the_signal_stack_holds_a_frame_and_the_budget,
    overrunning_the_signal_stack_faults,
    a_library_may_bring_its_own_signal_stack,
];

fn dereference_null() {
    // SAFETY: it is not; the test is that the process dies of it.
    unsafe { black_box(ptr::without_provenance::<u8>(8)).read_volatile() };
}

extern "C" fn exit_with_7(_: c_int) {
    // SAFETY: it ends the process.
    unsafe { libc::_exit(7) }
}

#[track_caller]
fn assert_dies_by_sigsegv(body: fn()) {
    let outcome = run(&mut program(body));
    assert_eq!((outcome.status.signal(), &*outcome.stderr), (Some(libc::SIGSEGV), ""), "{outcome}");
}

fn a_null_dereference_kills_by_sigsegv() {
    // With std's handler before ours, on either kind of thread, and with none.
    assert_dies_by_sigsegv(|| on_thread(dereference_null));
    assert_dies_by_sigsegv(|| (on_thread(|| ()), dereference_null()).1);
    assert_dies_by_sigsegv(|| {
        // SAFETY: the default action runs no code.
        unsafe { signal(Signal::SIGSEGV, SigHandler::SigDfl) }.unwrap();
        on_thread(dereference_null);
    });
}

fn it_reaches_the_handler_that_was_there_before() {
    let body = || {
        handle(Signal::SIGSEGV, exit_with_7, SaFlags::empty());
        on(small(), || catch(recurse)).unwrap_err();
        println!("recovered");
        on_thread(dereference_null);
    };
    let outcome = run(&mut program(body));
    assert_eq!((outcome.status.code(), &*outcome.stdout), (Some(7), "recovered\n"));
}

fn a_one_shot_handler_stays_one_shot() {
    extern "C" fn just_return(_: c_int) {}
    assert_dies_by_sigsegv(|| {
        handle(Signal::SIGSEGV, just_return, SaFlags::SA_RESETHAND);
        on_thread(dereference_null);
    });
}

fn a_later_handler_can_let_us_go_first() {
    extern "C" fn handler(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
        // SAFETY: these are a handler's arguments.
        if !unsafe { handle_fault(signal, info, context) } {
            exit_with_7(signal);
        }
    }
    let body = || {
        on_thread(|| ());
        let action =
            SigAction::new(SigHandler::SigAction(handler), SaFlags::SA_ONSTACK, SigSet::empty());
        // SAFETY: the handler is async-signal-safe.
        unsafe { sigaction(Signal::SIGSEGV, &action) }.unwrap();
        on(small(), || catch(recurse)).unwrap_err();
        println!("recovered");
        on_thread(dereference_null);
    };
    let outcome = run(&mut program(body));
    assert_eq!((outcome.status.code(), &*outcome.stdout), (Some(7), "recovered\n"));
}

fn a_std_thread_still_gets_stds_message() {
    super::require_stds_signal_stack();
    let outcome = run(&mut program(|| _ = on_thread(|| std::thread::spawn(plunge).join())));
    assert_eq!(outcome.status.signal(), Some(libc::SIGABRT));
    assert!(outcome.stderr.contains("fatal runtime error: stack overflow"), "{outcome}");
}

fn a_stray_sigsegv_does_not_take_our_handler_away() {
    on(small(), || {
        raise(Signal::SIGSEGV).unwrap();
        catch(recurse).unwrap_err();
    });
}

fn the_signal_stack_holds_a_frame_and_the_budget() {
    extern "C" fn use_most_of_the_budget(_: c_int) {
        use_stack(60 * KIB);
    }
    handle(Signal::SIGUSR1, use_most_of_the_budget, SaFlags::SA_ONSTACK);
    on(small().stack_size(0), || {
        // SAFETY: both only read.
        let (registered, frame) = unsafe {
            let mut registered = mem::zeroed();
            libc::sigaltstack(ptr::null(), &mut registered);
            (registered, libc::getauxval(libc::AT_MINSIGSTKSZ) as usize)
        };
        assert!(registered.ss_size >= frame + 64 * KIB);
        assert_eq!(registered.ss_sp.addr(), stack::layout().unwrap().signal_stack().start);
        assert!(!readable(registered.ss_sp.addr() - 1));
        raise(Signal::SIGUSR1).unwrap();
    });
}

fn overrunning_the_signal_stack_faults() {
    extern "C" fn overrun(_: c_int) {
        use_stack(stack::layout().unwrap().signal_stack().len() + 32 * KIB);
    }
    assert_dies_by_sigsegv(|| {
        handle(Signal::SIGUSR1, overrun, SaFlags::SA_ONSTACK);
        on_thread(|| raise(Signal::SIGUSR1)).unwrap();
    });
}

fn a_library_may_bring_its_own_signal_stack() {
    on(small(), || {
        let memory = vec![0u8; 256 * KIB].leak();
        let stack =
            libc::stack_t { ss_sp: memory.as_mut_ptr().cast(), ss_flags: 0, ss_size: memory.len() };
        // SAFETY: the memory is never freed.
        assert_eq!(unsafe { libc::sigaltstack(&stack, ptr::null_mut()) }, 0);
        catch(recurse).unwrap_err();
    });
}
