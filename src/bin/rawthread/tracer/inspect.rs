//! Reads a traced thread's registers, memory and name.

use std::fs::File;
use std::io::{IoSliceMut, Read};

use nix::errno::Errno;
use nix::sys::ptrace;
use nix::sys::signal::kill;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use crate::event::{CloneRequest, FirstInstruction, Memory, Tid};

/// A thread that is stopped under ptrace.
pub struct Stopped(pub Pid);

impl Memory for Stopped {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let remote = RemoteIoVec { base: address as usize, len: buffer.len() };
        process_vm_readv(self.0, &mut [IoSliceMut::new(buffer)], &[remote]).unwrap_or(0)
    }
}

impl Stopped {
    pub fn exists(&self) -> bool {
        kill(self.0, None) != Err(Errno::ESRCH)
    }

    /// What `creator` prepared for this new thread. `None` if either has been killed.
    pub fn first_instruction(
        &self,
        creator: &Self,
        request: &CloneRequest,
    ) -> Option<FirstInstruction> {
        let (stack_pointer, thread_pointer) = self.pointers()?;
        let (_, creator_thread_pointer) = creator.pointers()?;
        let mut found = FirstInstruction {
            stack_pointer,
            thread_pointer,
            creator_thread_pointer,
            tid_word: request.tid_word().and_then(|word| self.bytes(word)).map(u32::from_ne_bytes),
            ..Default::default()
        };
        // The ABI fixes the first words at the thread pointer, whatever the libc.
        if cfg!(target_arch = "x86_64") {
            if let Some([itself, vector, _, _, _, canary]) = self.words(thread_pointer) {
                let creators = creator.words::<6>(creator_thread_pointer).map(|header| header[5]);
                found.points_at_itself = itself == thread_pointer;
                found.has_creators_canary = canary != 0 && creators == Some(canary);
                found.tls_blocks = self.tls_blocks(vector).unwrap_or_default();
            }
        } else if let Some([vector]) = self.words(thread_pointer) {
            found.tls_blocks = self.tls_blocks(vector).unwrap_or_default();
        }
        Some(found)
    }

    /// Reads glibc's dynamic thread vector. Its entries are two words each: at -1 is its length,
    /// at 0 a generation count, and from 1 a block's address, if the block is allocated.
    fn tls_blocks(&self, vector: u64) -> Option<Vec<u64>> {
        const ENTRY: u64 = 16;
        const UNALLOCATED: u64 = u64::MAX;
        const LONGEST: u64 = 1024;
        let [length] = self.words(vector.checked_sub(ENTRY)?).filter(|&[n]| n <= LONGEST)?;
        let mut entries = vec![[[0; 8]; 2]; length as usize];
        self.read(vector + ENTRY, entries.as_flattened_mut().as_flattened_mut());
        let blocks = entries.into_iter().map(|[block, _]| u64::from_ne_bytes(block));
        Some(blocks.filter(|&block| block != 0 && block != UNALLOCATED).collect())
    }

    /// The stack pointer and the thread pointer.
    #[cfg(target_arch = "x86_64")]
    fn pointers(&self) -> Option<(u64, u64)> {
        ptrace::getregs(self.0).ok().map(|registers| (registers.rsp, registers.fs_base))
    }

    /// The stack pointer and the thread pointer, which is in a register set that nix lacks.
    #[cfg(target_arch = "aarch64")]
    fn pointers(&self) -> Option<(u64, u64)> {
        const NT_ARM_TLS: usize = 0x401;
        let mut tpidr = [0; 8];
        let mut buffer = IoSliceMut::new(&mut tpidr);
        // SAFETY: an `IoSliceMut` is an `iovec`, and the kernel writes no more than it spans.
        let result = unsafe {
            libc::ptrace(libc::PTRACE_GETREGSET, self.0.as_raw(), NT_ARM_TLS, &raw mut buffer)
        };
        Errno::result(result).ok()?;
        Some((ptrace::getregs(self.0).ok()?.sp, u64::from_ne_bytes(tpidr)))
    }
}

/// The name that `ps` would show, whichever thread set it.
pub fn thread_name(tid: Tid) -> Option<String> {
    let mut line = [0; 64];
    let length = File::open(format!("/proc/{tid}/comm")).ok()?.read(&mut line).ok()?;
    Some(String::from_utf8_lossy(line[..length].strip_suffix(b"\n")?).into_owned())
}
