//! Has a thread copy its own registers and stack, from a signal handler.
//!
//! Unwinding in the handler would be simpler, but the unwinder takes locks that the interrupted
//! thread may hold, and trusts tables that may be wrong at an arbitrary instruction.

use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::thread::sleep;
use std::time::Duration;
use std::{fs, ptr};

use libc::{SIGURG, siginfo_t};

use super::Turn;
use crate::overflow::{Handler, Registers, Watch, action, call_handler, registers};
use crate::raw;
use crate::raw::futex::{self, Kind};
use crate::raw::syscall::signal_thread;
use crate::thread::deadline::Deadline;
use crate::thread::{Thread, registry};

const PATIENCE: Duration = Duration::from_millis(500);
const WORD: usize = size_of::<usize>();
const MOST_WORDS: usize = (1 << 20) / WORD;

/// A thread at one instant.
#[derive(Default)]
pub(super) struct Sample {
    pub(super) registers: Registers,
    /// The stack, from `address` up.
    words: Vec<usize>,
    address: usize,
    /// The bytes of stack in use, if the thread was on its own.
    pub(super) used: Option<usize>,
}

impl Sample {
    /// What the stack held at `address`, if that was copied.
    pub(super) fn word_at(&self, address: usize) -> Option<usize> {
        self.words.get(address.wrapping_sub(self.address) / WORD).copied()
    }
}

/// `IDLE`, then the tid of the thread that is asked, then `COPYING`, then `IDLE`. The sampler takes
/// a request back, and the handler takes it up, by compare-and-swap; so a late handler does nothing.
static REQUEST: AtomicU32 = AtomicU32::new(IDLE);
/// The handler's while `COPYING`. Never freed, since we do not wait for ever for that to end.
static SAMPLE: AtomicPtr<Sample> = AtomicPtr::new(ptr::null_mut());
/// The program's own action. Never freed, since a handler may still be reading it.
static PREVIOUS: AtomicPtr<libc::sigaction> = AtomicPtr::new(ptr::null_mut());

const IDLE: u32 = 0;
const COPYING: u32 = u32::MAX;

/// Keeps our handler installed.
pub(super) struct Sampler<'a>(PhantomData<&'a mut Turn>);

impl<'a> Sampler<'a> {
    pub(super) fn begin(_: &'a mut Turn) -> Self {
        if SAMPLE.load(Relaxed).is_null() {
            let sample = Sample { words: Vec::with_capacity(MOST_WORDS), ..Sample::default() };
            SAMPLE.store(Box::into_raw(Box::new(sample)), Relaxed);
        }
        let current = action(SIGURG);
        let gist = |action: &libc::sigaction| {
            // SAFETY: the kernel's mask is the first word of libc's.
            let mask = unsafe { (&raw const action.sa_mask).cast::<u64>().read() };
            (action.sa_sigaction, action.sa_flags, mask)
        };
        let is_known = |known| gist(known) == gist(&current);
        // Ours is still there in the child of a fork made during a dump.
        if current.sa_sigaction != on_signal as Handler as usize
            && !previous().is_some_and(is_known)
        {
            PREVIOUS.store(Box::into_raw(Box::new(current)), Release);
        }
        let mut ours = current;
        ours.sa_sigaction = on_signal as Handler as usize;
        ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART;
        // SAFETY: `on_signal` is sound on any thread. No other handler may run inside it: one that
        // waited there would keep the sampler waiting.
        unsafe {
            libc::sigfillset(&mut ours.sa_mask);
            libc::sigaction(SIGURG, &ours, ptr::null_mut());
        }
        Self(PhantomData)
    }

    /// Samples `thread`, or says why not.
    pub(super) fn sample(&mut self, thread: &Thread) -> Result<&Sample, &'static str> {
        let tid = thread.tid();
        // Any thread does for a moment, as it spawns or handles a signal.
        let open = || !blocks_our_signal(tid);
        if !Deadline::after(Duration::from_millis(5))
            .wait(open, |left| sleep(left.min(Duration::from_micros(200))))
        {
            return Err("it blocks SIGURG");
        }
        if REQUEST.compare_exchange(IDLE, tid, AcqRel, Relaxed).is_err() {
            return Err("another thread is stuck in the middle of its answer");
        }
        // Under the lock a member has not exited, so the tid is still its own.
        let registry = registry::lock();
        let sent = registry.contains(thread.inner()) && signal_thread(tid, SIGURG as u32).is_ok();
        drop(registry);

