//! glibc's `pthread_create` and `pthread_join`, rebuilt system call for system call.
//!
//! It makes two threads, one after the other, so the second gets the first one's stack. With the
//! argument `real` it lets glibc make them. Compare:
//!
//! ```text
//! strace -f target/debug/examples/pthread_by_hand
//! strace -f target/debug/examples/pthread_by_hand real
//! ```
//!
//! Most functions bear glibc's names. They leave out what makes no system call: filling in
//! thread-local storage and the rest of `struct pthread`. So these threads may not use the libc;
//! `src/host/glibc/` does that part.

use std::error::Error;
use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::{env, io, mem, ptr};

use linux_raw_sys::general::*;
use rawthread::raw::{self, CloneArgs, CloneFlags, Errno, SignalSet, syscall};

const X86_64: bool = cfg!(target_arch = "x86_64");
/// glibc's own signals, which strace calls `RTMIN` and `RT_1`.
const SIGCANCEL: i32 = 32;
const SIGSETXID: i32 = 33;

type Routine = extern "C" fn(*mut c_void) -> *mut c_void;

fn main() -> Result<(), Box<dyn Error>> {
    extern "C" fn double(number: *mut c_void) -> *mut c_void {
        number.map_addr(|number| number.wrapping_mul(2))
    }
    let real = env::args().nth(1).is_some_and(|argument| argument == "real");
    let mut nptl = Nptl::new(Glibc::running().ok_or("this is not glibc 2.34 or later")?);

    println!("{:?}", nptl.glibc.version);
    for number in [21, 100] {
        let argument = ptr::without_provenance_mut(number);
        let result = if real {
            create_and_join_with_glibc(double, argument)?
        } else {
            // SAFETY: `double` only computes, and its thread is joined once.
            unsafe {
                let thread = nptl.pthread_create(double, argument)?;
                nptl.pthread_join(thread)
            }
        };
        println!("a thread doubled {number} to {}", result.addr());
    }
    Ok(())
}

fn create_and_join_with_glibc(routine: Routine, argument: *mut c_void) -> io::Result<*mut c_void> {
    let (mut thread, mut result) = (0, ptr::null_mut());
    // SAFETY: the thread is joined once, and only if it was made.
    let code = unsafe {
        match libc::pthread_create(&mut thread, ptr::null(), routine, argument) {
            0 => libc::pthread_join(thread, &mut result),
            code => code,
        }
    };
    if code == 0 { Ok(result) } else { Err(io::Error::from_raw_os_error(code)) }
}

/// What differs from one glibc to another.
#[derive(Debug)]
struct Version {
    /// From 2.34 on x86_64, and 2.38 on aarch64.
    tries_clone3: bool,
    /// From 2.38 a refused `clone3` is not tried again.
    remembers_refusal: bool,
    /// From 2.35: the area's offset from the thread pointer, and its size.
    rseq: Option<(isize, usize)>,
    /// From 2.42 the guard is made by `madvise`, if the kernel can.
    guard_region: bool,
    /// From 2.43 the kernel clears a word of its own, not the tid.
    join_state: bool,
}

/// The part of `struct pthread` that the kernel and the two threads share.
#[repr(C)]
struct Pthread {
    /// On x86_64 the thread pointer points here, and is read from here.
    itself: *mut Pthread,
    tid: AtomicU32,
    join_state: AtomicU32,
    robust_list: robust_list_head,
    /// The area's address and size.
    rseq: Option<(usize, usize)>,
    creator_mask: SignalSet,
    routine: Routine,
    argument: *mut c_void,
    result: AtomicPtr<c_void>,
    memory: Range<usize>,
    page_size: usize,
}

/// glibc's thread library, the Native POSIX Thread Library, and its global state.
struct Nptl {
    glibc: Glibc,
    single_threaded: bool,
    use_clone3: bool,
    /// glibc keeps up to 40 MiB of stacks. We keep one.
    cached_stack: Option<Range<usize>>,
}

