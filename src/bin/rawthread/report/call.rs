//! Decodes a call: flags by name, and addresses by what lies there.

use linux_raw_sys::prctl::{PR_GET_SECCOMP, PR_GET_TID_ADDRESS, PR_SET_VMA};
use nix::errno::Errno;
use syscalls::Sysno;

use crate::event::{
    AltStack, Call, CloneFlags, CloneRequest, Futex, Op, Signals, Span, signal_name,
};
use crate::model::{Life, MemoryMap};
use crate::terminal::printable;
use crate::units::{size, time};

/// A call of `thread` or for it, such as `mprotect(guard, 4 KiB, PROT_NONE)`. A result that
/// says nothing new, such as 0, is left out.
pub fn describe(call: &Call, thread: Option<&Life>) -> String {
    let nowhere = MemoryMap::default();
    let names = Names { thread, map: thread.map_or(&nowhere, |thread| &thread.map) };
    let result = match (call.outcome, call.span()) {
        (None | Some(Ok(0)), _) => String::new(),
        (Some(Ok(_)), Some(span)) if matches!(call.op, Op::Map { address, .. } if address == span.start) => {
            String::new()
        }
        (Some(Ok(_)), Some(span)) => format!(" = {}", names.span(&span)),
        (Some(Ok(address)), _) if call.op.name() == "brk" => format!(" = {address:#x}"),
        (Some(Ok(value)), _) => format!(" = {value}"),
        // The kernel's own codes for a call that it will start again.
        (Some(Err(512..)), _) => " = interrupted".to_owned(),
        (Some(Err(errno)), _) => format!(" = {:?}", Errno::from_raw(errno)),
    };
    format!("{}({}){result}", call.op.name(), names.arguments(&call.op))
}

struct Names<'a> {
    thread: Option<&'a Life>,
    map: &'a MemoryMap,
}

