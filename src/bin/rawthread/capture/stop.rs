//! Why a traced thread stopped, and how it goes on.
//!
//! These calls go to libc because nix has no value for a real-time signal, and glibc sends one to
//! every thread on `setuid`.

#![allow(unsafe_code)]

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::{mem, ptr};

use linux_raw_sys::ptrace as linux;
use nix::errno::Errno;
use nix::sys::ptrace;
use nix::unistd::Pid;
use syscalls::Sysno;

use super::event::Delivery;
use crate::event::Outcome;

/// Why a thread needs attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// It enters or leaves a system call.
    Syscall,
    /// It has made a thread or a process.
    Cloned,
    Executed,
    Exiting,
    /// It is about to receive this signal.
    Signal(i32),
    /// Its process was stopped, as by Ctrl-Z.
    Suspended,
    /// It is new, or its process was continued.
    Paused,
    Gone(ExitStatus),
}

/// Where in a system call a thread has stopped.
pub enum Syscall {
    Entry { number: u64, args: [u64; 6] },
    Exit(Outcome),
    Foreign,
}

impl Stop {
    pub fn from_status(status: i32) -> Self {
        const SYSCALL_TRAP: i32 = libc::SIGTRAP | 0x80;
        if !libc::WIFSTOPPED(status) {
            return Self::Gone(ExitStatus::from_raw(status));
        }
        match (status as u32 >> 16, libc::WSTOPSIG(status)) {
            (0, SYSCALL_TRAP) => Self::Syscall,
            (0, signal) => Self::Signal(signal),
            (linux::PTRACE_EVENT_STOP, libc::SIGTRAP) => Self::Paused,
            (linux::PTRACE_EVENT_STOP, _) => Self::Suspended,
            (linux::PTRACE_EVENT_EXEC, _) => Self::Executed,
            (linux::PTRACE_EVENT_EXIT, _) => Self::Exiting,
            _ => Self::Cloned,
        }
    }

    /// Lets `tid` do what it would have done untraced, up to its next system call.
    pub fn resume(self, tid: Pid) {
        self.resume_with(linux::PTRACE_SYSCALL, tid);
    }

    /// The same, with no stop at system calls.
    pub fn resume_unwatched(self, tid: Pid) {
        self.resume_with(linux::PTRACE_CONT, tid);
    }

    fn resume_with(self, request: u32, tid: Pid) {
        let (request, signal) = match self {
            Self::Gone(_) => return,
            Self::Suspended => (linux::PTRACE_LISTEN, 0),
            Self::Signal(signal) => (request, signal as usize),
            _ => (request, 0),
        };
        let_run(request, tid, signal);
    }

    /// The same, for good.
    pub fn detach(self, tid: Pid) {
        let signal = if let Self::Signal(signal) = self { signal as usize } else { 0 };
        let_run(linux::PTRACE_DETACH, tid, signal);
    }
}

fn let_run(request: u32, tid: Pid, signal: usize) {
    // SAFETY: no request that lets a thread run touches memory. They fail only if the thread has been
    // killed, which the next wait reports.
    unsafe { libc::ptrace(request as _, tid.as_raw(), ptr::null_mut::<u8>(), signal) };
}

/// Fails if a kill has moved `tid` on to its last stop, which a wait will report. There is no way back
/// from there, so whatever was read of it before this check was of the earlier stop.
pub fn still_stopped(tid: Pid) -> nix::Result<libc::siginfo_t> {
    let info = ptrace::getsiginfo(tid)?;
    let is_last = info.si_signo == libc::SIGTRAP && info.si_code >> 8 == libc::PTRACE_EVENT_EXIT;
    if is_last { Err(Errno::ESRCH) } else { Ok(info) }
}

/// The thread that `tid`'s stop is about: a clone's child, or an exec's caller.
pub fn other_thread(tid: Pid) -> nix::Result<Pid> {
    let message = ptrace::getevent(tid)?;
    // The message of a last stop is an exit status.
    still_stopped(tid)?;
    Ok(Pid::from_raw(message as i32))
}

/// Whether a thread that sleeps in `call` can be woken without a trace: the kernel makes the call
/// again, with what is left of its timeout. Others may fail, or stop halfway, as a `write` does.
pub fn is_safe_to_wake(call: Sysno) -> bool {
    const RESUMED: [&str; 11] = [
        "futex",
        "nanosleep",
        "clock_nanosleep",
        "poll",
        "ppoll",
        "select",
        "pselect6",
        "pause",
        "rt_sigsuspend",
        "wait4",
        "waitid",
    ];
    // By name, since aarch64 lacks some of them.
    RESUMED.contains(&call.name())
}

/// Whether a thread that sleeps in `call` can be woken with no more harm than a timeout that begins
/// anew. That takes our starting a failed call again, which only x86_64 allows; and a call that
/// moves data may return with part of it.
pub fn can_be_woken(call: Sysno) -> bool {
    let moves_data = ["write", "send", "recv", "splice"].iter().any(|it| call.name().contains(it));
    is_safe_to_wake(call)
        || call == Sysno::restart_syscall
        || cfg!(target_arch = "x86_64") && !moves_data
}

/// The signal that `tid` is about to receive.
pub fn delivery(tid: Pid) -> nix::Result<Delivery> {
    use libc::{SI_KERNEL, SI_QUEUE, SI_USER, SIGBUS, SIGFPE, SIGILL, SIGSEGV};
    let info = still_stopped(tid)?;
    let (signal, code) = (info.si_signo, info.si_code);
    // SAFETY: every member of the union holds only integers. `code` says which has a meaning.
    let (sender, address) = unsafe { (info.si_pid(), info.si_addr() as u64) };
    let is_fault = [SIGSEGV, SIGBUS, SIGILL, SIGFPE].contains(&signal) && code > 0;
    let is_own = || Path::new(&format!("/proc/{sender}/task/{tid}")).exists();
    Ok(Delivery {
        signal,
        is_from_outside: matches!(code, SI_USER | SI_QUEUE) && !is_own(),
        address: (is_fault && code != SI_KERNEL).then_some(address),
    })
}

impl Syscall {
    /// The call at which `tid` has stopped.
    pub fn of(tid: Pid) -> nix::Result<Self> {
        #[cfg(target_arch = "x86_64")]
        const NATIVE: u32 = linux::AUDIT_ARCH_X86_64;
        #[cfg(target_arch = "aarch64")]
        const NATIVE: u32 = linux::AUDIT_ARCH_AARCH64;

        // SAFETY: the struct holds only integers.
        let mut info: linux::ptrace_syscall_info = unsafe { mem::zeroed() };
        let (request, size) = (linux::PTRACE_GET_SYSCALL_INFO, size_of_val(&info));
        // SAFETY: the kernel writes at most `size` bytes.
        Errno::result(unsafe { libc::ptrace(request as _, tid.as_raw(), size, &raw mut info) })?;
        // SAFETY: both members hold only integers, and all their bytes are initialised.
        let (entry, exit) = unsafe { (info.__bindgen_anon_1.entry, info.__bindgen_anon_1.exit) };
        Ok(match info.op.into() {
            // A kill has moved it on to its last stop.
            linux::PTRACE_SYSCALL_INFO_NONE => return Err(Errno::ESRCH),
            _ if info.arch != NATIVE => Self::Foreign,
            linux::PTRACE_SYSCALL_INFO_ENTRY => Self::Entry { number: entry.nr, args: entry.args },
            _ if exit.is_error != 0 => Self::Exit(Err(-exit.rval as i32)),
            _ => Self::Exit(Ok(exit.rval as u64)),
        })
    }
}
