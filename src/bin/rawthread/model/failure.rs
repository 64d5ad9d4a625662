//! Recognises the call at which the creation of a thread failed.

use std::sync::Arc;
use std::time::Duration;

use libc::ENOSYS;
use syscalls::Sysno;

use super::cause::Cause;
use super::classify::{setting, turns_on_musls_locks};
use super::record::Record;
use super::step::StepKind;
use crate::event::{Backtrace, Call, MapFlags, Op, Task, Tid, Tracee};

#[derive(Clone, Debug)]
pub struct Failure {
    pub creator: Task,
    pub program: Option<Arc<str>>,
    pub step: StepKind,
    pub call: Call,
    pub cause: Option<Cause>,
    pub created_at: Backtrace,
    /// The thread that had been cloned by then, and was told to exit.
    pub child: Option<Tid>,
}

impl Failure {
    /// `call` has just returned to `creator`, which had made the call `previous` before it and the
    /// thread `child` last.
    pub(super) fn of(
        call: &Call,
        previous: Option<&Call>,
        child: Option<&Record>,
        creator: &mut Tracee,
    ) -> Option<Self> {
        /// From here the numbers are the kernel's own, for a call that it will start again.
        const RESTARTS: i32 = 512;
        let errno = call.errno().filter(|&errno| errno < RESTARTS)?;
        let (step, created_at) = match &call.op {
            // A libc that is told that there is no `clone3` goes on to `clone`.
            Op::Clone(request) if request.call == Sysno::clone3 && errno == ENOSYS => return None,
            Op::Clone(request) if request.makes_thread() => (StepKind::Clone, creator.callers()),
            _ if turns_on_musls_locks(call) => return None,
            Op::Map { flags, .. } => (StepKind::MapStack, callers_if_for_stack(*flags, creator)?),
            Op::Protect(span, _) => {
                let is_mapped =
                    |call: &&Call| call.span().is_some_and(|it| it.contains(&span.start));
                let Op::Map { flags, .. } = previous.filter(is_mapped)?.op else { return None };
                (StepKind::GuardStack, callers_if_for_stack(flags, creator)?)
            }
            _ => {
                let child = child.filter(|child| child.is_being_set_up())?;
                (setting(call, child.tid)?, child.origin.created_at.clone())
            }
        };
        let child = child.filter(|child| setting(call, child.tid).is_some());
        let clone = child.and_then(|child| child.clone.as_ref());
        Some(Self {
            creator: Task { tid: clone.map_or(call.tid, |clone| clone.tid), ..creator.task },
            program: None,
            step,
            call: call.clone(),
            cause: Cause::of(call, &creator.inspect.circumstances(creator.task, call)),
            created_at,
            child: child.map(|child| child.tid),
        })
    }

    pub fn at(&self) -> Duration {
        self.call.at
    }

    /// Whether `call` asks again for what was refused, after `since` has made room. rawthread does
    /// that, with its cache.
    pub(super) fn is_retried_by<'a>(
        &self,
        call: &Call,
        since: impl Iterator<Item = &'a Call>,
    ) -> bool {
        let length = |call: &Call| match call.op {
            Op::Map { length, flags, .. } if flags.contains(MapFlags::MAP_NORESERVE) => {
                Some(length)
            }
            _ => None,
        };
        let mut since = since.skip_while(|call| call.at <= self.at()).peekable();
        length(call).is_some_and(|asked| Some(asked) == length(&self.call))
            && since.peek().is_some()
            && since.all(|call| matches!(call.op, Op::Unmap(_) | Op::Advise(..) | Op::Futex(_)))
    }
}

/// The thread's backtrace, if the memory that it maps with `flags` is for a new thread's stack.
///
/// `MAP_STACK` alone does not say so: musl leaves it out, and `posix_spawn` and coroutines use it.
fn callers_if_for_stack(flags: MapFlags, thread: &mut Tracee) -> Option<Backtrace> {
    let callers = flags.contains(MapFlags::MAP_ANONYMOUS).then(|| thread.callers())?;
    let near = &callers[..callers.len().min(3)];
    let names: Vec<_> = near.iter().filter_map(|&code| thread.inspect.symbol(code)).collect();
    let is_in = |function| names.iter().any(|name| name.contains(function));
    let is_static_and_stripped =
        names.is_empty() && near.iter().all(|code| code.module == near[0].module);
    let is_for_stack = is_in("pthread_create")
        || flags.contains(MapFlags::MAP_STACK) && is_static_and_stripped
        || flags.contains(MapFlags::MAP_STACK | MapFlags::MAP_NORESERVE) && is_in("rawthread");
    is_for_stack.then_some(callers)
}
