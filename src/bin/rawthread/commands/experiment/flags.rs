//! The five flags that make a thread, one at a time.

#![allow(unsafe_code)]

use std::{env, mem, process, ptr};

use anyhow::Result;
use linux_raw_sys::general::{__NR_chdir, __NR_dup, __NR_getpid, __NR_rt_sigaction};
use nix::errno::Errno;
use rawthread::raw::{CloneFlags, syscall};

use super::task;
use super::trial::Experiment;
use super::trial::Trial::{With, Without};

const ALL: CloneFlags = CloneFlags::MINIMAL;

pub const NO_VM: Experiment = Experiment {
    name: "no-vm",
    setup: "The thread stores 42 in a variable that held 0.",
    trials: &[
        With("CLONE_VM", || store(ALL)),
        Without("CLONE_VM", || store(ALL - CloneFlags::VM)),
        Without("VM, SIGHAND, THREAD", || store(CloneFlags::FS | CloneFlags::FILES)),
    ],
};

pub const NO_FS: Experiment = Experiment {
    name: "no-fs",
    setup: "The thread changes directory, from / to /proc.",
    trials: &[
        With("CLONE_FS", || change_directory(ALL)),
        Without("CLONE_FS", || change_directory(ALL - CloneFlags::FS)),
    ],
};

pub const NO_FILES: Experiment = Experiment {
    name: "no-files",
    setup: "The thread opens a descriptor, and its creator tries to use it.",
    trials: &[
        With("CLONE_FILES", || open_descriptor(ALL)),
        Without("CLONE_FILES", || open_descriptor(ALL - CloneFlags::FILES)),
    ],
};

pub const NO_SIGHAND: Experiment = Experiment {
    name: "no-sighand",
    setup: "The thread sets SIGUSR1 to be ignored.",
    trials: &[
        With("CLONE_SIGHAND", || ignore_signal(ALL)),
        Without("CLONE_SIGHAND", || ignore_signal(ALL - CloneFlags::SIGHAND)),
        Without("SIGHAND, THREAD", || {
            ignore_signal(ALL - CloneFlags::SIGHAND - CloneFlags::THREAD)
        }),
    ],
};

pub const NO_THREAD: Experiment = Experiment {
    name: "no-thread",
    setup: "The thread asks for its pid.",
    trials: &[
        With("CLONE_THREAD", || ask_pid(ALL)),
        Without("CLONE_THREAD", || ask_pid(ALL - CloneFlags::THREAD)),
    ],
};

fn store(flags: CloneFlags) -> Result<String> {
    let mut variable = 0;
    // SAFETY: the body only stores.
    let ran = unsafe { task::run(flags, || variable = 42) };
    ran.map(|()| format!("the creator reads {variable}")).or_else(refusal)
}

fn change_directory(flags: CloneFlags) -> Result<String> {
    env::set_current_dir("/")?;
    // SAFETY: the body makes one raw call, with a constant string.
    unsafe { task::run(flags, || _ = syscall(__NR_chdir, [c"/proc".as_ptr() as usize])) }?;
    Ok(format!("the creator is in {}", env::current_dir()?.display()))
}

fn open_descriptor(flags: CloneFlags) -> Result<String> {
    let mut opened = Ok(0);
    // SAFETY: the body makes one raw call, which touches no memory.
    unsafe { task::run(flags, || opened = syscall(__NR_dup, [1])) }?;
    let descriptor = opened? as i32;
    // SAFETY: the call only asks.
    Ok(match Errno::result(unsafe { libc::fcntl(descriptor, libc::F_GETFD) }) {
        Ok(_) => format!("descriptor {descriptor} is open in the creator"),
        Err(errno) => format!("descriptor {descriptor} gives the creator {errno:?}"),
    })
}

fn ignore_signal(flags: CloneFlags) -> Result<String> {
    set_ignored(false);
    // SAFETY: the body makes one raw call.
    let ran = unsafe { task::run(flags, || set_ignored(true)) };
    let action = if is_ignored() { "ignores it too" } else { "would still die of it" };
    ran.map(|()| format!("the creator {action}")).or_else(refusal)
}

/// Has `SIGUSR1` ignored, or gives it the default action.
pub fn set_ignored(ignored: bool) {
    // The kernel's struct: handler, flags, restorer and mask.
    let action = [if ignored { libc::SIG_IGN } else { libc::SIG_DFL }, 0, 0, 0];
    let arguments = [libc::SIGUSR1 as usize, &raw const action as usize, 0, 8];
    // SAFETY: neither action runs any code.
    let _ = unsafe { syscall(__NR_rt_sigaction, arguments) };
}

pub fn is_ignored() -> bool {
    // SAFETY: the call only fills in the struct, which holds only integers and pointers.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGUSR1, ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

fn ask_pid(flags: CloneFlags) -> Result<String> {
    let mut pid = Ok(0);
    // SAFETY: the body makes one raw call, which touches no memory.
    unsafe { task::run(flags, || pid = syscall(__NR_getpid, [])) }?;
    Ok(match (pid? as u32, process::id()) {
        (child, creator) if child == creator => format!("it gets {child}, as its creator does"),
        (child, creator) => format!("it gets {child} and its creator {creator}: another process"),
    })
}

/// The kernel's refusal is an observation, not a failure.
pub fn refusal(error: anyhow::Error) -> Result<String> {
    Ok(error.downcast::<task::Refused>()?.to_string())
}
