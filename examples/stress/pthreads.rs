//! The ways in which C makes and ends a thread. Under `rawthread run`, these are the stand-in's.

use std::ffi::{c_int, c_void};
use std::mem;
use std::ptr::null_mut;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use fastrand::Rng;
use libc::{pthread_attr_t, pthread_t};
use nix::sys::signal::{SigSet, Signal};

use crate::collector::in_libcs_join;
use crate::disturbances::NO_SETEGID;
use crate::ledger::Count::Pthreads;
use crate::ledger::job;

#[derive(Clone, Copy)]
enum End {
    Return = 1,
    Exit,
    Cancel,
}

type Work = Box<dyn FnOnce() -> End + Send>;
type Routine = extern "C-unwind" fn(*mut c_void) -> *mut c_void;

unsafe extern "C-unwind" {
    fn pthread_create(
        id: *mut pthread_t,
        attributes: *const pthread_attr_t,
        routine: Routine,
        argument: *mut c_void,
    ) -> c_int;
    fn pthread_exit(result: *mut c_void) -> !;
    safe fn pause() -> c_int;
}

/// How many have not yet destroyed their thread-locals.
static UNFINISHED: AtomicUsize = AtomicUsize::new(0);

struct Finish;

impl Drop for Finish {
    fn drop(&mut self) {
        UNFINISHED.fetch_sub(1, SeqCst);
    }
}

thread_local!(static FINISH: Finish = const { Finish });

pub fn one(rng: &mut Rng) {
    const CANCELED: usize = usize::MAX;
    let (stack_size, end) = ([256 << 10, 8 << 20][rng.usize(..2)], rng.usize(..8));
    // With `panic=abort`, nothing may unwind through our frames.
    let may_unwind = cfg!(panic = "unwind");
    let end = if end == 0 && may_unwind { End::Exit } else { End::Return };
    let create = |end, state| create(end, stack_size, state);
    let (joinable, way) = (libc::PTHREAD_CREATE_JOINABLE, rng.u8(..15 + u8::from(may_unwind)));
    // SAFETY: each thread is joined or detached once, and is not named after that.
    rawthread::blocking(|| unsafe {
        match way {
            0..6 => assert_eq!(join(create(end, joinable)), end as usize),
            6..10 => drop(create(end, libc::PTHREAD_CREATE_DETACHED)),
            10..15 => {
                let id = create(end, joinable);
                assert_eq!(in_libcs_join(|| libc::pthread_detach(id)), 0);
            }
            _ => {
                let id = create(End::Cancel, joinable);
                // glibc and musl deadlock if one of their own threads is cancelled in the handler that
                // answers a `setegid`: the answer never comes.
                let _no_setegid = NO_SETEGID.read().unwrap();
                assert_eq!(libc::pthread_cancel(id), 0);
                assert_eq!(join(id), CANCELED);
            }
        }
    });
}

/// Nothing joins the detached ones.
pub fn wait_for_all() {
    while UNFINISHED.load(SeqCst) != 0 {
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn create(end: End, stack_size: usize, detach_state: c_int) -> pthread_t {
    UNFINISHED.fetch_add(1, SeqCst);
    let work: Box<Work> = Box::new(Box::new(job(Pthreads, move || end)));
    let _no_setegid = NO_SETEGID.read().unwrap();
    // SAFETY: ordinary calls, and `routine` takes the box.
    unsafe {
        let (mut id, mut attributes) = mem::zeroed();
        libc::pthread_attr_init(&mut attributes);
        libc::pthread_attr_setstacksize(&mut attributes, stack_size);
        libc::pthread_attr_setdetachstate(&mut attributes, detach_state);
        assert_eq!(pthread_create(&mut id, &attributes, routine, Box::into_raw(work).cast()), 0);
        libc::pthread_attr_destroy(&mut attributes);
        id
    }
}

/// # Safety
///
/// As for `pthread_join`.
unsafe fn join(id: pthread_t) -> usize {
    let mut result = null_mut();
    // SAFETY: the thread is joinable, and only we join it.
    assert_eq!(in_libcs_join(|| unsafe { libc::pthread_join(id, &mut result) }), 0);
    result as usize
}

/// An exit or a cancellation unwinds through this frame, so it holds nothing with a destructor.
extern "C-unwind" fn routine(work: *mut c_void) -> *mut c_void {
    /// It passes no cancellation point.
    #[inline(never)]
    fn run(work: *mut c_void) -> End {
        // The first to be used is the last to be destroyed.
        FINISH.with(|_| ());
        // SAFETY: `create` gave the box to this thread.
        let end = unsafe { Box::from_raw(work.cast::<Work>())() };
        // A handler that interrupts `pause` can be cancelled at any instruction, and Rust's then aborts.
        if matches!(end, End::Cancel) {
            SigSet::from(Signal::SIGALRM).thread_block().unwrap();
        }
        end
    }
    match run(work) {
        End::Return => End::Return as usize as _,
        // SAFETY: no frame up to the libc's has a destructor.
        End::Exit => unsafe { pthread_exit(End::Exit as usize as _) },
        End::Cancel => loop {
            pause();
        },
    }
}
