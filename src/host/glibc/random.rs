//! A thread's state for `getrandom`, which glibc has from 2.41.
//!
//! It takes that back in a function that it does not export. So an exiting thread leaves its state in
//! a pool of ours, and the next new thread starts with it, as it might have got it from glibc's.
//!
//! It mirrors `__getrandom_vdso_release` in glibc's `sysdeps/unix/sysv/linux/getrandom.c`.

#![allow(unsafe_code)]

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use memmap2::MmapMut;

use super::control_block::{ControlBlock, Field};
use super::exiting::{Exiting, INNER_RSEQ_AREA};
use super::layout::Layout;
use super::library::Library;
use crate::process::ForkLocal;
use crate::raw::page_size;

const WORD: usize = size_of::<usize>();

/// The kernel wipes the states in the child of a fork, so they serve there as well.
static POOL: ForkLocal<Pool> = ForkLocal::new(Pool::EMPTY, |old| old.unwrap_or(Pool::EMPTY));

/// A stack of addresses. Not a `Vec`, because exiting threads fill it, and must not allocate.
struct Pool {
    memory: Option<MmapMut>,
    used: usize,
}

impl Pool {
    const EMPTY: Self = Self { memory: None, used: 0 };

    /// Without memory for one more, the state's 144 bytes leak.
    fn push(&mut self, state: usize) {
        let old = self.memory.as_deref().unwrap_or_default();
        if self.used == old.len() {
            let Ok(mut larger) = MmapMut::map_anon(page_size().max(2 * old.len())) else { return };
            larger[..old.len()].copy_from_slice(old);
            self.memory = Some(larger);
        }
        if let Some(memory) = &mut self.memory {
            memory[self.used..][..WORD].copy_from_slice(&state.to_ne_bytes());
            self.used += WORD;
        }
    }

    fn pop(&mut self) -> Option<usize> {
        self.used = self.used.checked_sub(WORD)?;
        self.memory.as_ref()?[self.used..].first_chunk().copied().map(usize::from_ne_bytes)
    }
}

/// `getrandom_buf` in the control block.
#[derive(Clone, Copy)]
pub(super) struct RandomState(Field<usize>);

impl RandomState {
    /// Distributions backport it, so we look in any version where that word is not the rseq area's.
    /// Where it is padding, it stays 0.
    pub(super) fn find(library: &Library, layout: &Layout, exiting: &Exiting) -> Option<Self> {
        let field = Field::at(exiting.end_of_buffers().next_multiple_of(WORD));
        // SAFETY: it is a public constant of that type.
        let rseq = *unsafe { library.find::<&isize>(c"__rseq_offset") }? - layout.control_block;
        let is_free = !(rseq..rseq + INNER_RSEQ_AREA as isize).contains(&(field.0 as isize));
        (is_free && field.end() <= layout.control_block_size()).then_some(Self(field))
    }

    /// Creator: gives `new` an ended thread's state, if there is one.
    ///
    /// # Safety
    ///
    /// The control block has no thread yet. If it gets none, the state is handed on again.
    pub(super) unsafe fn take_over(self, new: ControlBlock) {
        if let Some(state) = POOL.lock().pop() {
            // SAFETY: the control block is the caller's.
            unsafe { new.set(self.0, state) };
        }
    }

    /// # Safety
    ///
    /// The control block is the calling thread's, or has no thread.
    pub(super) unsafe fn hand_on(self, owner: ControlBlock) {
        /// Set while a call is using the state, which a signal handler may have left for good.
        const IN_USE: usize = 1;
        // SAFETY: only the thread uses the word. It is one step, since a signal handler may too.
        match unsafe { AtomicUsize::from_ptr(owner.address(self.0)) }.swap(0, SeqCst) & !IN_USE {
            0 => {}
            state => POOL.lock().push(state),
        }
    }
}
