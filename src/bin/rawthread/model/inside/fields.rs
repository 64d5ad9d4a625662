//! Names the fields of a control block, as the libc's source does.
//!
//! The clone says where the tid field is, and the others are counted from that. Where releases of
//! glibc differ, a field is found by the value that it must have.

use serde::{Deserialize, Serialize};

use crate::event::{BlockAtClone, CloneRequest, Span};

/// A field whose value changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    /// From the start of `struct pthread`.
    pub offset: i64,
    /// `None`, like `about`, for a word that we do not know.
    pub name: Option<String>,
    pub about: Option<String>,
    pub by_kernel: bool,
}

/// The offset from some landmark, the size, the name and the purpose.
type Known = (i64, u64, &'static str, &'static str);

const IS_X86: bool = cfg!(target_arch = "x86_64");
const DTV: &str = "the table of each library's thread-locals";
const CANARY: &str = "the stack protector's canary, copied from the creator";
const REAL_LOCKS: &str = "locks must be real from here on";
const TID: &str = "the kernel's id of the thread";
const RESULT: &str = "what the thread's function returned";
const ROBUST: &str = "the robust mutexes that the thread holds";

/// From the thread pointer.
const GLIBC_HEADER: &[Known] = match IS_X86 {
    true => &[
        (0x00, 8, "header.tcb", "its own address, so that code can read the thread pointer"),
        (0x08, 8, "header.dtv", DTV),
        (0x10, 8, "header.self", "what pthread_self returns"),
        (0x18, 4, "header.multiple_threads", REAL_LOCKS),
        (0x28, 8, "header.stack_guard", CANARY),
        (0x30, 8, "header.pointer_guard", "the secret that hides saved code addresses"),
        (0x48, 4, "header.feature_1", "whether shadow stacks are on"),
        (
            0x80,
            0x200,
            "header's padding",
            "glibc has no use for it; rawthread keeps its record here",
        ),
    ],
    false => &[(0, 8, "dtv", DTV)],
};

/// How far `struct pthread` begins before the tid field.
const GLIBC_START: u64 = if IS_X86 { 0x2d0 } else { 0xd0 };

const GLIBC_FROM_TID: &[Known] = &[
    (-0x10, 16, "list", "its place in the list of stacks in use, or of cached ones"),
    (0x00, 4, "tid", TID),
    (0x08, 8, "robust_prev", "the end of the robust list"),
    (0x10, 24, "robust_head", ROBUST),
    (0x28, 8, "cleanup", "the handlers that a cancellation runs"),
    (0x30, 8, "cleanup_jmp_buf", "where pthread_exit and a cancellation jump to"),
    (0x38, 4, "cancelhandling", "bits: cancelled, exiting, terminated"),
    (0x3c, 4, "flags", "which attributes were set"),
    (0x40, 512, "specific_1stblock", "the values of the first 32 keys"),
    (0x240, 256, "specific", "the blocks of values for pthread_getspecific"),
    (0x340, 1, "specific_used", "whether any key has a value to destroy"),
];

/// From `start_routine`.
const GLIBC_FROM_START_ROUTINE: &[Known] = &[
    (-24, 8, "joinid", "who joins the thread; itself, if it is detached"),
    (-16, 8, "result", RESULT),
    (-8, 4, "schedparam", "the priority"),
    (-4, 4, "schedpolicy", "the scheduling policy"),
    (0, 8, "start_routine", "the thread's function"),
    (8, 8, "arg", "its argument"),
];

/// From `stackblock`.
const GLIBC_FROM_STACK: &[Known] = &[
    (0, 8, "stackblock", "where the mapping begins"),
    (8, 8, "stackblock_size", "its size, for the cache and for munmap"),
    (16, 8, "guardsize", "how much of it is the guard"),
    (24, 8, "reported_guardsize", "what pthread_getattr_np says of that"),
    (608, 8, "sigmask", "the signals that are blocked"),
];

const MUSL_HEADER: &[Known] = match IS_X86 {
    true => &[
        (-48, 8, "self", "its own address, which pthread_self returns"),
        (-40, 8, "dtv", DTV),
        (-32, 16, "prev, next", "its place in the ring of threads"),
        (-16, 8, "sysinfo", "the way into the kernel on i386"),
        (-8, 8, "canary", CANARY),
    ],
    false => &[
        (-32, 8, "self", "its own address, which pthread_self returns"),
        (-24, 16, "prev, next", "its place in the ring of threads"),
        (152, 8, "canary", CANARY),
        (160, 8, "dtv", DTV),
    ],
};

const MUSL_START: u64 = if IS_X86 { 48 } else { 32 };