impl Nptl {
    fn new(glibc: Glibc) -> Self {
        let use_clone3 = glibc.version.tries_clone3;
        Self { glibc, single_threaded: true, use_clone3, cached_stack: None }
    }

    /// # Safety
    ///
    /// `routine` keeps to the rules for [bare threads](raw::bare::spawn).
    unsafe fn pthread_create(
        &mut self,
        routine: Routine,
        argument: *mut c_void,
    ) -> Result<*const Pthread, Errno> {
        if mem::take(&mut self.single_threaded) {
            late_init()?;
        }
        let memory = self.allocate_stack()?;
        let Top { stack_end, control_block, thread_pointer } = self.glibc.lay_out(memory.end);
        let rseq = self.glibc.version.rseq;

        // The child inherits the mask, so no handler can run in it before it is ready.
        let creator_mask = SignalSet::ALL.block();

        let thread = control_block as *mut Pthread;
        // SAFETY: the memory is no one else's, and glibc's own control block is far larger than ours.
        let shared = unsafe {
            let empty = robust_list { next: &raw mut (*thread).robust_list.list };
            thread.write(Pthread {
                itself: thread,
                tid: AtomicU32::new(0),
                join_state: AtomicU32::new(2), // joinable
                robust_list: robust_list_head { list: empty, ..mem::zeroed() },
                rseq: rseq.map(|(offset, size)| (thread_pointer.wrapping_add_signed(offset), size)),
                creator_mask,
                routine,
                argument,
                result: AtomicPtr::default(),
                memory: memory.clone(),
                page_size: raw::page_size(),
            });
            &*thread
        };

        let mut args = CloneArgs::new(CloneFlags::USABLE, memory.start..stack_end);
        args.parent_tid = shared.tid.as_ptr();
        args.child_tid = self.tid_word(shared).as_ptr();
        args.thread_pointer = thread_pointer as *mut c_void;
        // SAFETY: the memory is not reused before the join, and the caller vouches for `routine`.
        let cloned = unsafe { self.clone_internal(args, thread.cast()) };

        // SAFETY: this is the mask that we had.
        unsafe { creator_mask.set_mask() };
        cloned.map(|_tid| thread.cast_const()).inspect_err(|_| self.cached_stack = Some(memory))
    }

    /// One mapping holds it all: `low | guard | stack | TLS and control_block | high`.
    fn allocate_stack(&mut self) -> Result<Range<usize>, Errno> {
        if let Some(memory) = self.cached_stack.take() {
            return Ok(memory);
        }
        // On aarch64, compilers assume that a frame of up to 64 KiB cannot step over the guard.
        let guard = if X86_64 { raw::page_size() } else { 64 << 10 };
        let size = guard + self.glibc.stack_size;
        let (closed, open) = (PROT_NONE as usize, (PROT_READ | PROT_WRITE) as usize);
        let flags = (MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK) as usize;

        // SAFETY: the kernel picks an unused address, and the later calls stay inside the mapping.
        unsafe {
            let mmap = |protection| syscall(__NR_mmap, [0, size, protection, flags, usize::MAX, 0]);
            let start;
            if self.glibc.version.guard_region {
                start = mmap(open)?;
                syscall(__NR_madvise, [start, guard, MADV_GUARD_INSTALL as usize])
                    .or_else(|_| syscall(__NR_mprotect, [start, guard, closed]))?;
            } else {
                // Closed first, so that the guard is never counted as committed memory.
                start = mmap(closed)?;
                syscall(__NR_mprotect, [start + guard, size - guard, open])?;
            }
            Ok(start..start + size)
        }
    }

    /// `clone3`, or `clone` where the kernel is too old for it or a sandbox says that it is.
    ///
    /// # Safety
    ///
    /// As for [`raw::clone`].
    unsafe fn clone_internal(
        &mut self,
        mut args: CloneArgs,
        thread: *mut c_void,
    ) -> Result<u32, Errno> {
        if self.use_clone3 {
            // SAFETY: passed on to the caller.
            match unsafe { raw::clone3(&args, start_thread, thread) } {
                Err(Errno::NOSYS) => self.use_clone3 = !self.glibc.version.remembers_refusal,
                result => return result,
            }
        }
        // On x86_64, glibc's `clone` hands the child two words on its stack. Ours uses registers.
        args.stack.end -= if X86_64 { 16 } else { 0 };
        // SAFETY: passed on to the caller.
        unsafe { raw::clone(&args, start_thread, thread) }
    }

