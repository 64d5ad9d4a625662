//! libc's functions work on our threads.

use std::ffi::{CStr, c_int};
use std::hint::black_box;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;
use std::{mem, ptr};

use libc::{
    pthread_mutex_lock as lock, pthread_mutex_trylock as try_lock, pthread_mutex_unlock as unlock,
};
use nix::errno::Errno;

use crate::probe::on_thread;
use crate::support::{Case, cases, program, run, scaled};

pub const TESTS: &[Case] = cases![
    each_thread_has_its_own_errno,
    threads_allocate_print_and_free_for_each_other,
    the_first_calls_give_right_results,
    mutexes_know_their_owner,
    a_robust_mutex_reports_its_owners_death,
    pthread_getattr_np_reports_our_stack,
    the_first_spawn_leaves_cancellation_as_it_was,
];

fn each_thread_has_its_own_errno() {
    let calls = AtomicUsize::new(0);
    let fail = |call: fn() -> c_int, expected| {
        for round in 1..=scaled(200) {
            assert_eq!(call(), -1);
            // Until both have failed. A `Barrier` would not do: its futex call can set errno.
            calls.fetch_add(1, SeqCst);
            while calls.load(SeqCst) < 2 * round {
                rawthread::yield_now();
            }
            assert_eq!(Errno::last(), expected);
        }
    };
    rawthread::scope(|scope| {
        // SAFETY: there is no such descriptor.
        scope.spawn(|| fail(|| unsafe { libc::close(-1) }, Errno::EBADF));
        // SAFETY: the path is a C string.
        scope.spawn(|| fail(|| unsafe { libc::chdir(c"".as_ptr()) }, Errno::ENOENT));
    });
}

/// The process has never made a pthread, so malloc and stdio start out with their locks off.
fn threads_allocate_print_and_free_for_each_other() {
    let eight_threads = || {
        let (mut senders, receivers): (Vec<_>, Vec<_>) =
            (0..8).map(|_| mpsc::channel::<Vec<u8>>()).unzip();
        senders.rotate_left(1);
        rawthread::scope(|scope| {
            for (index, (send, receive)) in senders.into_iter().zip(receivers).enumerate() {
                scope.spawn(move || {
                    for round in 0..scaled(20_000) {
                        send.send(vec![index as u8; 1 + round * 37 % 3000]).unwrap();
                        for block in receive.try_iter() {
                            assert_eq!(usize::from(block[block.len() - 1]), (index + 7) % 8);
                        }
                        if round % 10 == 0 {
                            eprintln!("thread {index} says hello");
                            // SAFETY: the arguments fit the format.
                            unsafe {
                                libc::printf(c"thread %d says hello\n".as_ptr(), index as c_int)
                            };
                        }
                    }
                    drop(send);
                    receive.iter().count()
                });
            }
        });
    };
    let outcome = run(&mut program(eight_threads)).success();
    for text in [outcome.stdout, outcome.stderr] {
        assert_eq!(text.lines().count(), 8 * scaled(20_000) / 10);
        assert!(
            text.lines().all(|line| line.len() == 19 && line.ends_with(" says hello")),
            "{text}"
        );
    }
}

fn the_first_calls_give_right_results() {
    let cpus = nix::sched::sched_getaffinity(nix::unistd::Pid::from_raw(0)).unwrap();
    let last_cpu = (0..1024).rfind(|&cpu| cpus.is_set(cpu) == Ok(true)).unwrap();
    // SAFETY: each call gets valid arguments and enough room.
    let calls: [fn(usize); 5] = unsafe {
        [
            |_| {
                assert!(
                    libc::isspace(black_box(b' ').into()) != 0
                        && libc::isspace(black_box(b'x').into()) == 0
                )
            },
            |_| assert_eq!(libc::toupper(black_box(b'q').into()), b'Q'.into()),
            |_| {
                let mut text: [libc::c_char; 32] = [0; 32];
                libc::snprintf(text.as_mut_ptr(), text.len(), c"%f".as_ptr(), 2.5f64);
                assert_eq!(CStr::from_ptr(text.as_ptr()), c"2.500000");
            },
            |_| {
                let (mut hints, mut found): (libc::addrinfo, _) = (mem::zeroed(), ptr::null_mut());
                hints.ai_flags = libc::AI_NUMERICHOST;
                assert_eq!(
                    libc::getaddrinfo(c"127.0.0.1".as_ptr(), c"80".as_ptr(), &hints, &mut found),
                    0
                );
                let address = *(*found).ai_addr.cast::<libc::sockaddr_in>();
                assert_eq!(address.sin_addr.s_addr.to_ne_bytes(), [127, 0, 0, 1]);
                libc::freeaddrinfo(found);
            },
            |cpu| assert_eq!(libc::sched_getcpu() as usize, cpu),
        ]
    };
    for call in calls {
        let run =
            || crate::probe::on(rawthread::Builder::new().affinity([last_cpu]), || call(last_cpu));
        // On a thread area that no thread has used, and on one that has been.
        run();
        run();
        // Keeps that block from the next call.
        mem::forget(rawthread::Builder::new().create(|| ()));
    }
}

