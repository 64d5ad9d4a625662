//! Zones and recovery for a thread that someone else made: HotSpot's `create_attached_thread`.

mod zones;

use std::cell::RefCell;
use std::marker::PhantomData;
use std::mem::{self, ManuallyDrop};
use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, io};

pub(super) use zones::open_orphaned_zones;

use super::control::blocking;
use super::current::{self, current};
use super::options::Options;
use super::{Builder, SpawnError, Thread, process, registry};
use crate::overflow::{SignalStack, Watch};
use crate::raw::{Errno, Stack, Step};
use zones::Zones;

thread_local! {
    /// No destructor: a leaked guard is dealt with by [`detach_at_exit`].
    static ATTACHMENT: ManuallyDrop<RefCell<Option<Attachment>>> = const { ManuallyDrop::new(RefCell::new(None)) };
}

/// [`Builder::attach`] with the default options.
///
/// ```
/// let _attached = rawthread::attach()?;
/// assert!(rawthread::stack::remaining().is_some());
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn attach() -> io::Result<Attached> {
    Builder::new().attach()
}

impl Builder {
    /// Gives the calling thread, the main thread above all, what rawthread's own threads have: zones
    /// and [overflow recovery](crate::overflow), safepoints, and a place in [`threads`](crate::threads).
    ///
    /// The zones are made from the low end of its stack, of which at most 1 GiB is used. The libc
    /// still counts them as stack, so a library that asks it, such as `stacker`, needs a margin
    /// larger than both. This works with any libc.
    ///
    /// The options are [`yellow_zone`](Self::yellow_zone), [`red_zone`](Self::red_zone) and
    /// [`safepoints`](Self::safepoints). They change nothing on a thread that is rawthread's own,
    /// or is attached already. An attached thread is always a [`daemon`](Self::daemon), and any other
    /// option is an error.
    pub fn attach(self) -> io::Result<Attached> {
        if let Some(option) = self.0.for_new_threads_only() {
            let error = SpawnError::bad_option(option, "it does not apply to an attached thread");
            return Err(error.returning(self.0.supplied_stack).into());
        }
        let thread = current();
        let counted = ATTACHMENT.with(|it| it.borrow_mut().as_mut().map(|it| it.guards += 1));
        if counted.is_none() && thread.inner().stack.is_none() {
            let attachment = Attachment::new(&thread, &self.0)?;
            ATTACHMENT.with(|it| it.replace(Some(attachment)));
            thread.inner().stops_with_world.store(!self.0.ignores_world, Relaxed);
            // SAFETY: `detach` removes the thread, at its exit if not before.
            unsafe { thread.inner().membership.publish_own_watch() };
            // If the world is stopped, we wait on the way out.
            blocking(|| registry::add(&thread).keep());
        }
        Ok(Attached { thread, not_send: PhantomData })
    }
}

/// Keeps the calling thread [attached](Builder::attach). When the thread's last one is dropped, the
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
        if current::is(self.thread.inner()) {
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
pub(super) fn detach_at_exit(thread: &Thread) {
    detach(thread, |_| true);
}

fn detach(thread: &Thread, now: impl FnOnce(&mut Attachment) -> bool) {
    if let Some(attachment) = ATTACHMENT.with(|it| it.borrow_mut().take_if(now)) {
        blocking(|| registry::remove(thread.inner()));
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
    fn new(thread: &Thread, options: &Options) -> Result<Self, SpawnError> {
        process::prepare()?;
        if !current::exit_is_followed() {
            return Err(Step::WatchStack.failed(Errno::AGAIN).into());
        }
        let mapping = SignalStack::map()?;
        let signal_stack = SignalStack::of(&mapping.layout());
        let zones = Zones::close(options)?;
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
