//! Any libc as the host, through its public functions alone.
//!
//! `pthread_create` is given our stack and the thread area above it, as one stack. It takes its
//! control block and the thread-locals from the top, and the thread then steps down to where ours begin.
//!
//! ```text
//! | zones | usable | room for the libc's frames, TLS and control block | head |
//! ```

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::mem;
use std::ops::Range;
use std::ptr::{self, null_mut};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use linux_raw_sys::general::{__NR_sigaltstack, __NR_unshare};
use once_cell::race::OnceBox;

use crate::host::{
    Area, Dtv, HeldSignals, Known, LazyKey, Libc, LibcRefusal, RECORD_SIZE, StackOrigin,
    cancellation, sanitizer,
};
use crate::process::loader::each_loaded_object;
use crate::raw::arch::{self, Unwinding};
use crate::raw::futex::{self, Kind};
use crate::raw::{self, CloneFlags, Entry, Errno, SignalSet, StackLayout, page_size, syscall};

unsafe extern "C" {
    fn pthread_tryjoin_np(thread: libc::pthread_t, result: *mut *mut c_void) -> c_int;
}

pub(crate) struct Pthreads {
    area_size: usize,
    has_sanitizer: bool,
    /// `pthread_attr_setsigmask_np`, from glibc 2.32. A sanitizer would set the creator's mask after it.
    set_mask: Option<SetMask>,
}

type SetMask = unsafe extern "C" fn(*mut libc::pthread_attr_t, *const libc::sigset_t) -> c_int;

/// What an area holds of ours. The creator writes it before the thread exists.
struct Head {
    record_place: [u64; RECORD_SIZE / 8],
    thread: libc::pthread_t,
    progress: AtomicU32,
    join: AtomicU32,
    /// The tid, or why the thread gave up. It is there from `STARTED` on.
    outcome: Result<u32, Errno>,
    /// The rest is the thread's own.
    stack_top: usize,
    own_flags: CloneFlags,
    entry: Entry,
    exit: Option<Unwinding>,
    finish: Option<unsafe fn(*mut c_void)>,
    argument: *mut c_void,
    signal_stack: libc::stack_t,
    turns: u32,
}

// `progress`
const NEW: u32 = 0;
const STARTED: u32 = 1;
const FINISHED: u32 = 2;

// `join`. Several threads may ask whether one is gone, but only one may join it.
const UNJOINED: u32 = 0;
const TRYING: u32 = 1;
const JOINED: u32 = 2;
const DETACHED: u32 = 3;

/// Its value is the thread's [`Head`].
static KEY: LazyKey = LazyKey::new(Some(take_turn));

fn head(area: Area) -> *mut Head {
    area.thread_pointer as *mut Head
}

impl Libc for Pthreads {
    /// The area, and the stack to give to the libc.
    type Listed = (Area, Range<usize>);

    const HELD_SIGNALS: SignalSet = Known::HELD_SIGNALS;