        let answered = || REQUEST.load(Acquire) == IDLE;
        let sleep = |left| match REQUEST.load(Relaxed) {
            IDLE => {}
            request => futex::wait(&REQUEST, request, Kind::Private, Some(left)),
        };
        Deadline::after(if sent { PATIENCE } else { Duration::ZERO }).wait(answered, sleep);
        if REQUEST.compare_exchange(tid, IDLE, Relaxed, Relaxed).is_ok() {
            return Err(if sent { "it did not answer" } else { "it has ended" });
        }
        if !Deadline::after(PATIENCE).wait(answered, sleep) {
            return Err("it is stuck in the middle of its answer");
        }
        // SAFETY: the handler is done with it, and only `&mut self` makes another request.
        Ok(unsafe { &*SAMPLE.load(Relaxed) })
    }
}

impl Drop for Sampler<'_> {
    fn drop(&mut self) {
        if let Some(previous) =
            previous().filter(|_| action(SIGURG).sa_sigaction == on_signal as Handler as usize)
        {
            // SAFETY: it is the action that the program had.
            unsafe { libc::sigaction(SIGURG, previous, ptr::null_mut()) };
        }
    }
}

fn previous() -> Option<&'static libc::sigaction> {
    // SAFETY: it is null or a leaked box.
    unsafe { PREVIOUS.load(Acquire).as_ref() }
}

/// Asked first, so that we neither wait for such a thread nor leave a signal pending on it.
fn blocks_our_signal(tid: u32) -> bool {
    let status = fs::read(format!("/proc/self/task/{tid}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let mask = status.lines().find_map(|line| line.strip_prefix("SigBlk:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok())
        .is_some_and(|mask| mask >> (SIGURG - 1) & 1 != 0)
}

unsafe extern "C" fn on_signal(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: these are a signal handler's arguments, and `COPYING` makes the sample ours.
    unsafe {
        if REQUEST.compare_exchange(raw::tid(), COPYING, Acquire, Relaxed).is_ok() {
            copy_own_state(&*context.cast(), &mut *SAMPLE.load(Relaxed));
            REQUEST.store(IDLE, Release);
            futex::wake_all(&REQUEST, Kind::Private);
        } else if let Some(previous) = previous().filter(|it| it.sa_sigaction > libc::SIG_IGN) {
            // A handler that was installed during a dump may pass the signal back to us. We know it
            // again by a bit in a field that the kernel leaves 0; each copy of the crate picks its own.
            let (mark, before) = (1 << ((&raw const REQUEST).addr() / 4 % 31), (*info).si_errno);
            if before & mark == 0 {
                (*info).si_errno |= mark;
                call_handler(previous, signal, info, context);
                (*info).si_errno = before;
            }
        }
    }
}

/// # Safety
///
/// The caller is the handler, on the thread that was asked.
unsafe fn copy_own_state(context: &libc::ucontext_t, sample: &mut Sample) {
    /// On x86_64 a function may keep data this far below the stack pointer.
    const BELOW: usize = 128;
    sample.registers = registers(context);
    sample.words.clear();
    sample.used = None;
    let here = sample.registers.stack_pointer;
    // SAFETY: this is a handler, on a thread in the registry.
    let Some(watch) = (unsafe { Watch::find() }) else { return };
    let Some(readable) = watch.open_stack().filter(|stack| stack.contains(&here)) else { return };
    sample.used = Some(readable.end - here);
    sample.address = readable.start.max(here / WORD * WORD - BELOW);
    for address in (sample.address..readable.end).step_by(WORD).take(sample.words.capacity()) {
        // SAFETY: the word is on this thread's stack. The vector has room, so it does not allocate.
        sample.words.push(unsafe { raw::arch::peek(address) });
    }
}
