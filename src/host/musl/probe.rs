//! All that we find out about musl, once.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::{mem, ptr};

use super::exit::KEY;
use super::layout::{
    Cleanup, ControlBlock, DETACHED, EXITED, GLOBAL_LOCALE, Globals, Library, TLS_LIES_BELOW,
};
use super::list::ThreadList;
use super::size;
use super::tls::Tls;
use super::versions::Version;
use crate::host::refusal::{LibcRefusal, check, trusts_newer};
use crate::host::sanitizer;
use crate::process::loader::own_stack;
use crate::raw::arch::{self, Unwinding};
use crate::raw::futex::is_readable;
use crate::raw::marks::IMPOSSIBLE_STACK;
use crate::raw::{self, page_size};

unsafe extern "C" {
    // What the macros `pthread_cleanup_push` and `pthread_cleanup_pop` call.
    pub(super) fn _pthread_cleanup_push(cleanup: *mut Cleanup, f: Unwinding, argument: *mut c_void);
    fn _pthread_cleanup_pop(cleanup: *mut Cleanup, run: c_int);
}

/// The process's musl, checked.
pub(crate) struct Musl {
    pub(super) threads: ThreadList,
    pub(super) tls: Tls,
}

impl Musl {
    /// Reads and checks. It changes musl only through public calls.
    pub(super) fn probe() -> Result<Self, LibcRefusal> {
        sanitizer::refuse_if_present()?;
        let Library { version, globals, list_lock } = Library::find()?;
        Version::accept(&version, trusts_newer())?;
        check_control_block()?;
        check_globals(globals)?;
        check_keys()?;
        let tls = Tls::find(globals)?;
        // On aarch64 the thread pointer lies past the control block, and so has shown its size.
        if TLS_LIES_BELOW {
            check(size::is_as_expected(globals, &tls), "size of the control block")?;
        }
        Ok(Self { threads: ThreadList { globals, lock: list_lock }, tls })
    }

    /// The one step that we cannot do ourselves. Only `pthread_create` gives the open files of stdio
    /// their locks. It does so before it maps a stack, so we ask for an impossible one: it makes no
    /// thread.
    pub(super) fn become_multi_threaded(&self) -> Result<(), LibcRefusal> {
        extern "C" fn never_run(_: *mut c_void) -> *mut c_void {
            ptr::null_mut()
        }
        let is_threaded = || self.threads.globals.is_threaded.load(Relaxed) == 1;
        if !is_threaded() {
            // SAFETY: an ordinary call, with attributes that are initialised first.
            unsafe {
                let (mut thread, mut attributes) = mem::zeroed();
                libc::pthread_attr_init(&mut attributes);
                let sized = libc::pthread_attr_setstacksize(&mut attributes, IMPOSSIBLE_STACK);
                check(sized == 0, "limit on stack sizes")?;
                libc::pthread_create(&mut thread, &attributes, never_run, ptr::null_mut());
            }
        }
        check(is_threaded(), "answer to an impossible stack size")
    }
}

/// Holds each field that has a public witness against it.
fn check_control_block() -> Result<(), LibcRefusal> {
    extern "C-unwind" fn never_run(_: *mut c_void) {}
    let own = ControlBlock::current();
    // SAFETY: the control block is our own, and the calls leave the thread as it was.
    unsafe {
        let before_pointer = if TLS_LIES_BELOW { 0 } else { size_of::<ControlBlock>() };
        check(own as usize + before_pointer == arch::thread_pointer(), "thread pointer")?;
        let has_table = is_readable((*own).table.load(Relaxed) as usize);
        check((*own).itself == own && has_table, "control block header")?;
        check((*own).tid == raw::tid(), "tid field")?;
        check(libc::__errno_location() == &raw mut (*own).errno, "errno field")?;
        check((EXITED + 1..=DETACHED).contains(&(*own).state.load(Relaxed)), "join state")?;

        let mut cleanup = Cleanup::default();
        _pthread_cleanup_push(&mut cleanup, never_run, ptr::null_mut());
        let pushed = (*own).cleanups;
        _pthread_cleanup_pop(&mut cleanup, 0);
        check(pushed == &raw mut cleanup, "list of cleanups")?;

        // With no mutex held, the list points at itself. Locking one puts it first.
        let (mut mutex, mut attributes): (libc::pthread_mutex_t, _) = mem::zeroed();
        libc::pthread_mutexattr_init(&mut attributes);
        libc::pthread_mutexattr_settype(&mut attributes, libc::PTHREAD_MUTEX_ERRORCHECK);
        libc::pthread_mutex_init(&mut mutex, &attributes);
        libc::pthread_mutex_lock(&mut mutex);
        let first = ((*own).robust_list as usize).wrapping_sub(&raw const mutex as usize);
        libc::pthread_mutex_unlock(&mut mutex);
        check(first < size_of_val(&mutex), "robust list")?;

        let (top, size) = ((*own).stack_top, (*own).stack_size);
        let is_main = (top, size) == (0, 0);
        check(is_main || own_stack() == Ok(top.wrapping_sub(size)..top), "record of the stack")
    }
}

fn check_globals(globals: &Globals) -> Result<(), LibcRefusal> {
    // SAFETY: the thread gets its locale back, and the word is in its own control block.
    let locale = unsafe {
        let before = libc::uselocale(GLOBAL_LOCALE);
        let global = (*ControlBlock::current()).locale;
        libc::uselocale(before);
        global
    };
    check(locale == globals.locale() && globals.page_size == page_size(), "global locale")?;
    // SAFETY: the kernel could read the vector's first entry, and getauxval has no preconditions.
    let has_vector = is_readable(globals.auxiliary_vector as usize)
        && unsafe {
            let [kind, value] = globals.auxiliary_vector.read();
            libc::getauxval(kind as _) as usize == value
        };
    let is_counting = globals.other_threads.load(Relaxed) >= 0
        && (-1..=1).contains(&globals.needs_locks.load(Relaxed));
    check(has_vector && is_counting && globals.can_do_threads == 1, "state of the process")
}

fn check_keys() -> Result<(), LibcRefusal> {
    let key =
        KEY.create().map_err(|_| LibcRefusal("all 128 of musl's keys are taken".to_owned()))?;
    // SAFETY: the control block is our own. The key is cleared before its destructor could be called,
    // and the word is read only if the kernel could.
    unsafe {
        let slot =
            (*ControlBlock::current()).keys.cast::<*const c_void>().wrapping_add(key as usize);
        let _ = KEY.set(slot.cast());
        let is_there = is_readable(slot as usize) && slot.read() == slot.cast();
        let _ = KEY.set(ptr::null());
        check(is_there && libc::sysconf(libc::_SC_THREAD_KEYS_MAX) == 128, "key storage")
    }
}
