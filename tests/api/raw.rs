//! What is there with or without `std`.

use std::ffi::c_void;
use std::fmt::{Binary, Debug, Display, LowerHex, Octal, UpperHex};
use std::hash::Hash;
use std::ops::{
    BitAnd, BitAndAssign, BitOr, BitOrAssign, BitXor, BitXorAssign, Not, Range, Sub, SubAssign,
};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use bitflags::iter::{Iter, IterNames};
use rawthread::raw::{
    self, CloneArgs, CloneFlags, Entry, Errno, Error, Guard, Handshake, Phase, SignalSet, Stack,
    StackLayout, StackSizes, Step, TidWord, Verdict, bare, futex,
};

use crate::checks::{Auto, aliases, const_functions, fields, items, traits};

aliases! {
    type Entry = unsafe extern "C" fn(*mut c_void);
    type bare::Body = unsafe fn(*mut c_void) -> usize;
}

fields! {
    CloneArgs {
        flags: CloneFlags,
        stack: Range<usize>,
        parent_tid: *mut u32,
        child_tid: *mut u32,
        thread_pointer: *mut c_void,
    }
    Error { step: Step, errno: Errno }
}

items! {
    raw::clone: unsafe fn(&CloneArgs, Entry, *mut c_void) -> Result<u32, Errno>;
    raw::clone3: unsafe fn(&CloneArgs, Entry, *mut c_void) -> Result<u32, Errno>;
    raw::guard_regions_work: fn() -> bool;
    raw::page_size: fn() -> usize;
    CloneArgs::broken_rule: fn(&CloneArgs, raw::CloneCall, Errno) -> Option<&'static str>;
    raw::syscall::<0>: unsafe fn(u32, [usize; 0]) -> Result<usize, Errno>;
    raw::syscall::<6>: unsafe fn(u32, [usize; 6]) -> Result<usize, Errno>;
    raw::tid: fn() -> u32;

    bare::spawn:
        unsafe fn(Stack, CloneFlags, bare::Body, *mut c_void) -> Result<bare::Thread, Error>;
    bare::create:
        unsafe fn(Stack, CloneFlags, bare::Body, *mut c_void) -> Result<bare::Initialized, Error>;
    bare::Initialized::thread: fn(&bare::Initialized) -> &bare::Thread;
    bare::Initialized::start: fn(bare::Initialized) -> bare::Thread;
    bare::Thread::tid: fn(&bare::Thread) -> u32;
    bare::Thread::phase: fn(&bare::Thread) -> Phase;
    bare::Thread::join: fn(bare::Thread) -> (usize, Stack);

    futex::wait: fn(&AtomicU32, u32, futex::Kind, Option<Duration>);
    futex::wake_all: fn(&AtomicU32, futex::Kind);

    CloneFlags::from_name: fn(&str) -> Option<CloneFlags>;
    CloneFlags::insert: fn(&mut CloneFlags, CloneFlags);
    CloneFlags::remove: fn(&mut CloneFlags, CloneFlags);
    CloneFlags::toggle: fn(&mut CloneFlags, CloneFlags);
    CloneFlags::set: fn(&mut CloneFlags, CloneFlags, bool);

    Guard::Mprotect: Guard;
    Guard::Region: Guard;

    Handshake::phase: fn(&Handshake) -> Phase;
    Handshake::arrive: fn(&Handshake) -> Verdict;
    Handshake::wait_until_initialized: fn(&Handshake);
    Handshake::start: fn(&Handshake);
    Handshake::cancel: fn(&Handshake);
    Handshake::finish: fn(&Handshake) -> bool;
    Handshake::detach: fn(&Handshake) -> bool;

    TidWord::new: fn() -> TidWord;
    TidWord::is_clear: fn(&TidWord) -> bool;
    TidWord::wait: fn(&TidWord);

    SignalSet::block: fn(SignalSet) -> SignalSet;
    SignalSet::set_mask: unsafe fn(SignalSet);

    Stack::map: fn(StackSizes, Guard) -> Result<Stack, Error>;
    Stack::unmap_and_exit: unsafe fn(Stack) -> !;
    StackSizes::lay_out: fn(StackSizes, usize) -> Option<StackLayout>;

    Step::CheckOptions: Step;
    Step::CheckLibc: Step;
    Step::WatchStack: Step;
    Step::MapStack: Step;
    Step::GuardStack: Step;
    Step::LockStack: Step;
    Step::BuildControlBlock: Step;
    Step::Clone: Step;
    Step::SetAffinity: Step;
    Step::SetPolicy: Step;
    Step::SetNice: Step;

    Verdict::Run: Verdict;
    Verdict::Stillborn: Verdict;
}

