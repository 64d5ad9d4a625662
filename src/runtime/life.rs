//! What a thread of the Rust API has that a pthread has not, and when in its life it gets each: the
//! fault handler, a place in the registry, a signal stack, a name, and a safepoint.
//!
//! It mirrors HotSpot's `thread_native_entry` in `os_linux.cpp`, and `Threads::add` and
//! `JavaThread::exit`.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};

use linux_raw_sys::general::__NR_prctl;
use linux_raw_sys::prctl::PR_SET_NAME;

use super::identity::{Inner, Thread};
use super::state::State;
use super::{away, current, registry};
use crate::host::LazyKey;
use crate::native::Life;
use crate::overflow::{self, SignalStack, Watch};
use crate::raw::{Error, StackLayout, Step, arch, syscall};

/// Makes the process ready for threads with zones. After the first call, each step is one load.
pub(crate) fn prepare() -> Result<(), Error> {
    overflow::install_handler().map_err(|errno| Step::WatchStack.failed(errno))?;
    current::follow_forks();
    Ok(())
}

/// A thread that is in the registry, and does not exist yet. If this is dropped, it is taken out again.
pub(crate) struct Registered(ManuallyDrop<Thread>);

impl Registered {
    /// It is listed before it exists, so that no stop of the world can miss it.
    pub(crate) fn new(thread: Thread) -> Self {
        registry::add(&thread);
        Self(ManuallyDrop::new(thread))
    }

    /// For the one native thread that is to run on `stack`. The registry keeps it valid until ZOMBIE.
    pub(crate) fn life(&self, stack: StackLayout) -> NonNull<impl Life + use<>> {
        let _ = self.0.inner().stack.set(stack);
        self.0.as_ptr()
    }

    pub(crate) fn thread(&self) -> &Thread {
        &self.0
    }

    /// The native thread has been made.
    pub(crate) fn made(self, tid: u32) -> Thread {
        self.0.inner().tid.set(tid);
        // SAFETY: `self` is not dropped, so the handle is taken only here.
        unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).0) }
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let thread = unsafe { ManuallyDrop::take(&mut self.0) };
        // A thread whose schedule was refused has been made, and has departed by itself.
        match thread.inner().state.get() {
            State::Zombie => registry::sweep(),
            _ => registry::remove(&thread),
        }
    }
}

/// `Inner` is what all of a thread's [`Thread`] handles point to.
impl Life for Inner {
    /// Sets up what a thread can only set for itself. Signals are blocked, so nothing here allocates: the
    /// allocator's lock may be held by a thread that a collector has stopped, while it waits for our answer.
    unsafe fn initialized(this: NonNull<Self>, tid: u32, mapping: &StackLayout) {
        // SAFETY: the registry keeps it until ZOMBIE.
        let thread = unsafe { this.as_ref() };
        thread.tid.set(tid);
        // A sandbox may refuse the signal stack. An overflow then kills the process, which is safe.
        // SAFETY: the mapping outlives the thread.
        let _ = unsafe { SignalStack::of(mapping).install() };
        if !thread_locals_may_allocate() {
            // SAFETY: the thread is new.
            unsafe { set_thread_locals(this) };
        }
        if let Some(name) = thread.name() {
            set_kernel_name(name);
        }
        if thread.reset_float_state {
            // SAFETY: the default state is the one that Rust assumes.
            unsafe { arch::reset_float_state() };
        }
        thread.state.set(State::Initialized);
    }

    /// Signals are open. Waits here if the thread was suspended, or the world stopped, before it began.
    unsafe fn runnable(this: NonNull<Self>) {
        // SAFETY: the registry keeps it until ZOMBIE.
        let thread = unsafe { this.as_ref() };
        if thread_locals_may_allocate() {
            // SAFETY: the safepoint is left below.
            unsafe { set_thread_locals(this) };
        }
        // Setting a key may allocate. If this fails, an overflow kills the process.
        let _ = Watch::with(Watch::show_to_handler);
        thread.state.set(State::Runnable);
        thread.safepoint.leave();
        // Get std's handle for this thread, so that our `unpark` wakes std's `park`.
        thread.parker.connect_unless_out_of_memory();
        // For the exit. The libc repeats key destructors while any sets its key again, and ours acts in
        // the second round.
        wind_up_in(2);
    }

