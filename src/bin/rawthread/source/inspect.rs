//! Reads a traced thread's registers, memory and name.

use std::fs::File;
use std::io::{IoSliceMut, Read};

use nix::sys::ptrace;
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

/// The words at the thread pointer that the compiler and the loader agree on.
struct Header {
    itself: Option<u64>,
    /// The dynamic thread vector.
    vector: Option<u64>,
    canary: Option<u64>,
}

/// What a new thread is compared with.
pub struct Creator {
    thread_pointer: u64,
    canary: Option<u64>,
    tid_word: Option<u64>,
}

impl Stopped {
    /// This thread, inside the clone that `request` asked for. `None` if it has been killed.
    pub fn as_creator(&self, request: &CloneRequest) -> Option<Creator> {
        let (_, thread_pointer) = self.pointers()?;
        let canary = self.header(thread_pointer).canary;
        Some(Creator { thread_pointer, canary, tid_word: request.tid_word() })
    }

    /// What `creator` prepared for this new thread. `None` if it has been killed.
    pub fn first_instruction(&self, creator: &Creator) -> Option<FirstInstruction> {
        let (stack_pointer, thread_pointer) = self.pointers()?;
        let Header { itself, vector, canary } = self.header(thread_pointer);
        Some(FirstInstruction {
            stack_pointer,
            thread_pointer,
            creator_thread_pointer: creator.thread_pointer,
            tid_word: creator.tid_word.and_then(|word| self.bytes(word)).map(u32::from_ne_bytes),
            points_at_itself: itself == Some(thread_pointer),
            has_creators_canary: canary.is_some() && canary == creator.canary,
            tls_blocks: vector.and_then(|vector| self.tls_blocks(vector)).unwrap_or_default(),
        })
    }

    fn header(&self, thread_pointer: u64) -> Header {
        if cfg!(target_arch = "x86_64") {
            let words = self.words::<6>(thread_pointer);
            let [itself, vector, canary] = [0, 1, 5].map(|index| words.map(|words| words[index]));
            Header { itself, vector, canary }
        } else {
            let vector = self.words(thread_pointer).map(|[vector]| vector);
            Header { itself: None, vector, canary: None }
        }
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
        nix::errno::Errno::result(result).ok()?;
        Some((ptrace::getregs(self.0).ok()?.sp, u64::from_ne_bytes(tpidr)))
    }
}

/// The name that `ps` would show, whichever thread set it.
pub fn thread_name(tid: Tid) -> Option<String> {
    let mut line = [0; 64];
    let length = File::open(format!("/proc/{tid}/comm")).ok()?.read(&mut line).ok()?;
    Some(String::from_utf8_lossy(line[..length].strip_suffix(b"\n")?).into_owned())
}
