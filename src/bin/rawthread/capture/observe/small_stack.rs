//! Sees a `pthread_create` that glibc refuses because thread-locals would fill the stack.
//!
//! glibc puts them inside the stack that was asked for, and answers `EINVAL` if they leave no room. It
//! makes no system call on the way. So in the few processes whose thread-locals are that large, a
//! breakpoint records each call. One that asked for little has failed if its thread is next seen
//! outside `pthread_create`, with no clone and no other refusal in between.
//!
//! Where breakpoints are forbidden, a process's first call still shows, since it installs a handler.

use std::mem;

use syscalls::Sysno;

use super::Scene;
use super::attempts::{Attempt, Crowding};
use crate::capture::event::Event;
use crate::event::{Call, Circumstances, Code, Gap, Memory, Op, RefusedCall, ThreadLocals, What};
use crate::target::Tracee;
use crate::target::breakpoint::{Breakpoint, MOST_HITS};
use crate::target::maps::mappings;
use crate::target::thread_locals::thread_locals;

/// glibc's signal for `setuid`.
const SIGSETXID: u64 = 33;
/// glibc's `PTHREAD_STACK_MIN`.
const SMALLEST_STACK: u64 = if cfg!(target_arch = "x86_64") { 16 << 10 } else { 128 << 10 };
/// Where a `pthread_attr_t` has the size of the stack.
const STACK_SIZE: u64 = 32;

impl Scene<'_> {
    /// Comes before anything else is made of `event`.
    pub(super) fn check_attempts(&mut self, event: &Event) {
        if matches!(event, Event::Executed { .. } | Event::Ended) {
            return;
        }
        // The loader makes this call once it has mapped the libraries whose thread-locals count. We
        // miss that if its calls are not followed, or if we attach, which pauses the thread.
        let is_loaded = matches!(
            event,
            Event::Entered(Op::Other(Sysno::set_tid_address, _))
                | Event::Cloned { is_thread: true, .. }
                | Event::Paused
        );
        if is_loaded && matches!(self.process.crowding, Crowding::Unread) {
            self.process.crowding = read(&mut self.thread).unwrap_or(Crowding::Harmless);
        }
        let Crowding::Large { pthread_create, .. } = self.process.crowding else { return };
        if !mem::replace(&mut self.live.attempts.has_tried_breakpoint, true) {
            self.live.attempts.breakpoint =
                Breakpoint::set(self.live.task.tid, pthread_create).ok();
            if self.live.attempts.breakpoint.is_none() {
                self.log.tell(self.live.serial, What::Missed(Gap::SmallStacks));
            }
        }
        self.take_hits();
        if self.live.attempts.open.is_some() {
            self.judge_attempt(event);
        } else if self.live.attempts.breakpoint.is_none()
            && let Event::Entered(Op::Other(Sysno::rt_sigaction, [SIGSETXID, ..])) = event
        {
            self.live.attempts.open = self.first_attempt();
        }
    }

    /// The thread runs on, so only a call that cannot succeed counts.
    pub(super) fn finish_attempts(&mut self) {
        self.take_hits();
        if let Crowding::Large { thread_locals, .. } = &self.process.crowding
            && let Some(Attempt { stack_size: Some(size), .. }) = self.live.attempts.open
            && size <= thread_locals.bytes
        {
            self.fail_attempt();
        }
    }

    fn judge_attempt(&mut self, event: &Event) -> Option<()> {
        let (now, then) = (self.thread.backtrace(), &self.live.attempts.open.as_ref()?.backtrace);
        let libc = then.first()?.module;
        let is_inside =
            now.iter().any(|&it| it.module == libc && is_pthread_create(it, &self.thread));
        // A backtrace that breaks off proves nothing.
        let is_outside = !is_inside && now.last() == then.last();
        match event {
            Event::Cloned { is_thread: true, .. } => self.live.attempts.open = None,
            Event::Returned(Err(_)) | Event::Exiting if is_inside => self.live.attempts.open = None,
            Event::Exiting if !now.is_empty() => self.fail_attempt()?,
            _ if is_outside => self.fail_attempt()?,
            _ => {}
        }
        Some(())
    }

    /// The thread is installing the handler. rawthread has glibc refuse one call on purpose to get
    /// that done, so the caller must have a name, and not be it.
    fn first_attempt(&mut self) -> Option<Attempt> {
        let backtrace = self.thread.backtrace();
        let create = backtrace.iter().position(|&it| is_pthread_create(it, &self.thread))?;
        let caller = self.thread.inspect.symbol(*backtrace.get(create + 1)?)?;
        let is_programs = !caller.contains("rawthread");
        is_programs.then_some(Attempt { at: self.log.now, stack_size: None, backtrace })
    }

    fn take_hits(&mut self) -> Option<()> {
        let Crowding::Large { thread_locals, .. } = &self.process.crowding else { return None };
        let enough = thread_locals.with_overhead();
        for _ in 0..MOST_HITS {
            let hit = self.live.attempts.breakpoint.as_mut()?.next_hit()?;
            self.fail_attempt();
            let attributes = Some(hit.second_argument).filter(|&it| it != 0);
            let stack_size = attributes.and_then(|it| hit.word(it.wrapping_add(STACK_SIZE)));
            // With a size of 0, glibc chooses one that is large enough.
            if stack_size.is_some_and(|size| (1..enough).contains(&size)) {
                let backtrace = self.thread.backtrace_in(&hit.registers, &hit);
                self.live.attempts.open = Some(Attempt { at: self.log.now, stack_size, backtrace });
            }
        }
        self.log.tell(self.live.serial, What::Missed(Gap::SmallStacks));
        Some(())
    }

    fn fail_attempt(&mut self) -> Option<()> {
        let Attempt { at, stack_size, backtrace } = self.live.attempts.open.take()?;
        let Crowding::Large { thread_locals, .. } = &self.process.crowding else { return None };
        let (op, outcome) = (Op::CreatePthread { stack_size }, Some(Err(libc::EINVAL)));
        let thread_locals = ThreadLocals::clone(thread_locals);
        let refusal = RefusedCall {
            call: Call { at, tid: self.live.task.tid, op, outcome, took: None },
            circumstances: Circumstances { thread_locals, ..Circumstances::default() },
            frames: self.thread.inspect.frames(&backtrace),
            may_be_retried: false,
        };
        self.log.tell(self.live.serial, What::Refused(Box::new(refusal)));
        Some(())
    }
}

fn read(thread: &mut Tracee) -> Option<Crowding> {
    let thread_locals = thread_locals(&mappings(thread.task.tid), thread);
    if thread_locals.with_overhead() <= SMALLEST_STACK {
        return None;
    }
    let program = thread.program()?;
    let is_glibc =
        |file: &str| ["libc.so.6", "libc-2.", "libpthread"].iter().any(|it| file.starts_with(it));
    // A static program may have musl, which has no function of the second name.
    let pthread_create = (thread.address_of(is_glibc, "pthread_create"))
        .or_else(|| thread.address_of(|file| program.ends_with(file), "__pthread_create_2_1"))?;
    Some(Crowding::Large { pthread_create, thread_locals: thread_locals.into() })
}

fn is_pthread_create(code: Code, thread: &Tracee) -> bool {
    thread.inspect.symbol(code).is_some_and(|symbol| symbol.contains("pthread_create"))
}