const_functions! {
    CloneArgs::new: fn(CloneFlags, Range<usize>) -> CloneArgs;

    CloneFlags::empty: fn() -> CloneFlags;
    CloneFlags::all: fn() -> CloneFlags;
    CloneFlags::bits: fn(&CloneFlags) -> u32;
    CloneFlags::from_bits: fn(u32) -> Option<CloneFlags>;
    CloneFlags::from_bits_truncate: fn(u32) -> CloneFlags;
    CloneFlags::from_bits_retain: fn(u32) -> CloneFlags;
    CloneFlags::is_empty: fn(&CloneFlags) -> bool;
    CloneFlags::is_all: fn(&CloneFlags) -> bool;
    CloneFlags::intersects: fn(&CloneFlags, CloneFlags) -> bool;
    CloneFlags::contains: fn(&CloneFlags, CloneFlags) -> bool;
    CloneFlags::intersection: fn(CloneFlags, CloneFlags) -> CloneFlags;
    CloneFlags::union: fn(CloneFlags, CloneFlags) -> CloneFlags;
    CloneFlags::difference: fn(CloneFlags, CloneFlags) -> CloneFlags;
    CloneFlags::symmetric_difference: fn(CloneFlags, CloneFlags) -> CloneFlags;
    CloneFlags::complement: fn(CloneFlags) -> CloneFlags;
    CloneFlags::iter: fn(&CloneFlags) -> Iter<CloneFlags>;
    CloneFlags::iter_names: fn(&CloneFlags) -> IterNames<CloneFlags>;

    Errno::code: fn(Errno) -> i32;
    Handshake::new: fn() -> Handshake;
    TidWord::as_ptr: fn(&TidWord) -> *mut u32;

    SignalSet::with: fn(SignalSet, i32) -> SignalSet;
    SignalSet::without: fn(SignalSet, i32) -> SignalSet;
    SignalSet::contains: fn(SignalSet, i32) -> bool;

    Stack::layout: fn(&Stack) -> StackLayout;
    StackLayout::red_zone: fn(&StackLayout) -> Range<usize>;
    StackLayout::yellow_zone: fn(&StackLayout) -> Range<usize>;
    StackLayout::usable: fn(&StackLayout) -> Range<usize>;
    StackLayout::signal_stack: fn(&StackLayout) -> Range<usize>;
    StackLayout::whole: fn(&StackLayout) -> Range<usize>;
    StackLayout::guard: fn(&StackLayout) -> Guard;
    StackSizes::new: fn(usize) -> StackSizes;
    StackSizes::yellow_zone: fn(StackSizes, usize) -> StackSizes;
    StackSizes::red_zone: fn(StackSizes, usize) -> StackSizes;
    StackSizes::signal_stack: fn(StackSizes, usize) -> StackSizes;

    Step::name: fn(Step) -> &'static str;
}

traits! {
    type bare::Initialized: Auto, Debug;
    type bare::Thread: Auto, Debug;
    type futex::Kind: Auto, Copy, Debug, Eq, Hash;
    type CloneArgs: Unpin, UnwindSafe, RefUnwindSafe, Clone, Debug;
    type CloneFlags: Auto, Copy, Debug, Eq, Hash, Binary, Octal, LowerHex, UpperHex;
    type CloneFlags: bitflags::Flags<Bits = u32>, Not<Output = CloneFlags>;
    type CloneFlags: BitOr<Output = CloneFlags>, BitAnd<Output = CloneFlags>;
    type CloneFlags: BitXor<Output = CloneFlags>, Sub<Output = CloneFlags>;
    type CloneFlags: BitOrAssign, BitAndAssign, BitXorAssign, SubAssign;
    type CloneFlags: Extend<CloneFlags>, FromIterator<CloneFlags>, IntoIterator<Item = CloneFlags>;
    type Errno: Auto, Copy, Eq, Hash, std::error::Error;
    type Error: Auto, Copy, Eq, std::error::Error;
    type Guard: Auto, Copy, Debug, Default, Eq, Hash;
    type Handshake: Auto, Debug, Default;
    type TidWord: Auto, Debug, Default;
    type Phase: Auto, Copy, Debug, Ord, Hash;
    type SignalSet: Auto, Copy, Debug, Eq, Hash;
    type Stack: Auto, Debug;
    type StackLayout: Auto, Copy, Debug, Eq, Hash;
    type StackSizes: Auto, Copy, Debug, Eq, Hash;
    type Step: Auto, Copy, Debug, Display, Eq, Hash;
    type Verdict: Auto, Copy, Debug, Eq, Hash;
}

// The constants, with their values, and the types that the kernel reads.
const _: () = {
    assert!(CloneFlags::VM.bits() == 0x100);
    assert!(CloneFlags::FS.bits() == 0x200);
    assert!(CloneFlags::FILES.bits() == 0x400);
    assert!(CloneFlags::SIGHAND.bits() == 0x800);
    assert!(CloneFlags::THREAD.bits() == 0x1_0000);
    assert!(CloneFlags::SYSVSEM.bits() == 0x4_0000);
    assert!(CloneFlags::SETTLS.bits() == 0x8_0000);
    assert!(CloneFlags::PARENT_SETTID.bits() == 0x10_0000);
    assert!(CloneFlags::CHILD_CLEARTID.bits() == 0x20_0000);
    assert!(CloneFlags::MINIMAL.bits() == 0x1_0f00);
    assert!(CloneFlags::USABLE.bits() == 0x3d_0f00);

    assert!(Errno::AGAIN.code() == 11);
    assert!(Errno::NOMEM.code() == 12);
    assert!(Errno::INVAL.code() == 22);
    assert!(Errno::NOSYS.code() == 38);

    assert!(futex::Kind::Shared as u32 == 0);
    assert!(futex::Kind::Private as u32 == 128);

    let mut signal = 1;
    while signal <= 64 {
        assert!(SignalSet::ALL.contains(signal) && !SignalSet::EMPTY.contains(signal));
        let is_synchronous = matches!(signal, 4 | 5 | 7 | 8 | 11 | 31);
        assert!(SignalSet::ASYNCHRONOUS.contains(signal) != is_synchronous);
        signal += 1;
    }

    assert!(size_of::<TidWord>() == 4 && align_of::<TidWord>() == 4);
    assert!(size_of::<SignalSet>() == 8 && align_of::<SignalSet>() == 8);
};

#[test]
fn phases_keep_their_order() {
    assert!([Phase::Allocated, Phase::Initialized, Phase::Runnable, Phase::Zombie].is_sorted());
}
