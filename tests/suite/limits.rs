//! An exhausted limit gives an error that names it.

use std::{fs, ptr};

use nix::sched::{CloneFlags, unshare};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{Gid, Uid, geteuid, setgroups, setresuid, setuid};
use rawthread::raw::page_size;
use rawthread::{Builder, Limit, LimitKind, SpawnError, Step};

use crate::probe::{KIB, MIB, bytes, in_fork_child, on_thread, refused, small, until_alone};
use crate::seccomp;
use crate::support::{Case, cases, inapplicable, mark, program, require_root, strace};

pub const TESTS: &[Case] = cases![
    rlimit_nproc,
    rlimit_nproc_binds_the_root_of_a_user_namespace,
    the_real_users_threads_count,
    many_groups_hide_no_limit,
    a_limit_with_room_is_not_named,
    a_limit_that_does_not_bind_root_is_not_named,
    a_refusal_does_not_read_about_every_process,
    rlimit_as,
    rlimit_data,
    rlimit_memlock_after_mlockall,
    rlimit_memlock,
    cached_stacks_make_way_for_a_new_one,
    the_mapping_limit_is_an_error_at_every_distance,
];

/// Makes threads until one fails, checks the error, lets them go and makes another.
#[track_caller]
pub fn exhaust(builder: fn() -> Builder, steps: &[Step], name: &str, value: u64) {
    let mut waiting = Vec::with_capacity(1000);
    let error: SpawnError = loop {
        match builder().create(|| ()) {
            Ok(thread) => waiting.push(thread),
            Err(error) => break error.downcast().unwrap(),
        }
        assert!(waiting.len() < 1000, "the limit does not bind");
    };
    drop(waiting);
    until_alone();
    assert!(steps.contains(&error.step()), "{error}");
    assert_eq!(
        error.limit().map(|limit| (limit.name(), limit.value)),
        Some((name, value)),
        "{error}"
    );
    let message = error.to_string();
    assert!(
        message.starts_with(error.step().name()) && message.contains(&format!("{name} = {value}")),
        "{message}"
    );
    builder().spawn(|| ()).unwrap().join().unwrap();
}

fn lower(resource: Resource, value: usize) -> u64 {
    setrlimit(resource, value as u64, getrlimit(resource).unwrap().1).unwrap();
    value as u64
}

/// Becomes a user that no other test is.
pub fn drop_root() {
    if geteuid().is_root() {
        setuid(Uid::from_raw(1_000_000 + std::process::id())).unwrap();
    }
}

fn rlimit_nproc() {
    drop_root();
    lower(Resource::RLIMIT_NPROC, 1);
    let error = refused(small());
    assert_eq!((error.step(), error.errno()), (Step::Clone, Some(libc::EAGAIN)));
    // Other programs of the same user count too, and may come and go.
    let limit = Limit::all().into_iter().find(|limit| limit.kind == LimitKind::UserThreads);
    let used = limit.unwrap().used as usize;
    exhaust(small, &[Step::Clone], "RLIMIT_NPROC", lower(Resource::RLIMIT_NPROC, used + 200));
}

fn rlimit_nproc_binds_the_root_of_a_user_namespace() {
    require_root();
    drop_root();
    let user = geteuid();
    nix::sys::prctl::set_dumpable(true).unwrap();
    if unshare(CloneFlags::CLONE_NEWUSER).is_err()
        || fs::write("/proc/self/uid_map", format!("0 {user} 1")).is_err()
    {
        inapplicable("this machine gives users no namespaces");
    }
    assert!(geteuid().is_root());
    exhaust(small, &[Step::Clone], "RLIMIT_NPROC", lower(Resource::RLIMIT_NPROC, 5));
}

/// As when the user runs a set-user-id program.
fn the_real_users_threads_count() {
    require_root();
    let [user, root] = [1_000_000 + std::process::id(), 0].map(Uid::from_raw);
    setresuid(user, root, root).unwrap();
    let _waiting: Vec<_> = (0..20).map(|_| small().create(|| ()).unwrap()).collect();
    in_fork_child(|| {
        setresuid(user, user, user).unwrap();
        lower(Resource::RLIMIT_NPROC, 22);
        let limit = refused(small()).limit().map(|limit| (limit.kind, limit.used));
        assert_eq!(limit, Some((LimitKind::UserThreads, 22)));
    });
}

/// They are one long line of `status`, before those that say what is in use.
fn many_groups_hide_no_limit() {
    require_root();
    setgroups(&Vec::from_iter((1_000_000..1_002_000).map(Gid::from_raw))).unwrap();
    rlimit_as();
}

