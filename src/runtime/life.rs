//! What the runtime does at each phase of a native thread's life.

use std::ffi::c_void;
use std::ptr;

use linux_raw_sys::general::__NR_prctl;
use linux_raw_sys::prctl::PR_SET_NAME;

use super::identity::{Inner, Thread};
use super::state::State;
use super::{away, current, registry};
use crate::host::{Host, LazyKey, Libc};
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
            // SAFETY: we have a handle to it.
            unsafe { registry::remove(self.0.as_ptr()) };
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

/// Sets up what a thread can only set for itself.
unsafe fn initialized(context: *const c_void, tid: u32, mapping: &StackLayout) {
    // SAFETY: ZOMBIE comes later.
    let thread = unsafe { inner(context) };
    thread.tid.set(tid);
    // SAFETY: `zombie` undoes both, and forgets the name. Both stacks outlive the thread.
    unsafe {
        current::set(context.cast());
        registry::publish_watch(thread);
        if let Some(&stack) = thread.stack.get() {
            // A sandbox may refuse the signal stack. An overflow then kills the process, which is safe.
            let _ = Watch::begin(stack, thread.name.as_deref(), SignalStack::of(mapping));
        }
    }
    thread.name.iter().for_each(|name| set_kernel_name(name));
    if thread.reset_float_state {
        // SAFETY: the default state is the one that Rust assumes.
        unsafe { arch::reset_float_state() };
    }
    thread.parker.connect_unless_out_of_memory();
    disconnect_parker_in(3);
    thread.state.set(State::Initialized);
}

/// Makes the calling thread drop its parker's `std::thread::Thread` after `rounds` rounds of key
/// destructors. std drops its own copy in the second round, and ours should be the last.
///
/// That handle was allocated in this thread's heap. If a joiner freed it, it would stay in the joiner's
/// malloc cache, and keep this heap from shrinking.
fn disconnect_parker_in(rounds: usize) {
    static KEY: LazyKey = LazyKey::new(Some(next_round));
    extern "C" fn next_round(rounds: *mut c_void) {
        match rounds.addr() {
            1 => current::with(|own| own.iter().for_each(|own| own.parker.disconnect())),
            rounds => disconnect_parker_in(rounds - 1),
        }
    }
    // If this fails, the handle is dropped later, with our `Thread`.
    // SAFETY: the destructor takes any number.
    let _ = unsafe { KEY.set(ptr::without_provenance(rounds)) };
}

/// Waits here if the thread was suspended, or the world stopped, before it began.
unsafe fn runnable(context: *const c_void) {
    // SAFETY: ZOMBIE comes later.
    let thread = unsafe { inner(context) };
    thread.state.set(State::Runnable);
    thread.safepoint.leave();
}

/// Does what the thread's frames would have done, had they been unwound. musl's `pthread_exit` and
/// cancellation leave them as they are.
unsafe fn exiting(context: *const c_void) {
    Watch::with(Watch::stop_delivery);
    // SAFETY: ZOMBIE comes later.
    away::leave_abandoned_region(unsafe { inner(context) });
}

/// Announces the end to everyone who may wait for it.
unsafe fn zombie(context: *const c_void) {
    // SAFETY: the thread is a member until `remove`, and nothing refers to it after that.
    unsafe {
        // The fallback ends before the last rounds of destructors. It is in one, so it may free.
        if cfg!(feature = "pthread-fallback")
            && Host::get().is_ok_and(|it| it.fallback_reason().is_some())
        {
            inner(context).parker.disconnect();
        }
        inner(context).state.set(State::Zombie);
        inner(context).tid.end();
        inner(context).safepoint.enter();
        Watch::with(Watch::forget_name);
        current::set(ptr::null());
        registry::remove(context.cast());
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
