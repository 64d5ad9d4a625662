//! What is done once for the process, and again in the child of a `fork`.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::error::SpawnError;
use super::fork::{self, Generation};
use super::{attach, current, dump, registry, slot};
use crate::glibc::Glibc;
use crate::overflow;
use crate::raw::{Error, Step};

/// Checks that the process's libc is one whose threads rawthread can build, as the first spawn does.
///
/// From then on, glibc counts the process as multi-threaded.
pub fn check_libc() -> Result<(), SpawnError> {
    Ok(Glibc::get().map(drop)?)
}

/// Makes the process ready for threads with zones. Racing callers each do it, which is harmless.
pub(super) fn prepare() -> Result<(), Error> {
    static DONE: AtomicBool = AtomicBool::new(false);
    if !DONE.load(Acquire) {
        fork::follow()
            .and_then(|()| overflow::install_handler())
            .map_err(|errno| Step::WatchStack.failed(errno))?;
        DONE.store(true, Release);
    }
    Ok(())
}

/// Only the caller of `fork` lives on in the child. All that we knew of the others is forgotten,
/// not freed: they may have been changing it.
///
/// # Safety
///
/// The caller is that thread, and no other has used our state since.
pub(super) unsafe fn start_again(generation: Generation) {
    let survivor = current::existing();
    survivor.iter().for_each(|thread| thread.inner().survive_fork(generation));
    attach::open_orphaned_zones();
    // SAFETY: the caller holds none of our locks across `fork`.
    unsafe {
        registry::start_again(survivor);
        slot::forget_cache();
        dump::start_again();
    }
}