const MUSL_FROM_TID: &[Known] = &[
    (0, 4, "tid", TID),
    (4, 4, "errno_val", "errno"),
    (8, 4, "detach_state", "joinable, detached or exited: a join sleeps on this"),
    (16, 1, "canceldisable", "no cancellation from here on"),
    (18, 1, "tsd_used", "whether any key has a value to destroy"),
    (24, 8, "map_base", "where the mapping begins"),
    (32, 8, "map_size", "its size, for munmap"),
    (40, 8, "stack", "the top of the stack"),
    (48, 8, "stack_size", "its size"),
    (56, 8, "guard_size", "the guard's"),
    (64, 8, "result", RESULT),
    (80, 8, "tsd", "the values for pthread_getspecific"),
    (88, 24, "robust_list", ROBUST),
    (120, 8, "locale", "the thread's locale"),
    (128, 4, "killlock", "keeps pthread_kill from using a stale tid"),
];

pub const RSEQ: &str = "rseq_area";

pub struct Layout {
    start: u64,
    /// Where `stackblock` is, or 0.
    stack: u64,
    fields: Vec<(Span, &'static str, &'static str)>,
}

impl Layout {
    /// `rseq` is the area that the thread registered.
    pub fn of(block: &BlockAtClone, request: &CloneRequest, rseq: Option<u64>) -> Self {
        let tid = request.parent_tid;
        let word = |address: u64| {
            let bytes = block.bytes.get(address.checked_sub(block.span.start)? as usize..)?;
            Some(u64::from_ne_bytes(*bytes.first_chunk()?))
        };
        let mut layout = Self { start: request.tls, stack: 0, fields: Vec::new() };
        if word(tid + 0x240) == Some(tid + 0x40) {
            layout.start = tid - GLIBC_START;
            layout.add(request.tls, GLIBC_HEADER);
            layout.add(tid, GLIBC_FROM_TID);
            if !IS_X86 {
                layout.add(layout.start, &[(0, 4, "header.multiple_threads", REAL_LOCKS)]);
            }
            layout.add_by_value(request, word);
            let about = "the kernel keeps the number of the thread's CPU here";
            layout.fields.extend(rseq.map(|area| (area..area + 32, RSEQ, about)));
        } else if word(tid.wrapping_sub(MUSL_START)) == Some(tid.wrapping_sub(MUSL_START)) {
            layout.start = tid - MUSL_START;
            layout.add(tid, MUSL_HEADER);
            layout.add(tid, MUSL_FROM_TID);
        }
        layout
    }

    /// The fields of glibc's that have moved between releases.
    fn add_by_value(&mut self, request: &CloneRequest, word: impl Fn(u64) -> Option<u64>) {
        let tid = request.parent_tid;
        // From 2.43 the kernel clears a word of its own, where `joinid` was.
        if request.child_tid != tid {
            self.add(
                request.child_tid,
                &[(0, 4, "joinstate", "joinable, detached or gone: a join sleeps on this")],
            );
        }
        let is_minus_one = |&at: &u64| word(at).is_some_and(|word| word as i32 == -1);
        if let Some(futex) = (tid + 0x34c..tid + 0x358).step_by(4).find(is_minus_one) {
            self.add(
                futex,
                &[(0, 4, "setxid_futex", "makes setuid wait until the thread has started")],
            );
        }
        // Before the start routine come a priority and a policy, which are two small numbers.
        let is_pointer = |&at: &u64| word(at).is_some_and(|word| word & !0x7_0000_00ff != 0);
        if let Some(start_routine) = [tid + 0x368, tid + 0x370].into_iter().find(is_pointer) {
            self.add(start_routine, GLIBC_FROM_START_ROUTINE);
        }
        let holds_the_stack = |&at: &u64| {
            word(at).zip(word(at + 8)).is_some_and(|(start, size)| {
                start != 0
                    && size < start
                    && (start..start + size).contains(&(request.stack_top - 1))
            })
        };
        if let Some(stack) = (tid + 0x380..tid + 0x400).step_by(8).find(holds_the_stack) {
            self.add(stack, GLIBC_FROM_STACK);
            self.stack = stack;
        }
    }

    fn add(&mut self, landmark: u64, fields: &[Known]) {
        self.fields.extend(fields.iter().map(|&(offset, size, name, about)| {
            let start = landmark.wrapping_add_signed(offset);
            (start..start + size, name, about)
        }));
    }

    /// The field of `address`, which is one of the bytes that have `changed`.
    pub fn field(&self, address: u64, changed: &[u64], by_kernel: bool) -> Field {
        // Releases differ by a word here. In the others a pointer is there, which changes as a whole.
        let is_exiting = [617, 625].contains(&address.wrapping_sub(self.stack))
            && changed.iter().filter(|&other| other / 8 == address / 8).count() == 1;
        let exiting = (address..address + 1, "exiting", "pthread_kill must leave the thread alone");
        let known = self
            .fields
            .iter()
            .find(|(span, ..)| span.contains(&address))
            .or(is_exiting.then_some(&exiting));
        Field {
            offset: known.map_or(address & !7, |it| it.0.start).wrapping_sub(self.start) as i64,
            name: known.map(|it| it.1.to_owned()),
            about: known.map(|it| it.2.to_owned()),
            by_kernel,
        }
    }
}
