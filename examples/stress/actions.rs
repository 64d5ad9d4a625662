//! The ways to make and end a thread.

use std::hint::black_box;
use std::panic::resume_unwind;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use fastrand::Rng;
use rawthread::overflow::{self, StackOverflow};
use rawthread::stack::MmapMut;
use rawthread::{Builder, Guard, Policy, checkpoint};

use crate::collector::in_libcs_join;
use crate::disturbances::NO_SETEGID;
use crate::ledger::Count::{ExitHooks, Ours, Overflows, StartHooks, Std, Stillborn};
use crate::ledger::{LEDGER, job};
use crate::{control, pthreads};

/// How many of our threads are in the middle of work that a stop must never see.
pub static BETWEEN_CHECKPOINTS: AtomicUsize = AtomicUsize::new(0);

pub fn prepare() {
    rawthread::add_hooks(|| StartHooks.add(), || ExitHooks.add());
}

/// `pthread_share` is in percent.
pub fn one(rng: &mut Rng, pthread_share: u8) {
    checkpoint();
    while LEDGER.in_flight() > 64 {
        rawthread::sleep(Duration::from_micros(100));
    }
    if rng.u8(..100) < pthread_share {
        return pthreads::one(rng);
    }
    let (builder, number) = (builder(rng), rng.u64(..));
    let echo = || job(Ours, move || mutate(number));
    match rng.u8(..100) {
        0..25 => assert_eq!(builder.spawn(echo()).unwrap().join().unwrap(), number),
        25..49 => drop(builder.spawn(echo()).unwrap()),
        49 => drop(builder.stack_size(0).stack_memory(vec![0; 512 << 10]).spawn(echo()).unwrap()),
        50..55 | 89..93 => control::one(builder, rng),
        55..62 => assert_eq!(builder.create(echo()).unwrap().start().join().unwrap(), number),
        62 => {
            builder.affinity([8000]).spawn(echo()).unwrap_err();
            Stillborn.add();
        }
        63..68 => {
            drop(builder.create(echo()).unwrap());
            Stillborn.add();
        }
        68..76 => rawthread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(echo())))),
        76..81 if cfg!(panic = "unwind") => {
            let panics = builder.spawn(job(Ours, move || resume_unwind(Box::new(number))));
            assert_eq!(panics.unwrap().join().unwrap_err().downcast_ref(), Some(&number));
        }
        81..87 => with_std(number),
        87..89 => builder.stack_size(0).spawn(job(Ours, survive_overflow)).unwrap().join().unwrap(),
        93..95 => assert_eq!(builder.spawn(echo()).unwrap().join_reaped().unwrap(), number),
        95 => {
            let handle =
                builder.stack_size(0).stack(MmapMut::map_anon(512 << 10).unwrap()).spawn(echo());
            handle.unwrap().join_with_stack().1.unwrap()[0] = 1;
        }
        _ => match builder.spawn(echo()).unwrap().join_timeout(Duration::from_micros(20)) {
            Ok(result) => assert_eq!(result.unwrap(), number),
            Err(handle) => drop(handle),
        },
    }
}

fn builder(rng: &mut Rng) -> Builder {
    let builder = Builder::new().stack_size([64 << 10, 2 << 20][rng.usize(..2)]);
    match rng.u8(..40) {
        0..4 => builder.name("stress".to_owned()),
        4..10 => builder.guard(Guard::Region),
        10 => builder.policy(Policy::Batch),
        11 => builder.affinity(nix::sched::sched_getcpu()),
        12 => builder.signal_mask([libc::SIGALRM]).reset_float_state(true),
        13 => builder.stack_size(0).prefault_stack(true),
        14 => builder.own_working_directory(true),
        _ => builder,
    }
}

fn mutate(number: u64) -> u64 {
    BETWEEN_CHECKPOINTS.fetch_add(1, SeqCst);
    let text = black_box(number.to_string());
    BETWEEN_CHECKPOINTS.fetch_sub(1, SeqCst);
    checkpoint();
    text.parse().unwrap()
}

/// A std thread that attaches itself, and makes one of ours.
fn with_std(number: u64) {
    let body = job(Std, move || {
        let _attached = rawthread::attach().unwrap();
        rawthread::spawn(job(Ours, move || mutate(number))).join().unwrap()
    });
    let spawn_and_join = || {
        let no_setegid = NO_SETEGID.read().unwrap();
        let handle = std::thread::spawn(body);
        drop(no_setegid);
        in_libcs_join(|| handle.join()).unwrap()
    };
    assert_eq!(rawthread::blocking(spawn_and_join), number);
}

fn survive_overflow() {
    fn recurse() -> Result<u64, StackOverflow> {
        checkpoint();
        overflow::check()?;
        Ok(black_box(if black_box(true) { recurse()? } else { 0 }) + 1)
    }
    // musl 1.2.3 and glibc before 2.34 handle the signal of a `setegid` on the thread's own stack, which is
    // about to be full.
    let may_be_old = cfg!(any(target_env = "musl", feature = "pthread-fallback"));
    let _no_setegid = may_be_old.then(|| rawthread::blocking(|| NO_SETEGID.read().unwrap()));
    assert!(!matches!(overflow::catch(recurse), Ok(Ok(_))));
    Overflows.add();
}