    /// # Safety
    ///
    /// `thread` is from `pthread_create`, and has not been joined.
    unsafe fn pthread_join(&mut self, thread: *const Pthread) -> *mut c_void {
        // SAFETY: the control block stays as it is until its stack is reused.
        let thread = unsafe { &*thread };
        let word = self.tid_word(thread);
        // Not private, since the kernel's wake is not. This form takes a deadline, for timed joins.
        let wait = (FUTEX_WAIT_BITSET | FUTEX_CLOCK_REALTIME) as usize;
        while let value @ 1.. = word.load(Acquire) as usize {
            let arguments = [word.as_ptr() as usize, wait, value, 0, 0, u32::MAX as usize];
            // SAFETY: the kernel only reads the word. Each error means "look again".
            let _ = unsafe { syscall(__NR_futex, arguments) };
        }
        self.cached_stack = Some(thread.memory.clone());
        thread.result.load(Relaxed)
    }

    fn tid_word<'a>(&self, thread: &'a Pthread) -> &'a AtomicU32 {
        if self.glibc.version.join_state { &thread.join_state } else { &thread.tid }
    }
}

/// The child's path.
unsafe extern "C" fn start_thread(thread: *mut c_void) {
    // SAFETY: the creator wrote it, and leaves it until the join.
    let thread = unsafe { &*thread.cast::<Pthread>() };

    // SAFETY: both areas are in this thread's mapping, which outlives it. The only asynchronous
    // handler in this program is the empty one below.
    unsafe {
        if let Some((area, size)) = thread.rseq {
            let signature = if X86_64 { 0x5305_3053 } else { 0xd428_bc00 };
            (area as *mut u8).write_bytes(0, size);
            (area as *mut i32).add(1).write(-1); // the CPU: not yet known
            let _ = syscall(__NR_rseq, [area, size, 0, signature]);
        }
        let robust_list = &raw const thread.robust_list as usize;
        let _ = syscall(__NR_set_robust_list, [robust_list, size_of::<robust_list_head>()]);
        thread.creator_mask.set_mask();
    }

    thread.result.store((thread.routine)(thread.argument), Relaxed);

    // Here glibc runs the destructors of thread-locals, after which no handler is safe.
    change_mask(SIG_BLOCK, SignalSet::ALL.without(SIGSETXID));
    advise_stack_range(thread.memory.start, thread.page_size);
    // Back in the assembly the thread exits, and the kernel clears the tid word.
}

/// Gives back the stack's pages, but for those near the caller's frame: it is bound for the cache.
fn advise_stack_range(start: usize, page_size: usize) {
    const PTHREAD_STACK_MIN: usize = if X86_64 { 16 << 10 } else { 128 << 10 };
    let below_us = (&raw const start as usize - start) & !(page_size - 1);
    if let Some(length @ 1..) = below_us.checked_sub(PTHREAD_STACK_MIN) {
        // SAFETY: nothing lives that far below the stack pointer.
        let _ = unsafe { syscall(__NR_madvise, [start, length, MADV_DONTNEED as usize]) };
    }
}