    fn get() -> Result<&'static Self, LibcRefusal> {
        /// Sanitizers want 128 KiB beyond the thread-locals. What is not touched takes no memory.
        const SPARE: usize = 160 << 10;
        static PTHREADS: OnceBox<Pthreads> = OnceBox::new();
        PTHREADS.get_or_try_init(|| {
            KEY.create().map_err(|_| LibcRefusal("all of the libc's keys are taken".to_owned()))?;
            let locals = glibcs_least_stack().unwrap_or_else(size_of_thread_locals);
            let has_sanitizer = sanitizer::refuse_if_present().is_err();
            let set_mask = look_up(c"pthread_attr_setsigmask_np");
            // SAFETY: that is its type.
            let set_mask = unsafe { mem::transmute::<*mut c_void, Option<SetMask>>(set_mask) };
            let set_mask = set_mask.filter(|_| !has_sanitizer);
            Ok(Box::new(Self { area_size: SPARE + page_size() + locals, has_sanitizer, set_mask }))
        })
    }

    fn permitted_mask(mask: SignalSet) -> SignalSet {
        Known::permitted_mask(mask)
    }

    fn area_size(&self) -> usize {
        self.area_size
    }

    fn place(&self, memory: Range<usize>) -> Area {
        Area { thread_pointer: memory.end - size_of::<Head>().next_multiple_of(64) }
    }

    fn record_place(&self, area: Area) -> *mut u8 {
        head(area).cast::<u8>().wrapping_add(mem::offset_of!(Head, record_place))
    }

    unsafe fn pthread(&self, area: Area) -> usize {
        // SAFETY: the area is mapped, and `pthread_create` has stored this.
        unsafe { (*head(area)).thread as usize }
    }

    unsafe fn build(
        &self,
        area: Area,
        stack: &StackLayout,
        _: StackOrigin,
        _: Option<Dtv>,
    ) -> Result<Self::Listed, Errno> {
        // A supplied stack has no thread area above it, so there the libc takes from the stack.
        let (usable, head) = (stack.usable(), area.thread_pointer);
        let end = if stack.thread_area().contains(&head) { head } else { usable.end };
        Ok((area, usable.start..end))
    }

    unsafe fn clone_thread(
        &self,
        (area, whole): &mut Self::Listed,
        held: &HeldSignals,
        flags: CloneFlags,
        stack: Range<usize>,
        entry: Entry,
        argument: *mut c_void,
    ) -> Result<u32, Errno> {
        let (area, head) = (*area, head(*area));
        // SAFETY: the area is ours until the thread exists, and the outcome once it is announced.
        // The stack is the thread's until it has been joined.
        unsafe {
            (&raw mut (*head).progress).write(AtomicU32::new(NEW));
            (&raw mut (*head).join).write(AtomicU32::new(UNJOINED));
            (*head).stack_top = stack.end;
            (*head).own_flags = CloneFlags::USABLE.difference(flags);
            ((*head).entry, (*head).argument) = (entry, argument);
            ((*head).exit, (*head).finish, (*head).turns) = (None, None, 0);

            // `pthread_create` allocates, so our own signals are let in. The child should begin with them
            // blocked. If the attributes cannot say so, it inherits at least those that it must never take.
            let code = match self.set_mask {
                Some(set_mask) => {
                    let mut blocked = mem::zeroed();
                    libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut blocked);
                    held.released(|| create(head, whole, |it| set_mask(it, &blocked)))
                }
                None => held.released(|| {
                    let _ = held.for_child.within(Self::HELD_SIGNALS).block();
                    create(head, whole, |_| 0)
                }),
            };
            if code != 0 {
                return Err(Errno::from_code(code));
            }

            // Only the thread can tell its tid.
            held.released(|| {
                while (*head).progress.load(Acquire) == NEW {
                    futex::wait(&(*head).progress, NEW, Kind::Private, None);
                }
                (*head).outcome.inspect_err(|_| self.wait(area, None))
            })
        }
    }

    unsafe fn enter(&self, _: Area) -> u32 {
        raw::tid()
    }

    unsafe fn run(&self, area: Area, body: Unwinding, exit: Unwinding, argument: *mut c_void) {
        // SAFETY: the field is the thread's own, and the caller vouches for both functions.
        unsafe {
            (*head(area)).exit = Some(exit);
            body(argument);
            exit(argument);
        }
    }

    /// The destructors run once the thread has returned to the libc, and [`take_turn`] among them.
    unsafe fn exit(&self, area: Area, finish: unsafe fn(*mut c_void), argument: *mut c_void) {
        // SAFETY: the fields are the thread's own.
        unsafe { ((*head(area)).finish, (*head(area)).argument) = (Some(finish), argument) };
    }

    /// ThreadSanitizer reports a thread that has ended and is neither joined nor detached. Otherwise
    /// a later join is better: glibc's detach frees the thread-locals of a thread that is being cancelled.
    unsafe fn detach(&self, area: Area) {
        let head = head(area);
        // SAFETY: the area is mapped, and the thread is detached only if it has not been joined.
        unsafe {
            if self.has_sanitizer
                && (*head).join.compare_exchange(UNJOINED, DETACHED, Acquire, Acquire).is_ok()
            {
                cancellation::disabled(|| libc::pthread_detach((*head).thread));
            }
        }
    }

    unsafe fn is_gone(&self, area: Area) -> bool {
        let head = head(area);
        // SAFETY: the area is mapped, and one caller at a time tries to join, until one succeeds.
        unsafe {
            match (*head).join.compare_exchange(UNJOINED, TRYING, Acquire, Acquire) {
                Ok(_) => {}
                // Only the kernel knows now. If the tid is in use again, the stack just waits longer.
                Err(DETACHED) => {
                    let found = (*head).outcome.and_then(|tid| syscall::signal_thread(tid, 0));
                    return found == Err(Errno::from_code(libc::ESRCH));
                }
                Err(state) => return state == JOINED,
            }
            // Once the thread is past its destructors, musl waits here in line for its list's lock. Each
            // in that line wakes the next, so a collector must not stop us there.
            let hold = || HeldSignals::hold(Self::HELD_SIGNALS, None);
            let _held = cfg!(target_env = "musl").then(hold);
            let thread = (*head).thread;
            let is_gone = thread != libc::pthread_self()
                && cancellation::disabled(|| pthread_tryjoin_np(thread, null_mut())) == 0;
            (*head).join.store(if is_gone { JOINED } else { UNJOINED }, Release);
            is_gone
        }
    }

    unsafe fn wait(&self, area: Area, timeout: Option<Duration>) {
        /// From FINISHED to gone is a few system calls, and nothing wakes us at the end of them.
        const LAST_STEPS: Duration = Duration::from_micros(50);
        let head = head(area);
        // SAFETY: the area is mapped. A wait with no timeout is its owner's, and has no company.
        unsafe {
            match (timeout, (*head).progress.load(Acquire)) {
                (Some(left), FINISHED) => futex::wait(
                    &(*head).progress,
                    FINISHED,
                    Kind::Private,
                    Some(left.min(LAST_STEPS)),
                ),
                (Some(_), now) => futex::wait(&(*head).progress, now, Kind::Private, timeout),
                (None, _) if (*head).join.swap(JOINED, Acquire) == JOINED => {}
                (None, _) => {
                    let join = || libc::pthread_join((*head).thread, null_mut());
                    // It fails if the thread is joining us, or if C code has taken it over. Its
                    // stack must then never be freed, so we wait for ever, as such a circle would.
                    if cancellation::disabled(join) != 0 {
                        loop {
                            futex::wait(&(*head).join, JOINED, Kind::Private, None);
                        }
                    }
                }
            }
        }
    }

    /// The join has done it all.
    unsafe fn release(&self, _: Area) -> Option<Dtv> {
        None
    }
}

