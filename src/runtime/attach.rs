//! Zones and recovery for a thread that someone else made: HotSpot's `create_attached_thread`.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::Relaxed;

use super::away::blocking;
use super::current::{self, current, is_current};
use super::identity::Thread;
use super::{life, registry};
use crate::native::{Failure, with_room};
use crate::overflow::{NoZones, Protection};
use crate::raw::{Errno, StackSizes, Step};

thread_local! {
    /// No destructor: a leaked guard is dealt with by [`detach_at_exit`].
    static ATTACHMENT: ManuallyDrop<RefCell<Option<Attachment>>> = const { ManuallyDrop::new(RefCell::new(None)) };
}

struct Attachment {
    guards: usize,
    _protection: Protection,
}

/// Attaches the calling thread, with the zones of `sizes`.
pub(crate) fn attach_with(sizes: StackSizes, ignores_world: bool) -> Result<Attached, Failure> {
    let thread = current();
    let counted = ATTACHMENT.with(|it| it.borrow_mut().as_mut().map(|it| it.guards += 1));
    if counted.is_none() && !thread.inner().is_ours {
        life::prepare()?;
        if !current::at_exit(detach_at_exit) {
            return Err(Step::WatchStack.failed(Errno::AGAIN).into());
        }
        let attachment = Attachment { guards: 1, _protection: protect(sizes)? };
        ATTACHMENT.with(|it| it.replace(Some(attachment)));
        thread.inner().stops_with_world.store(!ignores_world, Relaxed);
        // SAFETY: `detach` removes the thread, at its exit if not before.
        unsafe { registry::publish_watch(thread.inner()) };
        // If the thread is to be stopped, we wait on the way out.
        blocking(|| registry::add(&thread));
    }
    Ok(Attached { thread, not_send: PhantomData })
}

fn protect(sizes: StackSizes) -> Result<Protection, Failure> {
    let protection = with_room(|| match Protection::new(&|_| sizes) {
        Err(NoZones::Failed(error)) => Err(error),
        other => Ok(other),
    })?;
    let protection =
        protection.map_err(|why| Failure::bad_option("yellow_zone and red_zone", why))?;
    protection.last_until_exit();
    Ok(protection)
}

/// Keeps the calling thread [attached](crate::Builder::attach). When the thread's last one is dropped, the
/// zones are removed.
#[must_use = "the thread is detached again when this is dropped"]
pub struct Attached {
    thread: Thread,
    not_send: PhantomData<*const ()>,
}

impl Drop for Attached {
    fn drop(&mut self) {
        let last = |attachment: &mut Attachment| {
            attachment.guards -= 1;
            attachment.guards == 0
        };
        // After `detach_at_exit`, the attachment, if any, is another handle's.
        if is_current(&self.thread) {
            detach(&self.thread, last);
        }
    }
}

impl fmt::Debug for Attached {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Attached").field(&self.thread).finish()
    }
}

/// The libc will give the stack to another thread, so the zones must go even if a guard was leaked.
fn detach_at_exit(thread: &Thread) {
    detach(thread, |_| true);
}

fn detach(thread: &Thread, now: impl FnOnce(&mut Attachment) -> bool) {
    if let Some(attachment) = ATTACHMENT.with(|it| it.borrow_mut().take_if(now)) {
        // Removal lifts all holds, so it must not happen at a safepoint, where a holder may be reading
        // our stack. In a blocking region, we step out for it.
        let inner = thread.inner();
        let steps_out = inner.safepoint.is_safe() && !inner.is_stopper();
        if steps_out {
            inner.safepoint.leave();
        }
        registry::remove(thread);
        if steps_out {
            inner.safepoint.enter();
        }
        drop(attachment);
    }
}
