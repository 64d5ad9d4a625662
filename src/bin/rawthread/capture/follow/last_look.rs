//! Holds traced threads for the look at the end of a trace, whatever each is in the middle of.

use std::task::Poll;

use nix::unistd::Pid;

use super::Tracer;
use crate::capture::hold::Holder;
use crate::capture::observe::Observer;
use crate::capture::stop::{Stop, Syscall};

impl<'a> Holder<'a> for Tracer<'a> {
    fn observer(&mut self) -> &mut Observer<'a> {
        &mut self.observer
    }

    fn halt(&mut self, tid: Pid) -> bool {
        self.interrupt(tid, 0);
        self.threads.get(&tid).is_some_and(|thread| thread.is_interrupted)
    }

    fn poll(&mut self, tid: Pid) -> Poll<Option<Stop>> {
        let Some(stop) = self.queue.try_for(tid) else { return Poll::Pending };
        let is_unborn = self.threads.get(&tid).is_some_and(|thread| thread.is_unborn);
        match stop {
            Stop::Gone(_) | Stop::Exiting | Stop::Executed => {
                self.queue.put_back(tid, stop);
                Poll::Ready(None)
            }
            Stop::Paused | Stop::Suspended if !is_unborn => Poll::Ready(Some(stop)),
            Stop::Syscall if matches!(Syscall::of(tid), Ok(Syscall::Exit(_))) => {
                Poll::Ready(Some(stop))
            }
            // This stop has used up our request, and it tells something of its own.
            _ => match self.halt(tid) && self.handle(tid, stop).is_ok() {
                true if self.threads.contains_key(&tid) => Poll::Pending,
                _ => Poll::Ready(None),
            },
        }
    }

    fn release(&mut self, tid: Pid, stop: Stop) {
        if let Some(thread) = self.threads.get_mut(&tid) {
            (thread.is_interrupted, thread.in_call) = (false, false);
            self.watch.release(thread.pid, tid);
        }
        stop.resume_unwatched(tid);
    }
}
