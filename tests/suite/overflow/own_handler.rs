//! A program's own fault handler sees what it would see without us.

use std::backtrace::Backtrace;
use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::os::unix::process::ExitStatusExt;
use std::sync::{Mutex, OnceLock};
use std::{env, mem, ptr};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};
use rawthread::overflow::catch;
use rawthread::raw::page_size;

use super::recurse;
use crate::probe::{KIB, handle, on, on_thread, small, use_stack};
use crate::support::{Case, cases, program, run};

pub const TESTS: &[Case] = cases![
    its_stack_mask_and_flags_are_as_with_std,
    it_may_take_more_signals_and_faults,
    it_may_change_the_saved_registers,
    its_backtrace_reaches_the_fault,
    a_later_handler_that_calls_ours_gets_control_back,
];

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

fn install(handler: Handler, flags: SaFlags) -> SigHandler {
    let action = SigAction::new(SigHandler::SigAction(handler), flags, Signal::SIGUSR2.into());
    // SAFETY: the handlers here run only where the tests cause them.
    unsafe { sigaction(Signal::SIGSEGV, &action) }.unwrap().handler()
}

/// Writes to a closed page, which a handler must [`mend`].
#[inline(never)]
fn fault() {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the page is new.
    unsafe { libc::mmap(ptr::null_mut(), 1, 0, flags, -1, 0).cast::<u8>().write_volatile(1) };
}

fn mend(info: *mut libc::siginfo_t) {
    // SAFETY: the address is that of the page from `fault`.
    unsafe { libc::mprotect((*info).si_addr(), page_size(), libc::PROT_READ | libc::PROT_WRITE) };
}

fn is_on_signal_stack() -> bool {
    // SAFETY: the call stores one `stack_t`.
    unsafe {
        let mut stack: libc::stack_t = mem::zeroed();
        libc::sigaltstack(ptr::null(), &mut stack);
        stack.ss_flags & libc::SS_ONSTACK != 0
    }
}

fn its_stack_mask_and_flags_are_as_with_std() {
    extern "C" fn describe(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
        if !is_on_signal_stack() {
            use_stack(512 * KIB);
        }
        let mask = SigSet::thread_get_mask().unwrap();
        let blocked =
            [Signal::SIGSEGV, Signal::SIGUSR1, Signal::SIGUSR2].map(|it| mask.contains(it));
        println!("{} {blocked:?}", is_on_signal_stack());
        mend(info);
    }
    super::require_stds_signal_stack();
    let body = || {
        let setting = env::var("SETTING").unwrap();
        let [kind, when, flags] = setting.split(' ').collect::<Vec<_>>()[..] else { panic!() };
        let flags = SaFlags::from_bits(flags.parse().unwrap()).unwrap();
        let spawn = |f: fn()| match kind {
            "std" => std::thread::spawn(f).join().unwrap(),
            _ => on_thread(f),
        };
        if when == "after" {
            spawn(|| ());
        }
        install(describe, flags);
        spawn(fault);
        fault();
    };
    for flags in [SaFlags::empty(), SaFlags::SA_ONSTACK] {
        for more in [SaFlags::empty(), SaFlags::SA_NODEFER, SaFlags::SA_RESETHAND] {
            for when in ["before", "after"] {
                let [std, ours] = ["std", "ours"].map(|kind| {
                    let setting = format!("{kind} {when} {}", (flags | more).bits());
                    let outcome = run(program(body).env("SETTING", setting));
                    (outcome.status.signal(), outcome.stdout)
                });
                assert_eq!(ours, std, "{:?}, {when}", flags | more);
                let is_one_shot = more == SaFlags::SA_RESETHAND;
                let expected = if is_one_shot { (Some(libc::SIGSEGV), 1) } else { (None, 2) };
                assert_eq!((ours.0, ours.1.lines().count()), expected, "{ours:?}");
            }
        }
    }
}

/// Each of them overwrites the signal stack.
fn it_may_take_more_signals_and_faults() {
    extern "C" fn scribble(_: c_int) {
        use_stack(32 * KIB);
    }
    extern "C" fn nest(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
        static OUTER: OnceLock<()> = OnceLock::new();
        if OUTER.set(()).is_ok() {
            fault();
        }
        raise(Signal::SIGUSR1).unwrap();
        mend(info);
    }
    handle(Signal::SIGUSR1, scribble, SaFlags::SA_ONSTACK);
    install(nest, SaFlags::SA_NODEFER);
    on(small().stack_size(256 * KIB), || {
        assert_eq!(fault_with_a_value_in_a_vector_register(1.5), 1.5);
        catch(recurse).unwrap_err();
    });
}

fn fault_with_a_value_in_a_vector_register(mut value: f64) -> f64 {
    // SAFETY: the page is new, and the assembly only writes to it.
    unsafe {
        let page =
            libc::mmap(ptr::null_mut(), 1, 0, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0);
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("movsd [{}], {}", in(reg) page, inout(xmm_reg) value);
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("str {1:d}, [{0}]", in(reg) page, inout(vreg) value);
    }
    value
}

/// As a virtual machine turns a fault into a trap.
fn it_may_change_the_saved_registers() {
    extern "C" fn trap() {
        // SAFETY: it ends the process.
        unsafe { libc::_exit(7) }
    }
    extern "C" fn divert(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
        // SAFETY: it is a handler's argument.
        let saved = unsafe { &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext };
        #[cfg(target_arch = "x86_64")]
        let next = &mut saved.gregs[libc::REG_RIP as usize];
        #[cfg(target_arch = "aarch64")]
        let next = &mut saved.pc;
        *next = trap as *const () as _;
    }
    let body = || (install(divert, SaFlags::empty()), on_thread(fault)).1;
    assert_eq!(run(&mut program(body)).status.code(), Some(7));
}

fn its_backtrace_reaches_the_fault() {
    static SEEN: Mutex<Option<Backtrace>> = Mutex::new(None);
    extern "C" fn trace(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
        *SEEN.lock().unwrap() = Some(Backtrace::force_capture());
        mend(info);
    }
    install(trace, SaFlags::empty());
    on_thread(|| black_box(fault as fn())());
    let text = SEEN.lock().unwrap().take().unwrap().to_string();
    assert!(text.contains("own_handler::fault") && text.contains("thread_entry"), "{text}");
}

fn a_later_handler_that_calls_ours_gets_control_back() {
    static OURS: OnceLock<Handler> = OnceLock::new();
    static CAME_BACK: OnceLock<()> = OnceLock::new();
    extern "C" fn earlier(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
        mend(info);
    }
    extern "C" fn later(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
        OURS.get().unwrap()(signal, info, context);
        CAME_BACK.set(()).unwrap();
    }
    install(earlier, SaFlags::empty());
    on_thread(|| ());
    let SigHandler::SigAction(ours) = install(later, SaFlags::SA_ONSTACK) else { panic!() };
    OURS.set(ours).unwrap();
    on_thread(fault);
    assert!(CAME_BACK.get().is_some());
}
