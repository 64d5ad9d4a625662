//! Recognises a refused call that was for a new thread, and reads how the process stands.

use libc::ENOSYS;
use syscalls::Sysno;

use crate::event::{Backtrace, Call, Frames, MapFlags, Op, RefusedCall, Span};
use crate::target::Tracee;

/// The memory that a thread's last call mapped, and with which flags.
pub type Mapped = (Span, MapFlags);

/// `call` has just returned to `creator`.
pub fn of(call: &Call, previous: Option<&Mapped>, creator: &mut Tracee) -> Option<RefusedCall> {
    /// From here the numbers are the kernel's own, for a call that it will start again.
    const RESTARTS: i32 = 512;
    let errno = call.errno().filter(|&errno| errno < RESTARTS)?;
    let backtrace = match &call.op {
        // A libc that is told that there is no `clone3` goes on to `clone`.
        Op::Clone(request) if request.call == Sysno::clone3 && errno == ENOSYS => return None,
        Op::Clone(request) if request.makes_thread() => Some(creator.backtrace()),
        _ if call.turns_on_musls_locks() => return None,
        Op::Map { flags, .. } => Some(backtrace_if_for_stack(*flags, creator)?),
        Op::Protect(span, _) => {
            let (_, flags) = previous.filter(|(mapped, _)| mapped.contains(&span.start))?;
            Some(backtrace_if_for_stack(*flags, creator)?)
        }
        Op::Other(Sysno::sched_setaffinity | Sysno::sched_setscheduler | Sysno::setpriority, _) => {
            None
        }
        _ => return None,
    };
    Some(RefusedCall {
        call: call.clone(),
        // Before the names, which may take long: the other threads run on meanwhile.
        circumstances: creator.circumstances(call),
        may_be_retried: backtrace.as_ref().is_some_and(|it| is_in("rawthread", it, creator)),
        frames: backtrace.map_or_else(Frames::default, |it| creator.callers(&it)),
    })
}

/// The thread's backtrace, if the memory that it maps with `flags` is for a new thread's stack.
///
/// `MAP_STACK` alone does not say so: musl leaves it out, and `posix_spawn` and coroutines use it.
fn backtrace_if_for_stack(flags: MapFlags, thread: &mut Tracee) -> Option<Backtrace> {
    let backtrace = flags.contains(MapFlags::MAP_ANONYMOUS).then(|| thread.backtrace())?;
    let is_static_and_stripped = backtrace
        .iter()
        .take(NEAR)
        .all(|&code| thread.inspect.symbol(code).is_none() && code.module == backtrace[0].module);
    let is_for_stack = is_in("pthread_create", &backtrace, thread)
        || flags.contains(MapFlags::MAP_STACK)
            && (is_static_and_stripped || is_in("rawthread", &backtrace, thread));
    is_for_stack.then_some(backtrace)
}

/// How many of the innermost frames say whose call it is.
const NEAR: usize = 3;

fn is_in(name: &str, backtrace: &Backtrace, thread: &Tracee) -> bool {
    let mut symbols = backtrace.iter().take(NEAR).filter_map(|&code| thread.inspect.symbol(code));
    symbols.any(|symbol| symbol.contains(name))
}