/// Calls `pthread_create`, with the attributes as `adjust` leaves them. Both return an error number.
///
/// # Safety
///
/// `head` is filled in, and it and `stack` are the new thread's.
unsafe fn create(
    head: *mut Head,
    stack: &Range<usize>,
    adjust: impl FnOnce(&mut libc::pthread_attr_t) -> c_int,
) -> c_int {
    // SAFETY: the attributes are initialised first, and the caller vouches for the rest.
    unsafe {
        let mut attributes = mem::zeroed();
        libc::pthread_attr_init(&mut attributes);
        let mut code = libc::pthread_attr_setstack(&mut attributes, stack.start as _, stack.len());
        if code == 0 {
            code = adjust(&mut attributes);
        }
        if code == 0 {
            code = libc::pthread_create(&raw mut (*head).thread, &attributes, start, head.cast());
        }
        libc::pthread_attr_destroy(&mut attributes);
        code
    }
}

/// Null if the libc has no such function.
fn look_up(name: &CStr) -> *mut c_void {
    // SAFETY: `dlerror` only takes our error away, so that the program does not find it.
    unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        libc::dlerror();
        address
    }
}

/// That includes the thread-locals. glibc's function takes no lock that a fork may leave held.
fn glibcs_least_stack() -> Option<usize> {
    type Least = unsafe extern "C" fn(*const libc::pthread_attr_t) -> usize;
    let address = look_up(c"__pthread_get_minstack");
    // SAFETY: that is the function's type, and zeroes are valid attributes for it to read.
    unsafe {
        mem::transmute::<*mut c_void, Option<Least>>(address).map(|least| least(&mem::zeroed()))
    }
}

