//! A system call, with what its arguments pointed at.

use std::mem::offset_of;
use std::ops::Range;
use std::time::Duration;

use linux_raw_sys::general::{self as linux, clone_args};
use linux_raw_sys::prctl::PR_SET_NAME;
use rawthread::raw::marks;
use syscalls::Sysno;

use super::flags::{Advice, CloneFlags, FutexCommand, MapFlags, MaskChange, Protection};
use super::signals::Signals;

/// The kernel's id of a thread.
pub type Tid = i32;

/// A range of addresses in a traced process.
pub type Span = Range<u64>;

/// A call's result, or its `errno`.
pub type Outcome = Result<u64, i32>;

/// A call that a thread made.
#[derive(Clone, Debug)]
pub struct Call {
    /// When it began.
    pub at: Duration,
    pub tid: Tid,
    pub op: Op,
    /// `None` if it never returned.
    pub outcome: Option<Outcome>,
    /// How long it took to return.
    pub took: Option<Duration>,
}

/// What a call asks for. The calls that make threads are taken apart; the rest stay numbers.
#[derive(Clone, Debug)]
pub enum Op {
    Map {
        address: u64,
        length: u64,
        protection: Protection,
        flags: MapFlags,
    },
    Protect(Span, Protection),
    Advise(Span, Advice),
    Unmap(Span),
    Clone(CloneRequest),
    Futex(Futex),
    /// The set is `None` if the call only asks.
    Mask(MaskChange, Option<Signals>),
    AltStack(AltStack),
    SetName(String),
    Sleep(Duration),
    /// No system call: a `pthread_create` that failed before it made one.
    CreatePthread {
        stack_size: Option<u64>,
    },
    Other(Sysno, [u64; 6]),
    /// A call too new to have a name here.
    Unknown(u64),
}

/// The arguments of `clone`, `clone3`, `fork` or `vfork`.
#[derive(Clone, Debug)]
pub struct CloneRequest {
    pub call: Sysno,
    pub flags: CloneFlags,
    /// Only `clone3` says where the stack begins.
    pub stack_bottom: Option<u64>,
    pub stack_top: u64,
    pub parent_tid: u64,
    pub child_tid: u64,
    pub tls: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Futex {
    pub word: u64,
    pub command: FutexCommand,
    pub private: bool,
    /// What a wait expects the word to hold, or how many threads to wake.
    pub value: u32,
    pub has_timeout: bool,
}

#[derive(Clone, Debug)]
pub enum AltStack {
    Ask,
    Set(Span),
    Disable,
}

/// The memory of the thread that makes a call.
pub trait Memory {
    /// Fills as much of `buffer` as is readable at `address`, and returns how much that was.
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize;

    fn bytes<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        (address != 0 && self.read(address, &mut bytes) == N).then_some(bytes)
    }

    fn words<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
        let mut words = [[0; 8]; N];
        let whole = address != 0 && self.read(address, words.as_flattened_mut()) == N * 8;
        whole.then(|| words.map(u64::from_ne_bytes))
    }

    fn word(&self, address: u64) -> Option<u64> {
        self.bytes(address).map(u64::from_ne_bytes)
    }

    fn int(&self, address: u64) -> Option<i32> {
        self.bytes(address).map(i32::from_ne_bytes)
    }
}

impl Op {
    /// Takes a call apart, at its entry. One with a bad pointer stays numbers.
    pub fn read(number: u64, args: [u64; 6], memory: &impl Memory) -> Self {
        match Sysno::new(number as usize) {
            Some(call) => Self::take_apart(call, args, memory).unwrap_or(Self::Other(call, args)),
            None => Self::Unknown(number),
        }
    }

    fn take_apart(call: Sysno, args: [u64; 6], memory: &impl Memory) -> Option<Self> {
        let [first, second, third, fourth, ..] = args;
        let span = first..first.saturating_add(second);
        let protection = Protection::from_bits_retain(third as u32 as u64);
        Some(match call {
            Sysno::mmap => {
                let flags = MapFlags::from_bits_retain(fourth as u32 as u64);
                Self::Map { address: first, length: second, protection, flags }
            }
            Sysno::mprotect => Self::Protect(span, protection),
            Sysno::madvise => Self::Advise(span, Advice(third as u32)),
            Sysno::munmap => Self::Unmap(span),
            Sysno::clone => Self::Clone(CloneRequest::from_registers(call, args)),
            Sysno::clone3 => Self::Clone(CloneRequest::from_struct(memory.words(first)?)),
            #[cfg(target_arch = "x86_64")]
            Sysno::fork | Sysno::vfork => Self::Clone(CloneRequest::from_registers(call, [0; 6])),
            Sysno::futex => Self::Futex(Futex::new(args)),
            Sysno::rt_sigprocmask => {
                Self::Mask(MaskChange(first as u32), memory.words(second).map(|[set]| Signals(set)))
            }
            Sysno::sigaltstack => Self::AltStack(match memory.words(first) {
                None => AltStack::Ask,
                Some([_, flags, _]) if flags as u32 & linux::SS_DISABLE != 0 => AltStack::Disable,
                Some([base, _, size]) => AltStack::Set(base..base.saturating_add(size)),
            }),
            Sysno::prctl if first as u32 == PR_SET_NAME => {
                let mut name = [0; 15];
                memory.read(second, &mut name);
                let name = name.split(|&byte| byte == 0).next()?;
                Self::SetName(String::from_utf8_lossy(name).into_owned())
            }
            Sysno::nanosleep => {
                let [seconds, nanoseconds] = memory.words(first)?;
                let fraction = Duration::from_nanos(nanoseconds);
                Self::Sleep(Duration::from_secs(seconds).saturating_add(fraction))
            }
            _ => return None,
        })
    }

