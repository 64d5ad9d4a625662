//! The host that is the usual one if it can be, and else [`Pthreads`].

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ops::Range;
use std::time::Duration;

use once_cell::race::OnceBox;

use super::pthreads::Pthreads;
use crate::host::{Area, Dtv, HeldSignals, Known, Libc, LibcRefusal, StackOrigin};
use crate::raw::arch::Unwinding;
use crate::raw::{CloneFlags, Entry, Errno, SignalSet, StackLayout};

pub(crate) enum Either {
    Known(&'static Known),
    Pthreads(&'static Pthreads, LibcRefusal),
}

pub(crate) enum Listed {
    Known(<Known as Libc>::Listed),
    Pthreads(<Pthreads as Libc>::Listed),
}

/// Makes the call on whichever host was chosen.
macro_rules! forward {
    ($either:ident.$method:ident($($argument:expr),*)) => {
        match $either {
            Either::Known(host) => host.$method($($argument),*),
            Either::Pthreads(host, _) => host.$method($($argument),*),
        }
    };
}

impl Libc for Either {
    type Listed = Listed;

    const HELD_SIGNALS: SignalSet = Known::HELD_SIGNALS;

    fn get() -> Result<&'static Self, LibcRefusal> {
        static CHOICE: OnceBox<Either> = OnceBox::new();
        CHOICE.get_or_try_init(|| {
            Ok(Box::new(match Known::get() {
                Ok(known) => Self::Known(known),
                Err(refusal) => Self::Pthreads(Pthreads::get()?, refusal),
            }))
        })
    }

    fn fallback_reason(&self) -> Option<&str> {
        match self {
            Self::Known(_) => None,
            Self::Pthreads(_, LibcRefusal(why)) => Some(why),
        }
    }

    fn permitted_mask(mask: SignalSet) -> SignalSet {
        Known::permitted_mask(mask)
    }

    fn area_size(&self) -> usize {
        forward!(self.area_size())
    }

    fn place(&self, memory: Range<usize>) -> Area {
        forward!(self.place(memory))
    }

    fn record_place(&self, area: Area) -> *mut u8 {
        forward!(self.record_place(area))
    }

    unsafe fn pthread(&self, area: Area) -> usize {
        // SAFETY: as in `build`.
        unsafe { forward!(self.pthread(area)) }
    }

    unsafe fn build(
        &'static self,
        area: Area,
        stack: &StackLayout,
        origin: StackOrigin,
        table: Option<Dtv>,
    ) -> Result<Listed, Errno> {
        // SAFETY: the choice never changes, so the host that placed the area gets every call for it.
        unsafe {
            match self {
                Self::Known(host) => host.build(area, stack, origin, table).map(Listed::Known),
                Self::Pthreads(host, _) => {
                    host.build(area, stack, origin, table).map(Listed::Pthreads)
                }
            }
        }
    }

    unsafe fn clone_thread(
        &self,
        listed: &mut Listed,
        held: &HeldSignals,
        flags: CloneFlags,
        stack: Range<usize>,
        entry: Entry,
        argument: *mut c_void,
    ) -> Result<u32, Errno> {
        // SAFETY: as in `build`.
        unsafe {
            match (self, listed) {
                (Self::Known(host), Listed::Known(listed)) => {
                    host.clone_thread(listed, held, flags, stack, entry, argument)
                }
                (Self::Pthreads(host, _), Listed::Pthreads(listed)) => {
                    host.clone_thread(listed, held, flags, stack, entry, argument)
                }
                _ => unreachable!("the other host built the area"),
            }
        }
    }

    unsafe fn enter(&self, area: Area) -> u32 {
        // SAFETY: as in `build`.
        unsafe { forward!(self.enter(area)) }
    }

    unsafe fn run(&self, area: Area, body: Unwinding, exit: Unwinding, argument: *mut c_void) {
        // SAFETY: as in `build`.
        unsafe { forward!(self.run(area, body, exit, argument)) }
    }

    unsafe fn exit(&self, area: Area, finish: unsafe fn(*mut c_void), argument: *mut c_void) {
        // SAFETY: as in `build`.
        unsafe { forward!(self.exit(area, finish, argument)) }
    }

    unsafe fn detach(&self, area: Area) {
        // SAFETY: as in `build`.
        unsafe { forward!(self.detach(area)) }
    }

    unsafe fn lend(&self, area: Area, pages: Range<usize>) -> bool {
        // SAFETY: as in `build`.
        unsafe { forward!(self.lend(area, pages)) }
    }

    unsafe fn was_detached(&self, area: Area) -> bool {
        // SAFETY: as in `build`.
        unsafe { forward!(self.was_detached(area)) }
    }

    unsafe fn is_gone(&self, area: Area) -> bool {
        // SAFETY: as in `build`.
        unsafe { forward!(self.is_gone(area)) }
    }

    unsafe fn wait(&self, area: Area, timeout: Option<Duration>) {
        // SAFETY: as in `build`.
        unsafe { forward!(self.wait(area, timeout)) }
    }

    unsafe fn release(&self, area: Area) -> Option<Dtv> {
        // SAFETY: as in `build`.
        unsafe { forward!(self.release(area)) }
    }
}
