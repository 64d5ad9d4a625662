//! What is done once for the process, and again in the child of a `fork`.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::fork::Generation;
use super::{current, dump, registry, slot};
use crate::raw::{Errno, Error, Step};
use crate::{glibc, overflow};

/// Makes the process ready for threads with zones. Racing callers each do it, which is harmless.
pub(super) fn prepare() -> Result<(), Error> {
    static DONE: AtomicBool = AtomicBool::new(false);
    if !DONE.load(Acquire) {
        follow_forks().map_err(|errno| Step::WatchStack.failed(errno))?;
        overflow::install_handler();
        DONE.store(true, Release);
    }
    Ok(())
}

/// Has [`after_fork`] called. This comes before any use of a [`ForkLocal`](super::fork::ForkLocal).
pub(super) fn follow_forks() -> Result<(), Errno> {
    static DONE: AtomicBool = AtomicBool::new(false);
    if !DONE.load(Acquire) {
        glibc::pin_own_library();
        // SAFETY: the handler takes no lock and does not allocate.
        match unsafe { libc::pthread_atfork(None, None, Some(after_fork)) } {
            0 => DONE.store(true, Release),
            code => return Err(Errno::from_code(code)),
        }
    }
    Ok(())
}

/// Only the caller of `fork` lives on in the child. All that we knew of the others is forgotten,
/// not freed: they may have been changing it.
unsafe extern "C" fn after_fork() {
    Generation::advance();
    let survivor = current::existing();
    survivor.iter().for_each(|thread| thread.inner().survive_fork());
    // SAFETY: this is the only thread, and it holds none of our locks across `fork`.
    unsafe {
        registry::start_again(survivor);
        slot::forget_cache();
        dump::start_again();
    }
}