#[derive(Clone, Copy)]
struct Mutex(usize);

impl Mutex {
    fn new(kind: c_int, robust: c_int) -> Self {
        // SAFETY: the attributes are initialised first, and the mutex is never freed or moved.
        unsafe {
            let (mut attributes, mutex) = (mem::zeroed(), Box::into_raw(Box::new(mem::zeroed())));
            libc::pthread_mutexattr_init(&mut attributes);
            libc::pthread_mutexattr_settype(&mut attributes, kind);
            libc::pthread_mutexattr_setrobust(&mut attributes, robust);
            assert_eq!(libc::pthread_mutex_init(mutex, &attributes), 0);
            Self(mutex as usize)
        }
    }

    fn call(self, function: unsafe extern "C" fn(*mut libc::pthread_mutex_t) -> c_int) -> c_int {
        // SAFETY: the mutex is initialised, and of a kind that checks its use.
        unsafe { function(self.0 as *mut _) }
    }
}

fn mutexes_know_their_owner() {
    for robust in [libc::PTHREAD_MUTEX_STALLED, libc::PTHREAD_MUTEX_ROBUST] {
        for (kind, again) in
            [(libc::PTHREAD_MUTEX_ERRORCHECK, libc::EDEADLK), (libc::PTHREAD_MUTEX_RECURSIVE, 0)]
        {
            let mutex = Mutex::new(kind, robust);
            on_thread(|| {
                assert_eq!((mutex.call(lock), mutex.call(lock)), (0, again));
                on_thread(|| {
                    assert_eq!(
                        (mutex.call(try_lock), mutex.call(unlock)),
                        (libc::EBUSY, libc::EPERM)
                    )
                });
                assert_eq!(mutex.call(unlock), 0);
                assert_eq!(mutex.call(unlock), if again == 0 { 0 } else { libc::EPERM });
            });
        }
    }
}

fn a_robust_mutex_reports_its_owners_death() {
    let mutex = Mutex::new(libc::PTHREAD_MUTEX_ERRORCHECK, libc::PTHREAD_MUTEX_ROBUST);
    on_thread(|| assert_eq!(mutex.call(lock), 0));
    for _ in 0..3 {
        on_thread(|| {
            assert_eq!(
                (mutex.call(lock), mutex.call(libc::pthread_mutex_consistent)),
                (libc::EOWNERDEAD, 0)
            )
        });
    }
}

fn pthread_getattr_np_reports_our_stack() {
    let check = || {
        let (mut start, mut size) = (ptr::null_mut(), 0);
        // SAFETY: the attributes are read once they are filled in.
        unsafe {
            let mut attributes = mem::zeroed();
            assert_eq!(libc::pthread_getattr_np(libc::pthread_self(), &mut attributes), 0);
            libc::pthread_attr_getstack(&attributes, &mut start, &mut size);
        }
        let (reported, ours) =
            (start as usize..start as usize + size, rawthread::stack::layout().unwrap());
        assert_eq!(reported.start, ours.usable().start);
        assert!((ours.usable().end..=ours.whole().end).contains(&reported.end));
        // As on a pthread: with glibc, collectors look for thread-locals there.
        thread_local!(static LOCAL: u8 = const { 0 });
        let is_inside = LOCAL.with(|local| reported.contains(&ptr::from_ref(local).addr()));
        assert_eq!(is_inside, cfg!(target_env = "gnu"));
    };
    let supplied = rawthread::stack::MmapMut::map_anon(1 << 20).unwrap();
    let new = rawthread::Builder::new;
    for builder in [new(), new().stack_size(16 << 10), new().stack(supplied)] {
        crate::probe::on(builder, check);
    }
}

/// Before 2.36 the first spawn has its caller cancel itself, and take that back.
fn the_first_spawn_leaves_cancellation_as_it_was() {
    unsafe extern "C" {
        fn pthread_testcancel();
        fn pthread_setcancelstate(state: c_int, old: *mut c_int) -> c_int;
    }
    on_thread(|| ());
    let mut old = -1;
    // SAFETY: no request is pending, unless the test fails.
    unsafe {
        pthread_testcancel();
        pthread_setcancelstate(0, &mut old);
    }
    assert_eq!(old, 0);
}
