//! Seccomp filters, for the calling thread and those that it makes.

use std::ffi::{c_int, c_long};

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};

/// Kills the process on any call but these.
pub fn allow_only(calls: &[c_long]) {
    install(calls, libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_KILL_PROCESS);
}

/// Has `call` do nothing and return `errno`; with 0, success.
pub fn answer(call: c_long, errno: c_int) {
    install(&[call], libc::SECCOMP_RET_ERRNO | errno as u32, libc::SECCOMP_RET_ALLOW);
}

/// Has `call` fail with `EPERM` unless its argument number `index` is 0.
pub fn allow_only_with_zero(call: c_long, index: u32) {
    load(vec![
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, call as u32, 2),
        step(BPF_LD | BPF_W | BPF_ABS, 16 + 8 * index, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, 0, 1),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
    ]);
}

/// One instruction. A comparison that fails skips the next `jf`.
fn step(code: u32, k: u32, jf: u8) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf, k }
}

fn install(calls: &[c_long], on_match: u32, otherwise: u32) {
    let mut filter = vec![step(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    for &call in calls {
        filter.extend([
            step(BPF_JMP | BPF_JEQ | BPF_K, call as u32, 1),
            step(BPF_RET | BPF_K, on_match, 0),
        ]);
    }
    filter.push(step(BPF_RET | BPF_K, otherwise, 0));
    load(filter);
}

fn load(mut filter: Vec<sock_filter>) {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    nix::sys::prctl::set_no_new_privs().unwrap();
    // SAFETY: the kernel only reads the program.
    let answer =
        unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program) };
    assert_eq!(answer, 0);
}