/// Once for the process. The kernel's `setuid` changes one thread, so glibc's signals all the
/// others to do the same. Our handler only holds that place.
fn late_init() -> Result<(), Errno> {
    extern "C" fn handler(_signal: c_int) {}
    /// On x86_64 a handler returns through code that the program supplies.
    #[cfg(target_arch = "x86_64")]
    #[unsafe(naked)]
    extern "C" fn restorer() {
        std::arch::naked_asm!("mov eax, {}", "syscall", const __NR_rt_sigreturn)
    }
    let flags = (SA_ONSTACK | SA_RESTART | SA_SIGINFO) as usize;
    // The handler, flags, restorer and mask.
    let action = [handler as *const () as usize, flags, 0, 0];
    #[cfg(target_arch = "x86_64")]
    let action = [action[0], flags | SA_RESTORER as usize, restorer as *const () as usize, 0];
    // SAFETY: the handler does nothing, and glibc, which has made no thread, has no use for it.
    unsafe { syscall(__NR_rt_sigaction, [SIGSETXID as usize, action.as_ptr() as usize, 0, 8]) }?;
    change_mask(SIG_UNBLOCK, SignalSet::EMPTY.with(SIGCANCEL).with(SIGSETXID));
    Ok(())
}

fn change_mask(how: u32, set: SignalSet) {
    // SAFETY: the kernel only reads the set.
    let _ = unsafe { syscall(__NR_rt_sigprocmask, [how as usize, &raw const set as usize, 0, 8]) };
}

/// What glibc works out before `main`. We ask the one that we run on.
struct Glibc {
    version: Version,
    /// From `ulimit -s`.
    stack_size: usize,
    control_block_size: usize,
    /// The thread-locals of the program and its libraries, and spare room for `dlopen`.
    tls_size: usize,
    tls_alignment: usize,
}

/// Where things lie at the top of a thread's mapping.
struct Top {
    stack_end: usize,
    control_block: usize,
    thread_pointer: usize,
}

impl Glibc {
    fn running() -> Option<Self> {
        // SAFETY: each symbol has had this type since 2.34, and the calls only fill in numbers.
        unsafe {
            let find = |name: &CStr| ptr::NonNull::new(libc::dlsym(ptr::null_mut(), name.as_ptr()));
            let release = CStr::from_ptr(libc::gnu_get_libc_version()).to_str().ok()?;
            let minor = release.split('.').nth(1)?.parse().ok().filter(|&it: &u32| it >= 34)?;
            // By symbol, since distributions backport it. The size is 0 if the kernel refused.
            let rseq = find(c"__rseq_offset").zip(find(c"__rseq_size"));
            let rseq = rseq.map(|(offset, size)| (offset.cast().read(), size.cast::<u32>().read()));
            let version = Version {
                tries_clone3: X86_64 || minor >= 38,
                remembers_refusal: minor >= 38,
                rseq: rseq.filter(|it| it.1 > 0).map(|(at, size)| (at, size.max(32) as usize)),
                guard_region: minor >= 42,
                join_state: minor >= 43,
            };

            let (mut attributes, mut stack_size) = (mem::zeroed(), 0);
            libc::pthread_attr_init(&mut attributes);
            libc::pthread_attr_getstacksize(&attributes, &mut stack_size);
            let control_block_size =
                find(c"_thread_db_sizeof_pthread")?.cast::<u32>().read() as usize;
            let (mut tls_size, mut tls_alignment) = (0, 0);
            let static_info: extern "C" fn(&mut usize, &mut usize) =
                mem::transmute(find(c"_dl_get_tls_static_info")?);
            static_info(&mut tls_size, &mut tls_alignment);
            let tls_size = tls_size.next_multiple_of(tls_alignment);
            Some(Self { version, stack_size, control_block_size, tls_size, tls_alignment })
        }
    }

    fn lay_out(&self, end: usize) -> Top {
        let Self { control_block_size, tls_size, tls_alignment, .. } = *self;
        if X86_64 {
            // stack | TLS | ^control block. Here glibc counts the control block in the TLS size.
            let control_block = (end - control_block_size) & !(tls_alignment - 1);
            let stack_end = control_block + control_block_size - tls_size;
            Top { stack_end, control_block, thread_pointer: control_block }
        } else {
            // stack | a gap | control block | ^TLS
            let thread_pointer = (end - tls_size) & !(tls_alignment - 1);
            let control_block = thread_pointer - control_block_size;
            Top { stack_end: control_block - control_block_size, control_block, thread_pointer }
        }
    }
}