    /// Which system call it is.
    pub fn name(&self) -> &'static str {
        let call = match self {
            Self::Map { .. } => Sysno::mmap,
            Self::Protect(..) => Sysno::mprotect,
            Self::Advise(..) => Sysno::madvise,
            Self::Unmap(_) => Sysno::munmap,
            Self::Clone(request) => request.call,
            Self::Futex(_) => Sysno::futex,
            Self::Mask(..) => Sysno::rt_sigprocmask,
            Self::AltStack(_) => Sysno::sigaltstack,
            Self::SetName(_) => Sysno::prctl,
            Self::Sleep(_) => Sysno::nanosleep,
            Self::Other(call, _) => *call,
            Self::CreatePthread { .. } => return "pthread_create",
            Self::Unknown(_) => return "unknown",
        };
        call.name()
    }
}

impl Call {
    /// The memory that the call mapped, unmapped or changed, or tried to.
    pub fn span(&self) -> Option<Span> {
        match (&self.op, self.outcome) {
            (Op::Map { length, .. }, Some(Ok(start))) => Some(start..start + length),
            (Op::Protect(span, _) | Op::Advise(span, _) | Op::Unmap(span), _) => Some(span.clone()),
            _ => None,
        }
    }

    pub fn succeeded(&self) -> bool {
        matches!(self.outcome, Some(Ok(_)))
    }

    pub fn errno(&self) -> Option<i32> {
        self.outcome?.err()
    }

    /// Whether it is rawthread's one `pthread_create` on musl, which is meant to fail.
    pub fn turns_on_musls_locks(&self) -> bool {
        // musl adds a guard and the thread-locals.
        let asked = marks::IMPOSSIBLE_STACK as u64..marks::IMPOSSIBLE_STACK as u64 + (1 << 32);
        matches!(self.op, Op::Map { length, .. } if asked.contains(&length))
    }

    pub fn futex(&self) -> Option<Futex> {
        if let Op::Futex(futex) = self.op { Some(futex) } else { None }
    }
}

impl CloneRequest {
    fn from_registers(call: Sysno, [flags, stack_top, parent_tid, a, b, _]: [u64; 6]) -> Self {
        let (child_tid, tls) = if cfg!(target_arch = "x86_64") { (a, b) } else { (b, a) };
        // The low byte is no flag: it is the signal that tells a parent of a child's end.
        let flags = CloneFlags::from_bits_retain((flags as u32 & !linux::CSIGNAL).into());
        Self { call, flags, stack_bottom: None, stack_top, parent_tid, child_tid, tls }
    }

    /// From the eight fields that every version of the struct has.
    fn from_struct(fields: [u64; 8]) -> Self {
        let field = |offset: usize| fields[offset / 8];
        let stack = field(offset_of!(clone_args, stack));
        Self {
            call: Sysno::clone3,
            flags: CloneFlags::from_bits_retain(field(offset_of!(clone_args, flags))),
            stack_bottom: Some(stack),
            stack_top: stack.saturating_add(field(offset_of!(clone_args, stack_size))),
            parent_tid: field(offset_of!(clone_args, parent_tid)),
            child_tid: field(offset_of!(clone_args, child_tid)),
            tls: field(offset_of!(clone_args, tls)),
        }
    }

    pub fn makes_thread(&self) -> bool {
        self.flags.contains(CloneFlags::CLONE_THREAD)
    }

    /// The word that the kernel clears when the thread is gone.
    pub fn tid_word(&self) -> Option<u64> {
        self.flags.contains(CloneFlags::CLONE_CHILD_CLEARTID).then_some(self.child_tid)
    }
}

impl Futex {
    pub fn new([word, operation, value, timeout, ..]: [u64; 6]) -> Self {
        Self {
            word,
            command: FutexCommand(operation as u32 & linux::FUTEX_CMD_MASK as u32),
            private: operation as u32 & linux::FUTEX_PRIVATE_FLAG != 0,
            value: value as u32,
            has_timeout: timeout != 0,
        }
    }

    pub fn waits(self) -> bool {
        matches!(self.command, FutexCommand::FUTEX_WAIT | FutexCommand::FUTEX_WAIT_BITSET)
    }

    /// Of a wait for a pthread. musl, and glibc from 2.43, wait so in a detach too, but only for a
    /// thread whose state says that it is exiting.
    pub fn may_be_detach(self) -> bool {
        const EXITING: u32 = 1;
        self.value == EXITING
    }

    pub fn wakes_all(self) -> bool {
        !self.waits() && self.value >= i32::MAX as u32
    }
}
