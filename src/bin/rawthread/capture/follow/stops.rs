//! What each stop means, and whether the thread is watched when it goes on.

use std::time::Instant;

use nix::sys::ptrace;
use nix::unistd::Pid;
use syscalls::Sysno;

use super::{Traced, Tracer};
use crate::capture::event::Event;
use crate::capture::stop::{Stop, Syscall, delivery, other_thread, still_stopped};
use crate::capture::watch::{AROUND_A_THREAD, Verdict};
use crate::event::{Gap, Op};
use crate::target::proc::Fields;
use crate::target::stopped::Stopped;

impl Tracer<'_> {
    pub(super) fn handle(&mut self, tid: Pid, stop: Stop) -> nix::Result<()> {
        if self.unmet.remove(&tid) {
            self.meet(tid, stop);
        }
        let thread = self.threads.get_mut(&tid).map(|thread| {
            let before = *thread;
            (thread.is_unborn, thread.is_interrupted) = (false, false);
            before
        });
        let event = match (stop, thread) {
            (Stop::Gone(_), _) => {
                self.forget(tid);
                Event::Ended
            }
            (Stop::Executed, _) => self.executed(tid)?,
            (Stop::Exiting, Some(thread)) => return self.exiting(tid, thread),
            (Stop::Exiting, None) => Event::Exiting,
            (_, None) => {
                self.held.insert(tid, (stop, Instant::now()));
                return Ok(());
            }
            (Stop::Cloned, Some(thread)) => return self.cloned(tid, thread),
            (Stop::Syscall, Some(thread)) => return self.syscall(tid, thread),
            (Stop::Signal(_), _) => Event::Signalled(delivery(tid)?),
            (Stop::Suspended | Stop::Paused, Some(thread)) => {
                if stop == Stop::Paused && thread.is_interrupted {
                    Stopped(tid).restart_interrupted_call()?;
                }
                if thread.is_unborn { Event::Born } else { Event::Paused }
            }
        };
        self.tell_and_resume(tid, stop, event);
        Ok(())
    }

    fn tell(&mut self, tid: Pid, event: Event) {
        self.observer.observe(tid.as_raw(), event);
    }

    fn tell_and_resume(&mut self, tid: Pid, stop: Stop, event: Event) {
        self.tell(tid, event.clone());
        // To resume a thread that has been killed meanwhile would cost us the last look at it.
        if !matches!(stop, Stop::Exiting | Stop::Gone(_)) && still_stopped(tid).is_err() {
            return;
        }
        if self.watch.is_watched(tid) {
            self.pacer.resume(tid, stop, &event);
        } else {
            stop.resume_unwatched(tid);
        }
    }

    /// The first stop of a thread that is older than the trace.
    fn meet(&mut self, tid: Pid, stop: Stop) {
        if !matches!(stop, Stop::Gone(_)) {
            self.tell(tid, Event::Found { pid: self.root.as_raw() });
        }
        if self.unmet.is_empty() {
            self.observer.explore(self.root.as_raw());
        }
    }

    fn syscall(&mut self, tid: Pid, thread: Traced) -> nix::Result<()> {
        let event = match Syscall::of(tid)? {
            Syscall::Entry { number, args } => {
                let op = self.enter(tid, number, args);
                if matches!(op, Op::Other(Sysno::exit, _)) && thread.pid != tid.as_raw() {
                    self.tell(tid, Event::Entered(op));
                    return self.see_off(tid);
                }
                // It may be this call that our waking interrupts.
                self.change(tid, |it| it.is_interrupted = thread.is_interrupted);
                self.tell_and_resume(tid, Stop::Syscall, Event::Entered(op));
                return Ok(());
            }
            Syscall::Exit(outcome) => Event::Returned(outcome),
            Syscall::Foreign => Event::Foreign,
        };
        if thread.is_interrupted {
            Stopped(tid).restart_interrupted_call()?;
        }
        self.change(tid, |it| (it.in_call, it.makes_thread) = (false, None));
        match self.watch.spend(thread.pid, tid) {
            Verdict::Watched => self.tell_and_resume(tid, Stop::Syscall, event),
            Verdict::Unwatched { is_filtered } => {
                self.tell(tid, event);
                if is_filtered {
                    self.observer.missed(tid.as_raw(), Gap::Filtered);
                }
                self.tell_and_resume(tid, Stop::Syscall, Event::Unwatched);
            }
        }
        Ok(())
    }

    fn enter(&mut self, tid: Pid, number: u64, args: [u64; 6]) -> Op {
        let op = Op::read(number, args, &Stopped(tid));
        let makes_thread = if let Op::Clone(it) = &op { Some(it.makes_thread()) } else { None };
        self.change(tid, |it| (it.in_call, it.makes_thread) = (true, makes_thread));
        op
    }

    /// The call that an unwatched thread has stopped in. Its registers still hold the arguments.
    fn catch_up(&mut self, tid: Pid, thread: Traced) -> Option<Op> {
        let (number, args) = (!thread.in_call).then(|| Stopped(tid).current_call())??;
        Some(self.enter(tid, number, args))
    }

    fn cloned(&mut self, creator: Pid, thread: Traced) -> nix::Result<()> {
        let child = other_thread(creator)?;
        if let Some(op) = self.catch_up(creator, thread) {
            self.tell(creator, Event::CaughtIn(op));
        }
        let is_thread = self.threads.get(&creator).and_then(|it| it.makes_thread);
        let is_thread = is_thread.unwrap_or_else(|| {
            Fields::status(child.as_raw()).is_some_and(|it| it.tid("Tgid") == Some(thread.pid))
        });
        if is_thread {
            self.watch.forget_risks();
            self.watch.grant(thread.pid, creator, AROUND_A_THREAD);
            let thread = Traced { pid: thread.pid, is_unborn: true, ..Traced::default() };
            self.add(child, thread, AROUND_A_THREAD);
        } else {
            self.change(creator, |it| it.in_call = thread.in_call);
            self.add(child, Traced { pid: child.as_raw(), ..Traced::default() }, 0);
        }
        let event = Event::Cloned { child: child.as_raw(), is_thread };
        self.tell_and_resume(creator, Stop::Cloned, event);
        // A forked child has its parent's limits, and most soon run another program.
        let is_dull = self.observer.is_one_of_many(child.as_raw()) && self.watch.is_light();
        if !self.watch.is_watched(creator) || is_dull {
            self.watch.release(if is_thread { thread.pid } else { child.as_raw() }, child);
            self.tell(child, Event::Unwatched);
        }
        self.held.remove(&child).map_or(Ok(()), |(stop, _)| self.handle(child, stop))
    }

    fn executed(&mut self, tid: Pid) -> nix::Result<Event> {
        let caller = other_thread(tid)?;
        self.forget(caller);
        self.forget(tid);
        self.watch.begin_program();
        self.add(tid, Traced { pid: tid.as_raw(), in_call: true, ..Traced::default() }, 0);
        Ok(Event::Executed { caller: caller.as_raw() })
    }

    fn exiting(&mut self, tid: Pid, thread: Traced) -> nix::Result<()> {
        if let Some(op @ Op::Other(call @ (Sysno::exit | Sysno::exit_group), _)) =
            self.catch_up(tid, thread)
        {
            self.tell(tid, Event::CaughtIn(op));
            if call == Sysno::exit && thread.pid != tid.as_raw() {
                return self.see_off(tid);
            }
        }
        // It may have lowered a limit, and been refused, since the last round.
        if tid == self.root && !self.watch.is_watched(tid) {
            self.check_limits(thread.pid, tid);
        }
        self.tell_and_resume(tid, Stop::Exiting, Event::Exiting);
        Ok(())
    }

    /// A thread that calls `exit` has nothing more to show. Letting go of it now saves two waits.
    fn see_off(&mut self, tid: Pid) -> nix::Result<()> {
        self.watch_joiner(tid);
        self.tell(tid, Event::Exiting);
        ptrace::detach(tid, None)?;
        self.forget(tid);
        self.tell(tid, Event::Ended);
        self.pacer.pass_turn(tid);
        Ok(())
    }
}
