//! Recognises the call at which the creation of a thread failed.

use std::sync::Arc;
use std::time::Duration;

use libc::{EACCES, EAGAIN, EINVAL, ENOMEM, ENOSYS, EPERM};
use syscalls::Sysno;

use super::classify::{setting, turns_on_musls_locks};
use super::record::Record;
use super::step::StepKind;
use crate::event::{Backtrace, Call, MapFlags, Need, Op, Protection, Task, Tid, Tracee};

#[derive(Clone, Debug)]
pub struct Failure {
    pub creator: Task,
    pub program: Option<Arc<str>>,
    pub step: StepKind,
    pub call: Call,
    /// A sentence on the limit that was the cause.
    pub limit: Option<String>,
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
        let is_writable = |protection: &Protection| protection.contains(Protection::PROT_WRITE);
        let (step, need, created_at) = match &call.op {
            // A libc that is told that there is no `clone3` goes on to `clone`.
            Op::Clone(request) if request.call == Sysno::clone3 && errno == ENOSYS => return None,
            Op::Clone(request) if request.makes_thread() => {
                (StepKind::Clone, (errno == EAGAIN).then_some(Need::Thread), creator.callers())
            }
            _ if turns_on_musls_locks(call) => return None,
            Op::Map { length: bytes, protection, flags, .. } => {
                let need = match errno {
                    ENOMEM => {
                        Some(Need::Mapping { bytes: *bytes, is_writable: is_writable(protection) })
                    }
                    EAGAIN => Some(Need::Locked(*bytes)),
                    _ => None,
                };
                (StepKind::MapStack, need, callers_if_for_stack(*flags, creator)?)
            }
            Op::Protect(span, protection) => {
                let is_mapped =
                    |call: &&Call| call.span().is_some_and(|it| it.contains(&span.start));
                let Op::Map { flags, .. } = previous.filter(is_mapped)?.op else { return None };
                let writable = if is_writable(protection) { span.end - span.start } else { 0 };
                let need = (errno == ENOMEM).then_some(Need::Protection { writable });
                (StepKind::GuardStack, need, callers_if_for_stack(flags, creator)?)
            }
            _ => {
                let child = child.filter(|child| child.is_being_set_up())?;
                let step = setting(call, child.tid)?;
                let need = match (step, errno) {
                    (StepKind::SetAffinity, EINVAL) => Some(Need::Cpus),
                    (StepKind::SetPolicy, EPERM) => Some(Need::RealTime),
                    (StepKind::SetNice, EACCES) => Some(Need::Priority),
                    _ => None,
                };
                (step, need, child.origin.created_at.clone())
            }
        };
        let child = child.filter(|child| setting(call, child.tid).is_some());
        let clone = child.and_then(|child| child.clone.as_ref());
        Some(Self {
            creator: Task { tid: clone.map_or(call.tid, |clone| clone.tid), ..creator.task },
            program: None,
            step,
            call: call.clone(),
            limit: need.and_then(|need| creator.inspect.limit(creator.task, need)),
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