fn size_of_thread_locals() -> usize {
    let mut size = 0;
    each_loaded_object(|_, segments| {
        let tls = segments.iter().filter(|segment| segment.p_type == libc::PT_TLS);
        size += tls.map(|it| (it.p_memsz + 2 * it.p_align) as usize).sum::<usize>();
    });
    size
}

extern "C" fn start(head: *mut c_void) -> *mut c_void {
    let head = head.cast::<Head>();
    // SAFETY: the head stays until the thread is joined. The stack below its top is the thread's,
    // and the creator vouched for the entry function.
    unsafe {
        (*head).signal_stack.ss_flags = libc::SS_DISABLE;
        let _ = syscall(__NR_sigaltstack, [0, &raw mut (*head).signal_stack as usize]);
        let mut ready = Ok(0);
        if !(*head).own_flags.is_empty() {
            ready = syscall(__NR_unshare, [(*head).own_flags.bits() as usize]);
        }
        let outcome = ready.and_then(|_| KEY.set(head.cast())).map(|()| raw::tid());
        // For a libc whose attributes have no mask.
        let _ = Pthreads::HELD_SIGNALS.block();
        (&raw mut (*head).outcome).write(outcome);
        announce(head, STARTED);
        if outcome.is_ok() {
            arch::call_below((*head).stack_top, (*head).entry, (*head).argument);
        }
    }
    ptr::null_mut()
}

/// The destructor of [`KEY`], which sets it again until the others have had their rounds.
unsafe extern "C" fn take_turn(argument: *mut c_void) {
    /// There are four, but a sanitizer forgets the thread in the last.
    const LAST_TURN: u32 = 3;
    let head = argument.cast::<Head>();
    // SAFETY: the head is the calling thread's. Setting a key that had a value takes no memory.
    unsafe {
        // `pthread_exit` or a cancellation has gone past `run`.
        if let (Some(exit), None) = ((*head).exit, (*head).finish) {
            exit((*head).argument);
        }
        (*head).turns += 1;
        if (*head).turns < LAST_TURN {
            let _ = KEY.set(argument);
        } else if arch::stack_pointer() > head.addr() {
            // musl has exited from a handler on our signal stack, which `finish` must see.
            finish(argument);
        } else {
            arch::call_below((*head).stack_top, finish, argument);
        }
    }
}

/// # Safety
///
/// `head` is the calling thread's, whose destructors have run.
unsafe extern "C" fn finish(head: *mut c_void) {
    let head = head.cast::<Head>();
    // SAFETY: `exit` vouched for the function. The signal stack is the one that the thread came with.
    unsafe {
        let _ = Pthreads::HELD_SIGNALS.block();
        // AddressSanitizer gives each thread one, and at the end unmaps whichever it finds.
        if (*head).signal_stack.ss_flags & libc::SS_DISABLE == 0 {
            let _ = syscall(__NR_sigaltstack, [&raw const (*head).signal_stack as usize, 0]);
        }
        if let Some(finish) = (*head).finish {
            finish((*head).argument);
            announce(head, FINISHED);
        }
    }
}

/// # Safety
///
/// `head` is the calling thread's.
unsafe fn announce(head: *mut Head, progress: u32) {
    // SAFETY: it stays until the thread is joined.
    let word = unsafe { &(*head).progress };
    word.store(progress, Release);
    futex::wake_all(word, Kind::Private);
}