    /// Does what the thread's frames would have done, had they been unwound. musl's `pthread_exit` and
    /// cancellation leave them as they are.
    unsafe fn exiting(this: NonNull<Self>) {
        // SAFETY: the registry keeps it until ZOMBIE.
        let thread = unsafe { this.as_ref() };
        if has_thread_locals(thread) {
            Watch::with(Watch::stop_delivery);
            away::leave_blocking();
            away::leave_abandoned_region(thread);
        }
    }

    /// Announces the end to everyone who may wait for it. Signals are blocked, so it takes no lock.
    unsafe fn zombie(this: NonNull<Self>) {
        // SAFETY: the thread is listed until it departs, and nothing refers to it after that.
        unsafe {
            this.as_ref().tid.end();
            this.as_ref().safepoint.enter();
            if has_thread_locals(this.as_ref()) {
                Watch::with(Watch::forget_name);
                current::set(ptr::null());
            }
            registry::depart(this.as_ptr());
        }
    }
}

/// Whether this code is in a shared library on glibc, whose loader may call `malloc` at a thread's first
/// use of the library's thread-locals.
fn thread_locals_may_allocate() -> bool {
    unsafe extern "C" {
        /// The linker's name for the start of the file that holds this code.
        static __ehdr_start: libc::Elf64_Ehdr;
    }
    // SAFETY: the header is constant, and getauxval has no preconditions.
    let (own_segments, programs_segments) = unsafe {
        let own = (&raw const __ehdr_start).addr() as u64 + __ehdr_start.e_phoff;
        (own, libc::getauxval(libc::AT_PHDR))
    };
    cfg!(target_env = "gnu") && own_segments != programs_segments
}

/// A stillborn thread never opens its signals, so it may have to do without.
fn has_thread_locals(thread: &Inner) -> bool {
    thread.state.get() != State::Initialized || !thread_locals_may_allocate()
}

/// # Safety
///
/// `own` is the calling thread's, which has not left its first safepoint.
unsafe fn set_thread_locals(own: NonNull<Inner>) {
    // SAFETY: `zombie` undoes both, and forgets the name. The stack outlives the thread.
    unsafe {
        let thread = own.as_ref();
        current::set(own.as_ptr());
        registry::publish_watch(thread);
        if let Some(&stack) = thread.stack.get() {
            Watch::begin(stack, thread.name());
        }
    }
}

/// Has the calling thread take the steps of its end that may wait or free, in round `rounds` of key
/// destructors. Signals are still open there, and std has dropped its handle in the first.
fn wind_up_in(rounds: usize) {
    static KEY: LazyKey = LazyKey::new(Some(next_round));
    extern "C" fn next_round(rounds: *mut c_void) {
        if rounds.addr() > 1 {
            return wind_up_in(rounds.addr() - 1);
        }
        current::with(|own| {
            if let Some(own) = own {
                own.tid.end();
                // std's handle is in this thread's heap. If a joiner freed it, it would stay in the
                // joiner's tcache, and keep this heap from shrinking.
                own.parker.disconnect();
            }
        });
    }
    // If this fails, `zombie` ends the tid, and the handle is dropped with our `Thread`.
    // SAFETY: the destructor takes any number.
    let _ = unsafe { KEY.set(ptr::without_provenance(rounds)) };
}

/// The kernel keeps 15 bytes. We cut between characters.
fn set_kernel_name(name: &str) {
    let mut comm = [0u8; 16];
    let length = (0..comm.len()).rfind(|&end| name.is_char_boundary(end)).unwrap_or(0);
    comm[..length].copy_from_slice(&name.as_bytes()[..length]);
    // SAFETY: the kernel only reads the 16 bytes.
    let _ = unsafe { syscall(__NR_prctl, [PR_SET_NAME as usize, comm.as_ptr() as usize]) };
}