/// A sandbox gives the errors that limits give.
fn a_limit_with_room_is_not_named() {
    drop_root();
    on_thread(|| ());
    lower(Resource::RLIMIT_AS, bytes("VmSize") + 1024 * MIB);
    seccomp::answer(libc::SYS_mlock, libc::EPERM);
    seccomp::answer(libc::SYS_clone, libc::EAGAIN);
    for (builder, step) in [(small(), Step::Clone), (small().lock_stack(true), Step::LockStack)] {
        let error = refused(builder);
        assert_eq!((error.step(), error.limit()), (step, None), "{error}");
    }
}

fn a_limit_that_does_not_bind_root_is_not_named() {
    require_root();
    lower(Resource::RLIMIT_NPROC, 1);
    if small().spawn(|| ()).is_err() {
        inapplicable("this is not the machine's root");
    }
    seccomp::answer(libc::SYS_clone, libc::EAGAIN);
    assert_eq!(refused(small()).limit(), None);
}

fn a_refusal_does_not_read_about_every_process() {
    let body = || {
        drop_root();
        // Our own thread alone does not fill the limit.
        in_fork_child(|| {
            lower(Resource::RLIMIT_NPROC, 2);
            mark("before");
            let error = refused(small());
            mark("after");
            assert_eq!(error.limit().map(|limit| limit.kind), Some(LimitKind::UserThreads));
        });
    };
    let trace = strace(&program(body), &[]);
    let opened = trace.between("before", "after").iter().filter(|call| call.name == "openat");
    let of_a_process = |path: &str| path.starts_with(|first: char| first.is_ascii_digit());
    let mut paths = opened.filter_map(|call| Some(call.args.split_once("\"/proc/")?.1));
    assert!(!paths.any(of_a_process), "{trace}");
    trace.outcome.success();
}

fn rlimit_data() {
    let value = lower(Resource::RLIMIT_DATA, bytes("VmData") + 50 * MIB);
    let steps = [Step::MapStack, Step::GuardStack, Step::BuildControlBlock];
    exhaust(Builder::new, &steps, "RLIMIT_DATA", value);
}

fn rlimit_memlock_after_mlockall() {
    drop_root();
    let value = lower(Resource::RLIMIT_MEMLOCK, 6 * MIB);
    // SAFETY: locking changes no content.
    assert_eq!(unsafe { libc::mlockall(libc::MCL_FUTURE) }, 0);
    exhaust(Builder::new, &[Step::MapStack, Step::BuildControlBlock], "RLIMIT_MEMLOCK", value);
}

fn rlimit_as() {
    let value = lower(Resource::RLIMIT_AS, bytes("VmSize") + 50 * MIB);
    exhaust(Builder::new, &[Step::MapStack, Step::BuildControlBlock], "RLIMIT_AS", value);
}

fn rlimit_memlock() {
    drop_root();
    let value = lower(Resource::RLIMIT_MEMLOCK, 512 * KIB);
    exhaust(|| small().lock_stack(true), &[Step::LockStack], "RLIMIT_MEMLOCK", value);
}

fn cached_stacks_make_way_for_a_new_one() {
    rawthread::stack::set_cache_limit(300 * MIB);
    crate::probe::on(Builder::new().stack_size(200 * MIB), || ());
    lower(Resource::RLIMIT_AS, bytes("VmSize") + 50 * MIB);
    crate::probe::on(Builder::new().stack_size(100 * MIB), || ());
}

/// Here `std::thread` panics inside the new thread, and a thread's first `malloc` may fail.
fn the_mapping_limit_is_an_error_at_every_distance() {
    let limit = Limit::all().into_iter().find(|limit| limit.kind == LimitKind::Mappings).unwrap();
    if limit.value > 2_000_000 {
        inapplicable("vm.max_map_count is too high to reach");
    }
    on_thread(|| ());
    rawthread::stack::set_cache_limit(0);
    let mut waiting = Vec::with_capacity(100);
    let page = page_size();
    let pages = limit.value as usize + 100;
    // SAFETY: the mapping is new, and nothing uses it.
    let start = unsafe {
        libc::mmap(ptr::null_mut(), pages * page, 0, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0)
    };
    let at = |index: usize| start.wrapping_byte_add(index * page);
    // Pages that differ from both neighbours are mappings of their own.
    // SAFETY: as above.
    let split = |index: &usize| unsafe { libc::mprotect(at(*index), page, libc::PROT_READ) } == 0;
    let filled = (1..pages).step_by(2).take_while(split).count();

    let mut failures = 0;
    for freed in 0..24 {
        match small().create(|| ()) {
            Ok(thread) => waiting.push(thread),
            Err(error) => {
                let message = error.to_string();
                assert!(
                    message.contains(&format!("vm.max_map_count = {}", limit.value)),
                    "{message}"
                );
                failures += 1;
            }
        }
        // SAFETY: as above.
        assert_eq!(unsafe { libc::munmap(at(filled + freed), page) }, 0);
    }
    assert!(failures > 0 && waiting.len() > 1, "{failures} failures, {} threads", waiting.len());
    waiting.into_iter().for_each(|thread| thread.start().join().unwrap());
}