impl Names<'_> {
    fn arguments(&self, op: &Op) -> String {
        match op {
            Op::Map { address: 0, length, protection, flags } => {
                format!("{}, {protection}, {flags}", size(*length))
            }
            Op::Map { address, length, protection, flags } => {
                let span = *address..address.saturating_add(*length);
                format!("{}, {protection}, {flags}", self.sized(&span))
            }
            Op::Protect(span, protection) => format!("{}, {protection}", self.sized(span)),
            Op::Advise(span, advice) => format!("{}, {advice}", self.sized(span)),
            Op::Unmap(span) | Op::AltStack(AltStack::Set(span)) => self.sized(span),
            Op::Clone(request) => self.clone_arguments(request),
            Op::Futex(futex) => self.futex_arguments(*futex),
            Op::Mask(change, Some(signals)) => format!("{change}, {}", self.signals(*signals)),
            Op::Mask(_, None) | Op::AltStack(AltStack::Ask) => "query".to_owned(),
            Op::AltStack(AltStack::Disable) => "SS_DISABLE".to_owned(),
            Op::SetName(name) => format!("PR_SET_NAME, \"{}\"", printable(name)),
            Op::Sleep(duration) => time(*duration),
            Op::CreatePthread { stack_size } => {
                format!("stack_size={}", stack_size.map_or("unknown".to_owned(), size))
            }
            Op::Other(call, args) => self.other_arguments(*call, *args),
            Op::Unknown(number) => format!("number {number}"),
        }
    }

    /// musl, too, keeps signals to itself, but not for the same purposes as glibc.
    fn signals(&self, set: Signals) -> String {
        let text = set.to_string();
        if self.thread.is_none_or(|thread| !thread.is_on_musl) {
            return text;
        }
        text.replace("CANCEL", "TIMER").replace("SETXID", "CANCEL").replace("34", "SYNCCALL")
    }

    fn clone_arguments(&self, request: &CloneRequest) -> String {
        let CloneRequest { flags, stack_top, .. } = *request;
        let stack = match request.stack_bottom {
            Some(bottom) => {
                let name = self.span(&(bottom..stack_top));
                format!("stack={name}, stack_size={}", size(stack_top - bottom))
            }
            None => "stack=top of stack".to_owned(),
        };
        let pointers = [
            ("parent_tid", CloneFlags::CLONE_PARENT_SETTID, request.parent_tid),
            ("child_tid", CloneFlags::CLONE_CHILD_CLEARTID, request.child_tid),
            ("tls", CloneFlags::CLONE_SETTLS, request.tls),
        ];
        let used = pointers.into_iter().filter(|(_, flag, _)| flags.contains(*flag));
        let pointers: String =
            used.map(|(name, _, at)| format!(", {name}={}", self.at(at))).collect();
        let fields = format!("flags={flags}, {stack}{pointers}");
        if request.call == Sysno::clone3 { format!("{{{fields}}}") } else { fields }
    }

    fn futex_arguments(&self, futex: Futex) -> String {
        let private = if futex.private { "_PRIVATE" } else { "" };
        let value = match futex.value {
            value if futex.waits() => format!("while {}", value as i32),
            _ if futex.wakes_all() => "all".to_owned(),
            value => value.to_string(),
        };
        let timeout = if futex.waits() && futex.has_timeout { ", timeout" } else { "" };
        format!("{}, {}{private}, {value}{timeout}", self.at(futex.word), futex.command)
    }

    fn other_arguments(&self, call: Sysno, [first, second, third, ..]: [u64; 6]) -> String {
        match call {
            Sysno::rseq | Sysno::set_robust_list => format!("{}, {}", self.at(first), size(second)),
            Sysno::set_tid_address | Sysno::brk => self.at(first),
            Sysno::rt_sigaction => {
                let action = if second == 0 { "query" } else { "handler" };
                format!("{}, {action}", signal_name(first as i32))
            }
            Sysno::prctl if first as u32 == PR_GET_TID_ADDRESS => "PR_GET_TID_ADDRESS".to_owned(),
            Sysno::prctl if first as u32 == PR_GET_SECCOMP => "PR_GET_SECCOMP".to_owned(),
            Sysno::prctl if first as u32 == PR_SET_VMA => format!("PR_SET_VMA, {}", self.at(third)),
            Sysno::sched_getaffinity | Sysno::sched_setaffinity => {
                format!("{}, CPU set", self.thread(first))
            }
            Sysno::sched_setscheduler => format!("{}, policy {second}", self.thread(first)),
            Sysno::setpriority => format!("{}, {}", self.thread(second), third as i32),
            Sysno::membarrier
                if first as i32 == libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED =>
            {
                "REGISTER_PRIVATE_EXPEDITED".to_owned()
            }
            Sysno::get_robust_list => self.thread(first),
            Sysno::exit => (first as i32).to_string(),
            Sysno::gettid | Sysno::getpid | Sysno::sched_yield => String::new(),
            _ => format!("{first:#x}, {second:#x}, {third:#x}"),
        }
    }

    fn thread(&self, tid: u64) -> String {
        match tid as i32 {
            0 => "self".to_owned(),
            tid if self.thread.is_some_and(|child| child.tid == tid) => "child".to_owned(),
            tid => tid.to_string(),
        }
    }

    fn sized(&self, span: &Span) -> String {
        format!("{}, {}", self.span(span), size(span.end - span.start))
    }

    fn span(&self, span: &Span) -> String {
        self.map.name_of(span).map_or_else(|| hex(span.start), str::to_owned)
    }

    fn at(&self, address: u64) -> String {
        let (map, request) = (self.map, self.thread.and_then(|thread| thread.request.as_ref()));
        let is_musls = self.thread.is_some_and(|thread| thread.is_on_musl);
        match address {
            0 => hex(0),
            _ if is_musls && map.tid_word == Some(address) => "thread list lock".to_owned(),
            _ if is_musls && map.join_word == Some(address) => "detach state".to_owned(),
            _ if map.tid_word == Some(address) => "tid word".to_owned(),
            _ if map.start_lock == Some(address) => "start lock".to_owned(),
            _ if map.is_handshake_word(address) => "handshake word".to_owned(),
            _ if request.is_some_and(|request| request.tls == address) => {
                "thread pointer".to_owned()
            }
            _ => match map.name_of(&(address..address.saturating_add(1))) {
                Some(part) => format!("in {part}"),
                None => hex(address),
            },
        }
    }
}

fn hex(address: u64) -> String {
    if address == 0 { "NULL".to_owned() } else { format!("{address:#x}") }
}
