//! Seccomp filters, for the calling thread and those that it makes.

use std::ffi::{c_int, c_long, c_ulong};
use std::mem;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};

/// Kills the process on any call but these.
pub fn allow_only(calls: &[c_long]) {
    load(choice(calls, libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_KILL_PROCESS), 0);
}

/// Has `call` do nothing and return `errno`; with 0, success.
pub fn answer(call: c_long, errno: c_int) {
    load(choice(&[call], libc::SECCOMP_RET_ERRNO | errno as u32, libc::SECCOMP_RET_ALLOW), 0);
}

/// Has `call` fail with `EPERM` unless its argument number `index` is 0.
pub fn allow_only_with_zero(call: c_long, index: u32) {
    let filter = vec![
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, call as u32, 2),
        step(BPF_LD | BPF_W | BPF_ABS, 16 + 8 * index, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, 0, 1),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
    ];
    load(filter, 0);
}

/// Threads that sleep in a system call until they are let through.
pub struct Held(OwnedFd);

/// Holds up each thread that makes `call`.
pub fn hold(call: c_long) -> Held {
    let filter = choice(&[call], libc::SECCOMP_RET_USER_NOTIF, libc::SECCOMP_RET_ALLOW);
    // SAFETY: with this flag the answer is a new descriptor.
    Held(unsafe { OwnedFd::from_raw_fd(load(filter, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER)) })
}

impl Held {
    /// Waits until a thread has made the call, and lets it go on.
    pub fn let_one_through(&self) {
        let listener = self.0.as_raw_fd();
        // SAFETY: both are plain data, of the types that the requests take.
        unsafe {
            let mut call: libc::seccomp_notif = mem::zeroed();
            assert_eq!(libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call), 0);
            let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
            let go_on = libc::seccomp_notif_resp { id: call.id, val: 0, error: 0, flags };
            assert_eq!(libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const go_on), 0);
        }
    }
}

/// One instruction. A comparison that fails skips the next `jf`.
fn step(code: u32, k: u32, jf: u8) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf, k }
}

fn choice(calls: &[c_long], on_match: u32, otherwise: u32) -> Vec<sock_filter> {
    let mut filter = vec![step(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    for &call in calls {
        filter.extend([
            step(BPF_JMP | BPF_JEQ | BPF_K, call as u32, 1),
            step(BPF_RET | BPF_K, on_match, 0),
        ]);
    }
    filter.push(step(BPF_RET | BPF_K, otherwise, 0));
    filter
}

fn load(mut filter: Vec<sock_filter>, flags: c_ulong) -> c_int {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    nix::sys::prctl::set_no_new_privs().unwrap();
    // SAFETY: the kernel only reads the program.
    let answer = unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
    };
    assert!(answer >= 0, "{}", std::io::Error::last_os_error());
    answer as c_int
}
