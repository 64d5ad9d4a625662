//! Overflows where signals are blocked: for a moment, or for good.

use std::hint::black_box;
use std::process::Command;

use rawthread::overflow::catch;
use rawthread::stack;

use super::recurse;
use crate::probe::{KIB, blocked_signals, on, small};
use crate::support::{Case, cases};

pub const TESTS: &[Case] = cases![
    the_documented_room_is_enough_for_glibc,
    our_own_spawn_needs_no_such_room,
    catch_works_in_a_program_that_blocks_every_signal
];

#[inline(never)]
fn with_room(room: usize, f: fn()) {
    if stack::remaining().unwrap() <= room {
        f();
    } else {
        with_room(room, f);
    }
    black_box(());
}

/// They do not reach the zone at all.
fn the_documented_room_is_enough_for_glibc() {
    let process = || _ = Command::new("/").status();
    let pthread = || std::thread::spawn(|| ()).join().unwrap();
    for f in [process, pthread] {
        on(small(), || catch(|| with_room(32 * KIB, f))).unwrap();
    }
}

fn our_own_spawn_needs_no_such_room() {
    let overflows =
        |room: &usize| catch(|| with_room(*room, || drop(small().spawn(|| ())))).is_err();
    let count = on(small(), || (0..16 * KIB).step_by(64).filter(overflows).count());
    assert!(count > 0);
}

fn catch_works_in_a_program_that_blocks_every_signal() {
    nix::sys::signal::SigSet::all().thread_block().unwrap();
    let recovers = || {
        let before = blocked_signals();
        for _ in 0..2 {
            assert_eq!(
                catch(|| [catch(recurse), catch(recurse)].map(|it| it.is_err())),
                Ok([true; 2])
            );
            assert_eq!(blocked_signals(), before);
        }
    };
    on(small(), recovers);
    std::thread::spawn(recovers).join().unwrap();
}
