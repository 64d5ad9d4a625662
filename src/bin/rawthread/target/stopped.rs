//! A traced thread's memory and registers.

#![allow(unsafe_code)]

use std::io::IoSliceMut;

use nix::errno::Errno;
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

impl Stopped {
    /// Why `address` cannot be read, if it cannot.
    pub fn refusal_at(&self, address: u64) -> Option<Errno> {
        let remote = RemoteIoVec { base: address as usize, len: 1 };
        process_vm_readv(self.0, &mut [IoSliceMut::new(&mut [0])], &[remote]).err()
    }
}

/// Whether a call's `result` is `EINTR`, or one of the kernel's codes for starting it again.
fn is_interruption(result: u64) -> bool {
    let errno = result.wrapping_neg();
    errno == libc::EINTR as u64 || (512..=516).contains(&errno)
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

    /// The number and the arguments of the call that the thread has stopped in the middle of.
    pub fn current_call(&self) -> Option<(u64, [u64; 6])> {
        /// A 32-bit program has another, and other numbers for its calls.
        const CODE_SEGMENT: u64 = 0x33;
        let all = nix::sys::ptrace::getregs(self.0).ok().filter(|all| all.cs == CODE_SEGMENT)?;
        Some((all.orig_rax, [all.rdi, all.rsi, all.rdx, all.r10, all.r8, all.r9]))
    }

    /// The call that the thread was woken from, to be stopped or killed.
    pub fn interrupted_call(&self) -> Option<(u64, [u64; 6])> {
        let result = nix::sys::ptrace::getregs(self.0).ok()?.rax;
        self.current_call().filter(|_| is_interruption(result))
    }

    /// To stop a thread, the kernel wakes it from its system call. Most calls then start again by
    /// themselves, but some, such as `epoll_wait`, would fail with `EINTR`, though no signal came.
    pub fn restart_interrupted_call(&self) -> nix::Result<()> {
        use nix::sys::ptrace::{getregs, setregs};
        /// The kernel's code for "start again, unless a handler runs".
        const ERESTARTNOHAND: i64 = 514;
        let mut all = getregs(self.0)?;
        // `close` alone has done its work when it fails so.
        let may_repeat = all.orig_rax as i64 >= 0 && all.orig_rax != libc::SYS_close as u64;
        if all.rax == -libc::EINTR as u64 && may_repeat {
            all.rax = -ERESTARTNOHAND as u64;
            setregs(self.0, all)?;
        }
        Ok(())
    }
}

#[cfg(target_arch = "aarch64")]
const NT_PRSTATUS: usize = 1;

#[cfg(target_arch = "aarch64")]
impl Stopped {
    pub fn registers(&self) -> Option<Registers> {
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

    /// The number and the arguments of the call that the thread has stopped in the middle of.
    pub fn current_call(&self) -> Option<(u64, [u64; 6])> {
        const NT_ARM_SYSTEM_CALL: usize = 0x404;
        // A 32-bit program has no such thread pointer, and other numbers for its calls.
        self.registers()?;
        let [number] = self.register_set(NT_ARM_SYSTEM_CALL)?;
        Some((number, self.register_set(NT_PRSTATUS)?))
    }

    /// The call that the thread was woken from, to be stopped or killed.
    pub fn interrupted_call(&self) -> Option<(u64, [u64; 6])> {
        const SVC: i32 = 0xd400_0001_u32 as i32;
        let [args @ .., _, _, number] = self.register_set::<9>(NT_PRSTATUS)?;
        let instruction = self.registers()?.instruction;
        // To start a call again, the kernel puts the thread back on it, with its arguments.
        if self.int(instruction) == Some(SVC) {
            return Some((number, args));
        }
        let was_in_call = self.int(instruction.wrapping_sub(4)) == Some(SVC);
        // The result has taken the place of the first argument, which `/proc` may still have.
        let original = || super::proc::sleeping_call(self.0.as_raw()).map_or(args, |call| call.1);
        (was_in_call && is_interruption(args[0])).then(|| (number, original()))
    }

    /// Nothing can be done: `EINTR` has already taken the place of the call's first argument.
    pub fn restart_interrupted_call(&self) -> nix::Result<()> {
        Ok(())
    }

    /// nix lacks the set with the thread pointer, and on musl all of them.
    pub fn register_set<const N: usize>(&self, set: usize) -> Option<[u64; N]> {
        let mut words = [[0; 8]; N];
        let mut buffer = IoSliceMut::new(words.as_flattened_mut());
        // SAFETY: an `IoSliceMut` is an `iovec`, and the kernel writes no more than it spans.
        let result =
            unsafe { libc::ptrace(libc::PTRACE_GETREGSET, self.0.as_raw(), set, &raw mut buffer) };
        (result == 0).then(|| words.map(u64::from_ne_bytes))
    }
}
