//! What the runtime does at each phase of a native thread's life.

use std::ffi::c_void;
use std::ptr;

use linux_raw_sys::general::__NR_prctl;
use linux_raw_sys::prctl::PR_SET_NAME;

use super::identity::{Inner, Thread};
use super::state::State;
use super::{away, current, registry};
use crate::host::LazyKey;
use crate::native::{Events, Failure, Observer};
use crate::overflow::{self, SignalStack, Watch};
use crate::raw::{Error, StackLayout, Step, arch, syscall};

/// Makes the process ready for threads with zones. After the first call, each step is one load.
pub(crate) fn prepare() -> Result<(), Error> {
    overflow::install_handler().map_err(|errno| Step::WatchStack.failed(errno))?;
    current::follow_forks();
    Ok(())
}

/// Lists `thread`, and has `make` make a native thread for it. `make` returns that and its tid.
///
/// The observer is good for one native thread: the registry keeps its context alive until ZOMBIE.
///
/// # Safety
///
/// If `make` fails, it leaves no thread running.
pub(crate) unsafe fn observe<N>(
    thread: &Thread,
    make: impl FnOnce(Observer) -> Result<(N, u32), Failure>,
) -> Result<N, Failure> {
    /// Unlists a thread that was not made, even if dropping its closure panics.
    struct Unmade<'a>(&'a Thread);
    impl Drop for Unmade<'_> {
        fn drop(&mut self) {
            registry::remove(self.0);
        }
    }
    static EVENTS: Events =
        Events { allocated, built: |_, _, _, _| (), initialized, runnable, exiting, zombie };

    // Listed before it exists, so that no stop of the world can miss it.
    registry::add(thread);
    let unmade = Unmade(thread);
    let (native, tid) = make(Observer { events: &EVENTS, context: thread.as_ptr().cast() })?;
    std::mem::forget(unmade);
    thread.inner().tid.set(tid);
    Ok(native)
}

/// # Safety
///
/// `context` is the observer's, as it is for each event below, and ZOMBIE has not come yet.
unsafe fn inner<'a>(context: *const c_void) -> &'a Inner {
    // SAFETY: until then, the registry has a handle to it.
    unsafe { &*context.cast() }
}

unsafe fn allocated(context: *const c_void, stack: &StackLayout) {
    // SAFETY: this is the first event.
    let _ = unsafe { inner(context) }.stack.set(*stack);
}

/// Sets up what a thread can only set for itself. Signals are blocked, so nothing here allocates: the
/// allocator's lock may be held by a thread that a collector has stopped, while it waits for our answer.
unsafe fn initialized(context: *const c_void, tid: u32, mapping: &StackLayout) {
    // SAFETY: ZOMBIE comes later.
    let thread = unsafe { inner(context) };
    thread.tid.set(tid);
    // A sandbox may refuse the signal stack. An overflow then kills the process, which is safe.
    // SAFETY: the mapping outlives the thread.
    let _ = unsafe { SignalStack::of(mapping).install() };
    if !thread_locals_may_allocate() {
        // SAFETY: the thread is new.
        unsafe { set_thread_locals(context) };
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

/// # Safety
///
/// `context` is the calling thread's, which has not left its first safepoint.
unsafe fn set_thread_locals(context: *const c_void) {
    // SAFETY: `zombie` undoes both, and forgets the name. The stack outlives the thread.
    unsafe {
        let thread = inner(context);
        current::set(context.cast());
        registry::publish_watch(thread);
        if let Some(&stack) = thread.stack.get() {
            Watch::begin(stack, thread.name());
        }
    }
}

/// Signals are open. Waits here if the thread was suspended, or the world stopped, before it began.
unsafe fn runnable(context: *const c_void) {
    // SAFETY: ZOMBIE comes later.
    let thread = unsafe { inner(context) };
    if thread_locals_may_allocate() {
        // SAFETY: the safepoint is left below.
        unsafe { set_thread_locals(context) };
    }
    // Setting a key may allocate. If this fails, an overflow kills the process.
    let _ = Watch::with(Watch::show_to_handler);
    thread.state.set(State::Runnable);
    thread.safepoint.leave();
    thread.parker.connect_unless_out_of_memory();
    wind_up_in(2);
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
                // joiner's malloc cache, and keep this heap from shrinking.
                own.parker.disconnect();
            }
        });
    }
    // If this fails, `zombie` ends the tid, and the handle is dropped with our `Thread`.
    // SAFETY: the destructor takes any number.
    let _ = unsafe { KEY.set(ptr::without_provenance(rounds)) };
}

/// Does what the thread's frames would have done, had they been unwound. musl's `pthread_exit` and
/// cancellation leave them as they are.
unsafe fn exiting(context: *const c_void) {
    Watch::with(Watch::stop_delivery);
    // SAFETY: ZOMBIE comes later.
    away::leave_abandoned_region(unsafe { inner(context) });
}

/// Announces the end to everyone who may wait for it. Signals are blocked, so it takes no lock.
unsafe fn zombie(context: *const c_void) {
    // SAFETY: the thread is listed until it departs, and nothing refers to it after that.
    unsafe {
        inner(context).tid.end();
        inner(context).safepoint.enter();
        Watch::with(Watch::forget_name);
        current::set(ptr::null());
        registry::depart(context.cast());
    }
}

/// The kernel keeps 15 bytes. We cut between characters.
fn set_kernel_name(name: &str) {
    let mut comm = [0u8; 16];
    let length = (0..comm.len()).rfind(|&end| name.is_char_boundary(end)).unwrap_or(0);
    comm[..length].copy_from_slice(&name.as_bytes()[..length]);
    // SAFETY: the kernel only reads the 16 bytes.
    let _ = unsafe { syscall(__NR_prctl, [PR_SET_NAME as usize, comm.as_ptr() as usize]) };
}
