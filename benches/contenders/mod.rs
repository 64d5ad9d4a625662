//! The kinds of thread that the benchmarks compare. All have 2 MiB stacks.

#![allow(dead_code, reason = "each benchmark uses a part")]

use std::ffi::c_void;
use std::sync::{Mutex, OnceLock};
use std::{mem, ptr};

use rawthread::raw::{CloneFlags, Guard, Stack, StackSizes, bare};

pub const STACK: usize = 2 << 20;

/// A way to make a thread that does nothing.
pub trait Contender {
    const NAME: &str;
    type Handle;

    fn spawn_empty() -> Self::Handle;
    fn join(handle: Self::Handle);

    fn spawn_and_join() {
        Self::join(Self::spawn_empty());
    }

    fn burst() {
        let handles: Vec<_> = (0..256).map(|_| Self::spawn_empty()).collect();
        handles.into_iter().for_each(Self::join);
    }
}

/// A contender whose threads have thread-locals, and so can run any code.
pub trait Full: Contender {
    fn spawn(body: fn()) -> Self::Handle;

    fn spawn_detached(body: fn()) {
        drop(Self::spawn(body));
    }
}

pub struct Ours;

impl Contender for Ours {
    const NAME: &str = "rawthread";
    type Handle = rawthread::JoinHandle<()>;

    fn spawn_empty() -> Self::Handle {
        Self::spawn(|| {})
    }

    fn join(handle: Self::Handle) {
        handle.join().unwrap();
    }
}

impl Full for Ours {
    fn spawn(body: fn()) -> Self::Handle {
        rawthread::Builder::new().stack_size(STACK).spawn(body).unwrap()
    }
}

pub struct Std;

impl Contender for Std {
    const NAME: &str = "std::thread";
    type Handle = std::thread::JoinHandle<()>;

    fn spawn_empty() -> Self::Handle {
        Self::spawn(|| {})
    }

    fn join(handle: Self::Handle) {
        handle.join().unwrap();
    }
}

impl Full for Std {
    fn spawn(body: fn()) -> Self::Handle {
        std::thread::Builder::new().stack_size(STACK).spawn(body).unwrap()
    }
}

/// Called directly, with attributes that are made once.
pub struct Pthread;

pub struct Joinable(usize);

impl Pthread {
    fn create(body: fn(), detached: bool) -> usize {
        extern "C" fn entry(body: *mut c_void) -> *mut c_void {
            // SAFETY: it is the function that `create` was given.
            unsafe { mem::transmute::<*mut c_void, fn()>(body)() };
            ptr::null_mut()
        }
        static ATTRIBUTES: [OnceLock<libc::pthread_attr_t>; 2] = [const { OnceLock::new() }; 2];
        // SAFETY: the attributes are initialised before they are used.
        unsafe {
            let attributes = ATTRIBUTES[usize::from(detached)].get_or_init(|| {
                let mut attributes = mem::zeroed();
                libc::pthread_attr_init(&mut attributes);
                libc::pthread_attr_setstacksize(&mut attributes, STACK);
                libc::pthread_attr_setdetachstate(&mut attributes, detached.into());
                attributes
            });
            let mut thread: libc::pthread_t = mem::zeroed();
            assert_eq!(
                libc::pthread_create(&mut thread, attributes, entry, body as *mut c_void),
                0
            );
            thread as usize
        }
    }
}

impl Contender for Pthread {
    const NAME: &str = "pthread";
    type Handle = Joinable;

    fn spawn_empty() -> Self::Handle {
        Self::spawn(|| {})
    }

    fn join(handle: Self::Handle) {
        // SAFETY: the handle is the only one.
        assert_eq!(unsafe { libc::pthread_join(handle.0 as _, ptr::null_mut()) }, 0);
    }
}

impl Full for Pthread {
    fn spawn(body: fn()) -> Self::Handle {
        Joinable(Self::create(body, false))
    }

    fn spawn_detached(body: fn()) {
        Self::create(body, true);
    }
}

static STACKS: Mutex<Vec<Stack>> = Mutex::new(Vec::new());

pub fn reused_stack() -> Stack {
    let kept = STACKS.lock().unwrap().pop();
    kept.unwrap_or_else(|| Stack::map(StackSizes::new(STACK), Guard::Mprotect).unwrap())
}

pub fn keep_for_reuse(stack: Stack) {
    STACKS.lock().unwrap().push(stack);
}

/// `raw::bare`, on reused stacks.
pub struct Bare;

impl Contender for Bare {
    const NAME: &str = "bare";
    type Handle = bare::Thread;

    fn spawn_empty() -> Self::Handle {
        // SAFETY: the body is empty.
        unsafe { bare::spawn(reused_stack(), CloneFlags::USABLE, |_| 0, ptr::null_mut()) }.unwrap()
    }

    fn join(handle: Self::Handle) {
        keep_for_reuse(handle.join().1);
    }
}
