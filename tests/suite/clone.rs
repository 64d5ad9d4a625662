//! `raw::clone` and `raw::clone3`: their fields, and the rules that their arguments can break.

use std::ffi::c_void;
use std::ptr::null_mut;

use libc::{
    CLONE_DETACHED, CLONE_FS, CLONE_NEWIPC, CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWUSER, CLONE_NEWUTS,
    CLONE_PARENT, CLONE_PARENT_SETTID, CLONE_PIDFD, CLONE_SIGHAND, CLONE_SYSVSEM, CLONE_THREAD,
    CLONE_VM, SIGCHLD,
};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use rawthread::raw::CloneCall::{Clone, Clone3};
use rawthread::raw::{
    self, Clone3Flags, CloneArgs, CloneCall, CloneFlags, Errno, Guard, Stack, StackSizes,
};

use crate::limits::drop_root;
use crate::probe::{KIB, in_fork_child};
use crate::seccomp;
use crate::support::{Case, cases, require_root};

pub const TESTS: &[Case] = cases![
    the_parent_gets_the_exit_signal,
    an_error_names_the_rule,
    rules_about_namespaces_are_named,
    a_pidfd_leads_to_the_child,
    clone3_gives_the_id_that_is_asked_for,
    clone3_clears_handlers_and_takes_a_cgroup,
    no_rule_is_named_that_was_kept,
];

const BOTH: [CloneCall; 2] = [Clone, Clone3];
const THREAD: i32 = CLONE_VM | CLONE_SIGHAND | CLONE_THREAD;

fn arguments(flags: i32, exit_signal: i32) -> CloneArgs {
    let stack = Stack::map(StackSizes::new(64 * KIB), Guard::Mprotect).unwrap();
    let mut args =
        CloneArgs::new(CloneFlags::from_bits_retain(flags as u32), stack.layout().usable());
    args.exit_signal = exit_signal;
    std::mem::forget(stack);
    args
}

/// The child sends itself `SIGUSR2`, if its `argument` is not null.
fn make(call: CloneCall, args: &CloneArgs, argument: *mut c_void) -> Result<u32, Errno> {
    extern "C" fn child(argument: *mut c_void) {
        if !argument.is_null() {
            // SAFETY: the call takes only numbers.
            let _ = unsafe {
                raw::syscall(raw::linux::__NR_tkill, [raw::tid() as usize, libc::SIGUSR2 as usize])
            };
        }
    }
    let call = if call == Clone { raw::clone } else { raw::clone3 };
    // SAFETY: the stack is never freed, and the child uses no thread-local.
    unsafe { call(args, child, argument) }
}

fn attempt(call: CloneCall, flags: i32, exit_signal: i32) -> Result<u32, Errno> {
    make(call, &arguments(flags, exit_signal), null_mut())
}

#[track_caller]
fn assert_breaks(call: CloneCall, args: &CloneArgs, words: &str) {
    let rule = args.broken_rule(call, make(call, args, null_mut()).unwrap_err());
    assert!(rule.is_some_and(|rule| rule.contains(words)), "{rule:?}");
}

#[track_caller]
fn assert_names(call: CloneCall, flags: i32, exit_signal: i32, words: &str) {
    assert_breaks(call, &arguments(flags, exit_signal), words);
}

fn reap(pid: u32) -> WaitStatus {
    waitpid(Pid::from_raw(pid as i32), Some(WaitPidFlag::__WALL)).unwrap()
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
    assert_names(Clone, CLONE_PIDFD | CLONE_PARENT_SETTID, 0, "the same word");
    assert_names(Clone3, SIGCHLD, 0, "not among the flags");
    assert_names(Clone3, THREAD, SIGCHLD, "no exit signal with CLONE_THREAD");
    let error = Stack::map(StackSizes::new(usize::MAX), Guard::Mprotect).unwrap_err();
    assert!(error.to_string().contains("larger than the address space"), "{error}");
    drop_root();
    assert_names(Clone, CLONE_NEWUTS, 0, "needs CAP_SYS_ADMIN");
}

fn rules_about_namespaces_are_named() {
    require_root();
    if nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWPID).is_err() {
        crate::support::skip("needs CAP_SYS_ADMIN");
    }
    assert_names(Clone, CLONE_NEWIPC | CLONE_SYSVSEM, 0, "CLONE_NEWIPC cannot go with");
    assert_names(Clone, THREAD, 0, "cannot follow an unshare");
    in_fork_child(|| assert_names(Clone, CLONE_PARENT, 0, "the init process"));
}

fn a_pidfd_leads_to_the_child() {
    for call in BOTH {
        let (mut args, mut pidfd) = (arguments(CLONE_PIDFD, 0), -1);
        args.pidfd = &raw mut pidfd;
        let pid = make(call, &args, null_mut()).unwrap();
        let about = std::fs::read_to_string(format!("/proc/self/fdinfo/{pidfd}")).unwrap();
        assert!(about.contains(&format!("Pid:\t{pid}\n")), "{about}");
        reap(pid);
    }
}

fn clone3_gives_the_id_that_is_asked_for() {
    require_root();
    if nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWPID).is_err() {
        crate::support::skip("needs CAP_SYS_ADMIN");
    }
    // In a namespace of our own, no one else takes ids.
    in_fork_child(|| {
        let mut args = arguments(0, 0);
        args.set_tid = &[77];
        assert_breaks(Clone, &args, "only clone3");
        assert_eq!(make(Clone3, &args, null_mut()), Ok(77));
        assert_breaks(Clone3, &args, "in use");
    });
}

fn clone3_clears_handlers_and_takes_a_cgroup() {
    extern "C" fn survive(_: i32) {}
    // SAFETY: the handler does nothing.
    unsafe { libc::signal(libc::SIGUSR2, survive as *const () as usize) };
    let mut args = arguments(0, 0);
    let end = |args: &CloneArgs| reap(make(Clone3, args, std::ptr::dangling_mut()).unwrap());
    assert!(matches!(end(&args), WaitStatus::Exited(_, 0)));
    args.clone3_flags = Clone3Flags::CLEAR_SIGHAND;
    assert!(matches!(end(&args), WaitStatus::Signaled(_, Signal::SIGUSR2, _)));
    args.flags = CloneFlags::VM | CloneFlags::SIGHAND;
    assert_breaks(Clone3, &args, "CLONE_CLEAR_SIGHAND cannot go with");

    // The kernel looks at the descriptor: one that cannot be is invalid, and a file is no cgroup.
    (args.flags, args.clone3_flags) = (CloneFlags::empty(), Clone3Flags::INTO_CGROUP);
    for (descriptor, errno) in [(-1, libc::EINVAL), (libc::STDIN_FILENO, libc::EBADF)] {
        args.cgroup = descriptor;
        assert_eq!(make(Clone3, &args, null_mut()).unwrap_err().code(), errno);
    }
}

fn no_rule_is_named_that_was_kept() {
    seccomp::answer(libc::SYS_clone, libc::EINVAL);
    let errno = attempt(Clone, THREAD, SIGCHLD).unwrap_err();
    assert_eq!(arguments(THREAD, SIGCHLD).broken_rule(Clone, errno), None);
}
