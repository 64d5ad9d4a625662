//! Zones and recovery for a thread that someone else made: HotSpot's `create_attached_thread`.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::mem::{self, ManuallyDrop};
use std::ops::Range;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, io};

use linux_raw_sys::general::{__NR_rt_sigprocmask, SIG_BLOCK};

use super::control::blocking;
use super::current::{self, current};
use super::options::{LEAST_STACK, Options};
use super::{Builder, SpawnError, Thread, process, registry};
use crate::glibc;
use crate::overflow::{SignalStack, Watch};
use crate::raw::{Errno, Guard, Stack, StackLayout, Step, arch, page_size, syscall};

/// The main thread's stack may have no limit, and zones must lie somewhere.
const MOST_STACK: usize = 1 << 30;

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
    /// The zones are made from the low end of its stack, of which at most 1 GiB is used. Only
    /// [`yellow_zone`](Self::yellow_zone), [`red_zone`](Self::red_zone) and
    /// [`safepoints`](Self::safepoints) apply, and nothing does if the thread has zones already.
    /// This works with any libc.
    pub fn attach(self) -> io::Result<Attached> {
        let thread = current();
        let counted = ATTACHMENT.with(|it| it.borrow_mut().as_mut().map(|it| it.guards += 1));
        if counted.is_none() && thread.inner().stack.is_none() {
            let attachment = Attachment::new(&thread, &self.0)?;
            ATTACHMENT.with(|it| it.replace(Some(attachment)));
            thread.inner().stops_with_world.store(!self.0.ignores_world, Relaxed);
            // SAFETY: `detach` removes the thread, at its exit if not before.
            unsafe { thread.inner().membership.publish_own_poll() };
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
    /// Also keeps the name that the watch points at.
    thread: Thread,
    stack: StackLayout,
    signal_mapping: Option<Stack>,
    previous_signal_stack: libc::stack_t,
}

impl Attachment {
    fn new(thread: &Thread, options: &Options) -> Result<Self, SpawnError> {
        process::prepare()?;
        if !current::exit_is_followed() {
            return Err(Step::WatchStack.failed(Errno::AGAIN).into());
        }
        let stack = lay_out_own_stack(options)?;
        let mapping = SignalStack::map()?;
        let signal_stack = SignalStack::of(&mapping.layout());
        let attachment = Self {
            guards: 1,
            thread: thread.clone(),
            stack,
            signal_mapping: Some(mapping),
            previous_signal_stack: SignalStack::registered(),
        };
        // SAFETY: the zones are this thread's and lie well below its frames. The attachment keeps
        // the name and the signal stack, and ends the watch when it is dropped.
        unsafe {
            Guard::Mprotect.close(stack.zones()).map_err(|errno| Step::GuardStack.failed(errno))?;
            Watch::begin(stack, thread.name(), signal_stack)
                .map_err(|errno| Step::WatchStack.failed(errno))?;
        }
        attachment.publish(Some(Box::new(stack)));
        Ok(attachment)
    }

    fn publish(&self, stack: Option<Box<StackLayout>>) {
        *self.thread.inner().attached_stack.lock().unwrap_or_else(PoisonError::into_inner) = stack;
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.publish(None);
        // SAFETY: the stack's own guard is still below the zones. Merging mappings cannot fail.
        let _ = unsafe { Guard::Mprotect.open(self.stack.zones()) };
        // SAFETY: `new` installed it on this thread, or failed to, which `uninstall` sees.
        let is_unused = |it: &Stack| unsafe {
            SignalStack::of(&it.layout()).uninstall(&self.previous_signal_stack)
        };
        if !self.signal_mapping.as_ref().is_some_and(is_unused) {
            mem::forget(self.signal_mapping.take());
        }
        Watch::with(Watch::end);
    }
}

/// Where the zones go on the calling thread's stack.
fn lay_out_own_stack(options: &Options) -> Result<StackLayout, SpawnError> {
    let Range { start, end } =
        glibc::own_stack().map_err(|errno| Step::WatchStack.failed(errno))?;
    let page = page_size();
    let pages = start.max(end.saturating_sub(MOST_STACK)).next_multiple_of(page)..end / page * page;
    let free = Some(arch::stack_pointer()).filter(|here| (pages.start..end).contains(here));
    let free = free.map_or(0, |here| here - pages.start);
    let plan = options.with_zones(0)?.lay_out(page);
    let plan = plan.filter(|plan| plan.zones().len() + LEAST_STACK <= free);
    let Some(stack) = plan.and_then(|plan| plan.within(pages, 0)) else {
        let why =
            format!("the zones and {LEAST_STACK} bytes must fit in the {free} bytes of stack left");
        return Err(SpawnError::bad_option("yellow_zone and red_zone", why));
    };
    // The main thread's stack is mapped as it is touched. We have the kernel touch its low end, by
    // storing our mask there, since the kernel fails where we would crash.
    let arguments = [SIG_BLOCK as usize, 0, stack.red_zone().start, 8];
    // SAFETY: the word is on this thread's stack, far below its frames.
    unsafe { syscall(__NR_rt_sigprocmask, arguments) }
        .map_err(|errno| Step::MapStack.failed(errno))?;
    Ok(stack)
}
