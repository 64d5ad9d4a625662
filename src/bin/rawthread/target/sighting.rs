//! Reads where a thread is and what it waits for.
//!
//! That comes in two halves. What lies in the process is read at once, since the thread may be held
//! for it. Its frames get their names afterwards, which can take far longer.

use syscalls::Sysno;

use super::inspector::Inspector;
use super::locks::{futex_of, wait_in};
use super::tracee::Tracee;
use crate::event::{Backtrace, Frame, Position, Registers, State, Tid, Wait};

/// A [`Position`] whose native frames have no names yet.
pub struct Sighting {
    pub state: State,
    own_tid: Tid,
    call: Option<Sysno>,
    backtrace: Backtrace,
    /// The Java or Python frames, and how many native ones come before them.
    guest_frames: Option<(usize, Vec<Frame>)>,
    wait: Option<Wait>,
    owner: Option<Tid>,
    /// Whether no frames are missing for lack of a register.
    pub is_whole: bool,
}

impl Tracee<'_> {
    /// The thread is held, or asleep, with these `registers`.
    pub fn sight(
        &mut self,
        own_tid: Tid,
        state: State,
        call: Option<(Sysno, [u64; 6])>,
        registers: Option<Registers>,
    ) -> Sighting {
        /// The libc's lock functions are no further from their system call.
        const INNERMOST: usize = 5;
        let (task, memory) = (self.task, self.stopped());
        let backtrace = registers.map(|it| self.backtrace_from(&it)).unwrap_or_default();
        let modules = &mut self.inspect.modules;
        let is_whole = modules.is_whole(&backtrace);

        let futex = call.and_then(|(call, args)| futex_of(call, args, &memory));
        let innermost = backtrace.iter().take(INNERMOST);
        let functions = innermost.map(|&code| modules.symbol(code).unwrap_or_default());
        let mut wait = futex.map(|futex| wait_in(futex, &Vec::from_iter(functions), &memory));

        let mut guest_frames = None;
        if let Some(mut guest) = self.inspect.guest(task) {
            guest_frames = guest.frames(&backtrace).or_else(|| {
                backtrace.first().filter(|code| code.module.is_none())?;
                Some((0, guest.running_frames(&registers?)?))
            });
            // A runtime's locks are its own, and the futex below them says nothing of an owner.
            if let (Some((_, frames)), Some((native, None))) = (&guest_frames, &wait) {
                wait = guest.wait(frames, native.has_timeout).or(wait);
            }
        }
        let (wait, owner) = wait.unzip();
        Sighting {
            state,
            own_tid,
            call: if futex.is_some() { Some(Sysno::futex) } else { call.map(|(call, _)| call) },
            is_whole: is_whole || guest_frames.is_some(),
            backtrace,
            guest_frames,
            wait,
            owner: owner.flatten(),
        }
    }
}

impl Sighting {
    pub fn waits_for_thread(&self) -> bool {
        self.owner.is_some()
    }

    pub fn named(self, inspector: &mut Inspector) -> Position {
        Position {
            own_tid: self.own_tid,
            state: self.state,
            // Which call is being started again is not known.
            call: self.call.filter(|&call| call != Sysno::restart_syscall).map(|call| call.name()),
            frames: inspector.mix(&self.backtrace, self.guest_frames),
            wait: self.wait,
            owner: self.owner,
        }
    }
}
