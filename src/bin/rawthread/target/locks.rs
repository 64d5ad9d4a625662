//! Tells from a sleeping thread's futex call what it waits for, and who holds that.
//!
//! To the kernel a futex is a word of memory. The libc's lock around that word may name its owner.
//! See glibc's `struct_mutex.h` and `struct_rwlock.h`, and musl's `pthread_mutex_timedlock.c`.

use linux_raw_sys::general::{
    FUTEX_LOCK_PI, FUTEX_LOCK_PI2, FUTEX_OWNER_DIED, FUTEX_TID_MASK, FUTEX_WAITERS,
};
use syscalls::Sysno;

use super::control_block::joined_at;
use crate::event::{Awaited, Futex, Memory, Tid, Wait};

const MOST_TIDS: i32 = 1 << 22;

/// The futex call that a thread in `call` is making, if it is one that sleeps.
pub fn futex_of(call: Sysno, args: [u64; 6], memory: &impl Memory) -> Option<Futex> {
    let futex = Futex::new(args);
    match call {
        Sysno::futex => Some(futex).filter(|it| it.waits() || inherits_priority(it)),
        // A call with a timeout goes on under this name once it has been interrupted. Its arguments
        // are still in their registers.
        Sysno::restart_syscall => Some(futex).filter(|it| {
            let has_flags = args[1] != 0 && args[1] < 1 << 9;
            it.waits()
                && it.has_timeout
                && has_flags
                && memory.int(it.word) == Some(it.value as i32)
        }),
        _ => None,
    }
}

/// With the owner, by the id that it knows itself by. `functions` are the thread's innermost.
pub fn wait_in(futex: Futex, functions: &[&str], memory: &impl Memory) -> (Wait, Option<Tid>) {
    let is_in = |name| functions.iter().any(|function| function.contains(name));
    let tid_in = |word: u32| Some((word & FUTEX_TID_MASK) as Tid).filter(|&tid| tid != 0);
    let found = |on, address, owner| {
        (Wait { has_timeout: futex.has_timeout, ..Wait::new(on, address) }, owner)
    };
    let Futex { word, value, .. } = futex;
    if inherits_priority(&futex) {
        // The kernel itself demands the owner in this word.
        found(Awaited::Mutex, word, memory.int(word).and_then(|it| tid_in(it as u32)))
    } else if let Some(thread) = joined_at(word, value, memory) {
        found(Awaited::Join, word, Some(thread))
    } else if value & FUTEX_WAITERS != 0
        && (is_in("pthread_mutex_") || !is_by_hand(functions) && is_musls_mutex(word, memory))
    {
        // A robust mutex, or any of musl's. Its plain one has this number in place of an owner.
        let (wait, owner) =
            found(Awaited::Mutex, word, tid_in(value).filter(|&tid| tid != libc::EBUSY));
        (Wait { is_abandoned: value & FUTEX_OWNER_DIED != 0 && owner.is_none(), ..wait }, owner)
    } else if is_in("pthread_rwlock_") && value & FUTEX_WAITERS == 0 {
        let lock = word.wrapping_sub(8) & !7;
        found(Awaited::Rwlock, lock, memory.int(lock.wrapping_add(24)).filter(|&writer| writer > 0))
    } else if let Some(owner) = owner_of_mutex(futex, memory).filter(|_| !is_by_hand(functions)) {
        found(Awaited::Mutex, word, Some(owner))
    } else {
        found(Awaited::Word, word, None)
    }
}

fn inherits_priority(futex: &Futex) -> bool {
    matches!(futex.command.0, FUTEX_LOCK_PI | FUTEX_LOCK_PI2)
}

/// Rust's locks, among others, make the call through this function. What follows their word is the
/// program's data, which may look like anything.
fn is_by_hand(functions: &[&str]) -> bool {
    functions.first() == Some(&"syscall")
}

/// Of the kinds that have an owner. The word lies between its type and its count of waiters.
fn is_musls_mutex(word: u64, memory: &impl Memory) -> bool {
    const SHARED: i32 = 128;
    let field = |offset| memory.int(word.wrapping_add_signed(offset)).unwrap_or(0);
    word % 8 == 4 && (1..16).contains(&(field(-4) & !SHARED)) && (1..=MOST_TIDS).contains(&field(4))
}

/// A stripped program has no name for `pthread_mutex_lock`, nor a stripped glibc for the function that
/// takes a robust mutex. So glibc's mutex is known by its fields.
fn owner_of_mutex(futex: Futex, memory: &impl Memory) -> Option<Tid> {
    const CONTENDED: u32 = 2;
    /// Recursive, error-checking, shared between processes, and elided or not.
    const KINDS: i32 = 3 | 128 | 256 | 512;
    const ROBUST: i32 = 16;
    let bytes: [u8; 40] = memory.bytes(futex.word)?;
    let (fields, robust_list) = bytes.split_at(24);
    let [_, count, owner, users, kind] =
        std::array::from_fn(|index| i32::from_ne_bytes(fields.as_chunks().0[index]));
    let is_held = match kind & ROBUST {
        0 => {
            futex.value == CONTENDED
                && (count == 0 || kind & 3 == libc::PTHREAD_MUTEX_RECURSIVE)
                && robust_list == [0; 16]
        }
        _ => futex.value == FUTEX_WAITERS | owner as u32,
    };
    let is_mutex = is_held && (1..=MOST_TIDS).contains(&users) && kind & !(KINDS | ROBUST) == 0;
    Some(owner).filter(|owner| is_mutex && (1..=MOST_TIDS).contains(owner))
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use nix::sys::pthread::pthread_self;
    use nix::unistd::{Pid, gettid};

    use super::*;
    use crate::target::control_block::{ControlBlock, tid_of};
    use crate::target::damage::Damaged;
    use crate::target::stopped::Stopped;

    #[test]
    fn a_damaged_control_block_is_read_to_an_end() {
        let (tell, hear) = mpsc::sync_channel(0);
        let ids = || (gettid().as_raw(), pthread_self() as usize as u64);
        std::thread::spawn(move || while tell.send(ids()).is_ok() {});
        let (tid, id) = hear.recv().unwrap();
        let source = Stopped(Pid::this());
        let memory = Damaged::new(&source);
        assert_eq!(tid_of(id, &memory), Some(tid));
        memory.survives(1000, |memory| {
            let found = ControlBlock::within(&(id..id + 2048), memory)?;
            let fate = (found.after_exit(tid, memory), found.exits_detached(memory));
            let rest = (found.next(memory), found.argument(memory), found.awaits_join(memory));
            // Each kind of lock is looked for in it too.
            let waits = ["pthread_mutex_lock", "pthread_rwlock_rdlock", ""].map(|function| {
                [2, FUTEX_WAITERS | 2].map(|value| {
                    let futex = Futex::new([found.join_word(), 0, value.into(), 0, 0, 0]);
                    wait_in(futex, &[function], memory)
                })
            });
            Some(format!("{found:?} {fate:?} {rest:?} {waits:?}"))
        });
    }
}
