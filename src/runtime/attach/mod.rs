//! Zones and recovery for a thread that someone else made: HotSpot's `create_attached_thread`.

mod zones;

use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;
use std::mem::{self, ManuallyDrop};
use std::sync::atomic::Ordering::Relaxed;

use super::away::blocking;
use super::current::{self, current, is_current};
use super::identity::Thread;
use super::{life, registry};
use crate::native::{Failure, with_room};
use crate::overflow::{SignalStack, Watch};
use crate::raw::{Errno, Stack, StackSizes, Step};
use zones::Zones;

thread_local! {
    /// No destructor: a leaked guard is dealt with by [`detach_at_exit`].
    static ATTACHMENT: ManuallyDrop<RefCell<Option<Attachment>>> = const { ManuallyDrop::new(RefCell::new(None)) };
}

/// Attaches the calling thread, with the zones of `sizes`.
pub(crate) fn attach_with(sizes: StackSizes, ignores_world: bool) -> Result<Attached, Failure> {
    let thread = current();
    let counted = ATTACHMENT.with(|it| it.borrow_mut().as_mut().map(|it| it.guards += 1));
    if counted.is_none() && !thread.inner().is_ours {
        let attachment = Attachment::new(&thread, sizes)?;
        ATTACHMENT.with(|it| it.replace(Some(attachment)));
        thread.inner().stops_with_world.store(!ignores_world, Relaxed);
        // SAFETY: `detach` removes the thread, at its exit if not before.
        unsafe { registry::publish_watch(thread.inner()) };
        // If the world is stopped, we wait on the way out.
        blocking(|| registry::add(&thread));
    }
    Ok(Attached { thread, not_send: PhantomData })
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
        // SAFETY: we have a handle to it.
        blocking(|| unsafe { registry::remove(thread.as_ptr()) });
        drop(attachment);
    }
}

/// The zones and the signal stack. Dropping it takes both away.
struct Attachment {
    guards: usize,
    /// Keeps the name that the watch points at.
    _thread: Thread,
    zones: Option<Zones>,
    signal_mapping: Option<Stack>,
    previous_signal_stack: SignalStack,
}

impl Attachment {
    fn new(thread: &Thread, sizes: StackSizes) -> Result<Self, Failure> {
        life::prepare()?;
        if !current::at_exit(detach_at_exit) {
            return Err(Step::WatchStack.failed(Errno::AGAIN).into());
        }
        let mapping = with_room(SignalStack::map)?;
        let signal_stack = SignalStack::of(&mapping.layout());
        let zones = Zones::close(sizes)?;
        let stack = zones.stack;
        let attachment = Self {
            guards: 1,
            _thread: thread.clone(),
            zones: Some(zones),
            signal_mapping: Some(mapping),
            previous_signal_stack: SignalStack::current(),
        };
        // SAFETY: the attachment keeps all three, and ends the watch when it is dropped.
        unsafe { Watch::begin(stack, thread.name(), signal_stack) }
            .map_err(|errno| Step::WatchStack.failed(errno))?;
        Ok(attachment)
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        // We may be inside the yellow zone, or about to be. Once it is open the watch can end.
        self.zones = None;
        Watch::with(Watch::end);
        // SAFETY: `new` installed it on this thread, or failed to, which `uninstall` sees.
        let is_unused = |it: &Stack| unsafe {
            SignalStack::of(&it.layout()).uninstall(self.previous_signal_stack)
        };
        if !self.signal_mapping.as_ref().is_some_and(is_unused) {
            mem::forget(self.signal_mapping.take());
        }
    }
}
