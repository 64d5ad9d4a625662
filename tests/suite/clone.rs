//! `raw::clone` and `raw::clone3`: the exit signal, and what their errors say.

use std::ffi::c_void;
use std::ptr::null_mut;

use libc::{
    CLONE_DETACHED, CLONE_FS, CLONE_NEWIPC, CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWUSER, CLONE_NEWUTS,
    CLONE_PARENT, CLONE_PARENT_SETTID, CLONE_PIDFD, CLONE_SIGHAND, CLONE_SYSVSEM, CLONE_THREAD,
    CLONE_VM, SIGCHLD,
};
use nix::sys::signal::{SigSet, Signal};
use rawthread::raw::{self, CloneArgs, CloneFlags, Entry, Errno, Guard, Stack, StackSizes};

use crate::limits::drop_root;
use crate::probe::{KIB, in_fork_child};
use crate::seccomp;
use crate::support::{Case, cases, require_root};

pub const TESTS: &[Case] = cases![
    the_parent_gets_the_exit_signal,
    an_error_names_the_rule,
    rules_about_namespaces_are_named,
    an_errno_with_a_rule_is_still_its_number,
    no_rule_is_named_that_was_kept,
];

type Call = unsafe fn(&CloneArgs, Entry, *mut c_void) -> Result<u32, Errno>;
const BOTH: [Call; 2] = [raw::clone, raw::clone3];
const THREAD: i32 = CLONE_VM | CLONE_SIGHAND | CLONE_THREAD;

fn attempt(call: Call, flags: i32, exit_signal: i32) -> Result<u32, Errno> {
    extern "C" fn child(_: *mut c_void) {}
    let stack = Stack::map(StackSizes::new(64 * KIB), Guard::Mprotect).unwrap();
    let mut args =
        CloneArgs::new(CloneFlags::from_bits_retain(flags as u32), stack.layout().usable());
    args.exit_signal = exit_signal;
    std::mem::forget(stack);
    // SAFETY: the stack is never freed, and the child does nothing.
    unsafe { call(&args, child, null_mut()) }
}

#[track_caller]
fn assert_names(call: Call, flags: i32, exit_signal: i32, words: &str) {
    let errno = attempt(call, flags, exit_signal).unwrap_err();
    assert!(errno.to_string().contains(words) && format!("{errno:?}").contains(words), "{errno}");
}

fn the_parent_gets_the_exit_signal() {
    let signals = SigSet::from(Signal::SIGUSR1);
    signals.thread_block().unwrap();
    for call in BOTH {
        attempt(call, 0, libc::SIGUSR1).unwrap();
        assert_eq!(signals.wait(), Ok(Signal::SIGUSR1));
    }
}

fn an_error_names_the_rule() {
    for call in BOTH {
        for (flags, words) in [
            (CLONE_VM | CLONE_THREAD, "CLONE_THREAD needs CLONE_SIGHAND"),
            (CLONE_SIGHAND | CLONE_THREAD, "CLONE_SIGHAND needs CLONE_VM"),
            (CLONE_NEWNS | CLONE_FS, "CLONE_NEWNS cannot go with CLONE_FS"),
            (CLONE_NEWUSER | CLONE_FS, "CLONE_NEWUSER cannot go with CLONE_FS"),
            (THREAD | CLONE_NEWUSER, "CLONE_THREAD cannot go with CLONE_NEWUSER"),
            (THREAD | CLONE_NEWPID, "CLONE_THREAD cannot go with CLONE_NEWPID"),
            (CLONE_PIDFD | CLONE_DETACHED, "CLONE_DETACHED"),
        ] {
            assert_names(call, flags, 0, words);
        }
        [-1, 65, CLONE_VM].into_iter().for_each(|it| assert_names(call, 0, it, "up to 64"));
    }
    assert_names(raw::clone, CLONE_PIDFD | CLONE_PARENT_SETTID, 0, "the same word");
    assert_names(raw::clone3, SIGCHLD, 0, "not among the flags");
    assert_names(raw::clone3, THREAD, SIGCHLD, "no exit signal with CLONE_THREAD");
    let error = Stack::map(StackSizes::new(usize::MAX), Guard::Mprotect).unwrap_err();
    assert!(error.to_string().contains("larger than the address space"), "{error}");
    drop_root();
    assert_names(raw::clone, CLONE_NEWUTS, 0, "needs CAP_SYS_ADMIN");
}

fn rules_about_namespaces_are_named() {
    require_root();
    if nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWPID).is_err() {
        crate::support::skip("needs CAP_SYS_ADMIN");
    }
    assert_names(raw::clone, CLONE_NEWIPC | CLONE_SYSVSEM, 0, "CLONE_NEWIPC cannot go with");
    assert_names(raw::clone, THREAD, 0, "cannot follow an unshare");
    in_fork_child(|| assert_names(raw::clone, CLONE_PARENT, 0, "the init process"));
}

fn an_errno_with_a_rule_is_still_its_number() {
    let errno = attempt(raw::clone, CLONE_THREAD, 0).unwrap_err();
    assert!(errno.rule().is_some() && Errno::INVAL.rule().is_none());
    assert!(matches!(errno, Errno::INVAL) && errno == Errno::INVAL && errno != Errno::AGAIN);
    assert!(std::collections::HashSet::from([Errno::INVAL]).contains(&errno));
}

fn no_rule_is_named_that_was_kept() {
    seccomp::answer(libc::SYS_clone, libc::EINVAL);
    assert_eq!(attempt(raw::clone, THREAD, SIGCHLD).unwrap_err().to_string(), "os error 22");
}
