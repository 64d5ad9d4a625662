//! A traced thread's memory and registers.

use std::io::IoSliceMut;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use crate::event::{Memory, Registers};

/// A thread under ptrace. Its memory can be read even while it runs.
pub struct Stopped(pub Pid);

impl Memory for Stopped {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let remote = RemoteIoVec { base: address as usize, len: buffer.len() };
        process_vm_readv(self.0, &mut [IoSliceMut::new(buffer)], &[remote]).unwrap_or(0)
    }
}

#[cfg(target_arch = "x86_64")]
impl Stopped {
    pub fn registers(&self) -> Option<Registers> {
        let all = nix::sys::ptrace::getregs(self.0).ok()?;
        Some(Registers {
            instruction: all.rip,
            stack_pointer: all.rsp,
            frame_pointer: all.rbp,
            link: None,
            thread_pointer: all.fs_base,
            go_entry: all.r12,
            entry: all.rbx,
        })
    }

    /// To stop a thread, the kernel wakes it from its system call. Most calls then start again by
    /// themselves, but these few would fail with `EINTR`, though no signal came.
    pub fn restart_interrupted_call(&self) -> nix::Result<()> {
        use nix::sys::ptrace::{getregs, setregs};
        use syscalls::Sysno::{self, *};
        /// The kernel's code for "start again, unless a handler runs".
        const ERESTARTNOHAND: i64 = 514;
        const WAITS: [Sysno; 7] = [
            epoll_wait,
            epoll_pwait,
            epoll_pwait2,
            rt_sigtimedwait,
            semop,
            semtimedop,
            io_getevents,
        ];
        const ON_SOCKETS_WITH_TIMEOUTS: [Sysno; 12] = [
            accept, accept4, read, readv, recvfrom, recvmsg, recvmmsg, write, writev, sendto,
            sendmsg, sendmmsg,
        ];
        let mut all = getregs(self.0)?;
        let mut calls = WAITS.iter().chain(&ON_SOCKETS_WITH_TIMEOUTS);
        if all.rax == -libc::EINTR as u64 && calls.any(|call| call.id() as u64 == all.orig_rax) {
            all.rax = -ERESTARTNOHAND as u64;
            setregs(self.0, all)?;
        }
        Ok(())
    }
}

#[cfg(target_arch = "aarch64")]
impl Stopped {
    pub fn registers(&self) -> Option<Registers> {
        const NT_PRSTATUS: usize = 1;
        const NT_ARM_TLS: usize = 0x401;
        let [general @ .., stack_pointer, instruction] = self.register_set::<33>(NT_PRSTATUS)?;
        let [thread_pointer] = self.register_set(NT_ARM_TLS)?;
        Some(Registers {
            instruction,
            stack_pointer,
            frame_pointer: general[29],
            link: Some(general[30]),
            thread_pointer,
            go_entry: general[12],
            entry: general[10],
        })
    }

    /// Nothing can be done: `EINTR` has already taken the place of the call's first argument.
    pub fn restart_interrupted_call(&self) -> nix::Result<()> {
        Ok(())
    }

    /// nix lacks the set with the thread pointer, and on musl all of them.
    fn register_set<const N: usize>(&self, set: usize) -> Option<[u64; N]> {
        let mut words = [[0; 8]; N];
        let mut buffer = IoSliceMut::new(words.as_flattened_mut());
        // SAFETY: an `IoSliceMut` is an `iovec`, and the kernel writes no more than it spans.
        let result =
            unsafe { libc::ptrace(libc::PTRACE_GETREGSET, self.0.as_raw(), set, &raw mut buffer) };
        (result == 0).then(|| words.map(u64::from_ne_bytes))
    }
}
