//! Which of the kernel's rules refused a `clone`. It has many, and one error number for most.
//!
//! They are looked at only after a refusal, so a kernel that drops one is not held to it.

use core::ffi::CStr;

use linux_raw_sys::errno::EPERM;
use linux_raw_sys::general::{
    __NR_getpid, __NR_readlinkat, AT_FDCWD, CLONE_DETACHED, CLONE_FS, CLONE_NEWCGROUP,
    CLONE_NEWIPC, CLONE_NEWNET, CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWTIME, CLONE_NEWUSER,
    CLONE_NEWUTS, CLONE_PARENT, CLONE_PARENT_SETTID, CLONE_PIDFD, CLONE_SIGHAND, CLONE_SYSVSEM,
    CLONE_THREAD, CLONE_VM, CSIGNAL, clone_args,
};

use super::rule::Rule;
use super::{Errno, syscall};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Call {
    Clone,
    Clone3,
}

/// `errno`, with the first rule that gives it and that `args` break.
#[cold]
pub(super) fn explain(errno: Errno, call: Call, args: &clone_args) -> Errno {
    let rule = match errno {
        Errno::INVAL => invalid(call, args),
        _ if errno.code() == EPERM as i32 => forbidden(call, args.flags as u32),
        _ => None,
    };
    rule.map_or(errno, |rule| errno.because(rule))
}

/// In the order in which `kernel/fork.c` checks them.
fn invalid(call: Call, args: &clone_args) -> Option<Rule> {
    let all = |flags| args.flags as u32 & flags == flags;
    let any = |flags| args.flags as u32 & flags != 0;
    let is_3 = call == Call::Clone3;
    let rules = [
        (is_3 && any(CSIGNAL & !CLONE_NEWTIME), Rule::SignalInFlags),
        (is_3 && any(CLONE_DETACHED), Rule::Detached),
        (is_3 && any(CLONE_THREAD | CLONE_PARENT) && args.exit_signal != 0, Rule::SignalOfThread),
        (is_3 && (args.stack == 0) != (args.stack_size == 0), Rule::HalfAStack),
        (!is_3 && all(CLONE_PIDFD | CLONE_PARENT_SETTID), Rule::PidfdAndTid),
        (all(CLONE_NEWNS | CLONE_FS), Rule::MountsAndFs),
        (all(CLONE_NEWUSER | CLONE_FS), Rule::UsersAndFs),
        (any(CLONE_THREAD) && !any(CLONE_SIGHAND), Rule::ThreadAlone),
        (any(CLONE_SIGHAND) && !any(CLONE_VM), Rule::SighandAlone),
        (any(CLONE_PARENT) && is_init(), Rule::SiblingOfInit),
        (all(CLONE_THREAD | CLONE_NEWUSER), Rule::ThreadAndUsers),
        (all(CLONE_THREAD | CLONE_NEWPID), Rule::ThreadAndPids),
        (any(CLONE_THREAD) && children_get_other_pids(), Rule::ThreadAfterUnshare),
        (all(CLONE_PIDFD | CLONE_DETACHED), Rule::PidfdAndDetached),
        (all(CLONE_NEWIPC | CLONE_SYSVSEM), Rule::IpcAndSysvsem),
        // Last, since a newer kernel allows it.
        (all(CLONE_PIDFD | CLONE_THREAD), Rule::PidfdOfThread),
    ];
    rules.into_iter().find_map(|(is_broken, rule)| is_broken.then_some(rule))
}

fn forbidden(call: Call, flags: u32) -> Option<Rule> {
    // To `clone`, that bit is part of the exit signal.
    let time = if call == Call::Clone3 { CLONE_NEWTIME } else { 0 };
    let others =
        CLONE_NEWNS | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWCGROUP;
    if flags & CLONE_NEWUSER != 0 {
        return Some(Rule::NoUserNamespace);
    }
    (flags & (others | time) != 0).then_some(Rule::NoPrivilege)
}

fn is_init() -> bool {
    // SAFETY: getpid only returns a number.
    unsafe { syscall(__NR_getpid, []) == Ok(1) }
}

fn children_get_other_pids() -> bool {
    let namespace = |link: &CStr| {
        let mut name = [0u8; 32];
        let arguments =
            [AT_FDCWD as usize, link.as_ptr() as usize, name.as_mut_ptr() as usize, name.len()];
        // SAFETY: the kernel writes no more than the length given.
        unsafe { syscall(__NR_readlinkat, arguments) }.ok().map(|_| name)
    };
    namespace(c"/proc/thread-self/ns/pid") != namespace(c"/proc/thread-self/ns/pid_for_children")
}
