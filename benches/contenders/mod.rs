//! The kinds of thread that the benchmarks compare. All have 2 MiB stacks.

#![allow(dead_code, reason = "each benchmark uses a part")]

use std::cell::RefCell;
use std::ffi::c_void;
use std::sync::OnceLock;
use std::{mem, ptr};

use rawthread::raw::{CloneFlags, Guard, Stack, StackSizes, bare};

pub const STACK: usize = 2 << 20;

/// A way to make a thread. For those made from `raw`, the body must not use thread-locals.
pub trait Contender {
    const NAME: &str;
    type Handle;

    fn spawn(body: fn()) -> Self::Handle;
    fn join(handle: Self::Handle);

    fn spawn_detached(body: fn()) {
        drop(Self::spawn(body));
    }

    fn spawn_and_join() {
        Self::join(Self::spawn(|| {}));
    }

    fn burst() {
        let handles: Vec<_> = (0..256).map(|_| Self::spawn(|| {})).collect();
        handles.into_iter().for_each(Self::join);
    }
}

pub struct Ours;

impl Contender for Ours {
    const NAME: &str = "rawthread";
    type Handle = rawthread::JoinHandle<()>;

    fn spawn(body: fn()) -> Self::Handle {
        rawthread::Builder::new().stack_size(STACK).spawn(body).unwrap()
    }

    fn join(handle: Self::Handle) {
        handle.join().unwrap();
    }
}

pub struct Std;

impl Contender for Std {
    const NAME: &str = "std::thread";
    type Handle = std::thread::JoinHandle<()>;

    fn spawn(body: fn()) -> Self::Handle {
        std::thread::Builder::new().stack_size(STACK).spawn(body).unwrap()
    }

    fn join(handle: Self::Handle) {
        handle.join().unwrap();
    }
}

/// Called directly, with attributes that are made once.
pub struct Pthread;

impl Pthread {
    fn create(body: fn(), detached: bool) -> libc::pthread_t {
        extern "C" fn entry(body: *mut c_void) -> *mut c_void {
            // SAFETY: it is the function that `create` was given.
            unsafe { call(body) };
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
            let mut thread = 0;
            assert_eq!(
                libc::pthread_create(&mut thread, attributes, entry, body as *mut c_void),
                0
            );
            thread
        }
    }
}

impl Contender for Pthread {
    const NAME: &str = "pthread";
    type Handle = libc::pthread_t;

    fn spawn(body: fn()) -> Self::Handle {
        Self::create(body, false)
    }

    fn join(handle: Self::Handle) {
        // SAFETY: the benchmarks join each thread once.
        assert_eq!(unsafe { libc::pthread_join(handle, ptr::null_mut()) }, 0);
    }

    fn spawn_detached(body: fn()) {
        Self::create(body, true);
    }
}

/// # Safety
///
/// `body` is a `fn()`.
pub unsafe fn call(body: *mut c_void) -> usize {
    // SAFETY: passed on to the caller.
    unsafe { mem::transmute::<*mut c_void, fn()>(body)() };
    0
}

thread_local!(static STACKS: RefCell<Vec<Stack>> = const { RefCell::new(Vec::new()) });

pub fn reused_stack() -> Stack {
    let map = || Stack::map(StackSizes::new(STACK), Guard::Mprotect).unwrap();
    STACKS.with_borrow_mut(Vec::pop).unwrap_or_else(map)
}

pub fn keep_for_reuse(stack: Stack) {
    STACKS.with_borrow_mut(|stacks| stacks.push(stack));
}

/// `raw::bare`, on reused stacks.
pub struct Bare;

impl Contender for Bare {
    const NAME: &str = "bare";
    type Handle = bare::Thread;

    fn spawn(body: fn()) -> Self::Handle {
        // SAFETY: the benchmarks give it only empty bodies.
        unsafe { bare::spawn(reused_stack(), CloneFlags::USABLE, call, body as *mut c_void) }
            .unwrap()
    }

    fn join(handle: Self::Handle) {
        keep_for_reuse(handle.join().1);
    }
}
