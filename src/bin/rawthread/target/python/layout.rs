//! Where each release of CPython keeps what we read, in a 64-bit build.
//!
//! The offsets are those of its headers, `Include/cpython` and `Include/internal`, and stay the
//! same through the patches of a release. A build without the GIL has a longer header on each
//! object, so the fields of objects are counted from the end of that header.

use anyhow::{Context, Result, bail};

use crate::event::Memory;
use crate::target::bounded::{number, pointer};

#[derive(Clone, Copy)]
pub struct Layout {
    /// The 12 of 3.12.
    pub minor: u8,
    pub has_gil: bool,
    pub first_interpreter: u64,
    pub next_interpreter: u64,
    pub first_thread: u64,
    pub thread_id: u64,
    pub thread_frame: u64,
    pub frame: FrameLayout,
    pub code: CodeLayout,
    /// Where a class has the names of its objects' attributes.
    pub class_keys: u64,
}

#[derive(Clone, Copy)]
pub struct FrameLayout {
    pub caller: u64,
    pub code: u64,
    pub instruction: u64,
    pub locals: u64,
}

#[derive(Clone, Copy)]
pub struct CodeLayout {
    pub file: u64,
    pub name: u64,
    pub first_line: u64,
    pub lines: u64,
    pub instructions: u64,
}

const V3_10: Layout = Layout {
    minor: 10,
    has_gil: true,
    first_interpreter: 32,
    next_interpreter: 0,
    first_thread: 8,
    thread_id: 176,
    thread_frame: 24,
    frame: FrameLayout { caller: 24, code: 32, instruction: 96, locals: 352 },
    code: CodeLayout { file: 88, name: 96, first_line: 24, lines: 104, instructions: 0 },
    class_keys: 856,
};
const V3_11: Layout = Layout {
    minor: 11,
    first_interpreter: 40,
    first_thread: 16,
    thread_id: 152,
    thread_frame: 56,
    frame: FrameLayout { caller: 48, code: 32, instruction: 56, locals: 72 },
    code: CodeLayout { file: 96, name: 104, first_line: 56, lines: 120, instructions: 168 },
    ..V3_10
};
const V3_12: Layout = Layout {
    minor: 12,
    first_thread: 72,
    thread_id: 136,
    frame: FrameLayout { caller: 8, code: 0, ..V3_11.frame },
    code: CodeLayout { first_line: 52, instructions: 176, ..V3_11.code },
    class_keys: 864,
    ..V3_11
};
const V3_13: Layout = Layout {
    minor: 13,
    thread_id: 152,
    thread_frame: 72,
    code: CodeLayout { instructions: 184, ..V3_12.code },
    ..V3_12
};
const V3_14: Layout = Layout {
    minor: 14,
    frame: FrameLayout { locals: 80, ..V3_13.frame },
    code: CodeLayout { instructions: 192, ..V3_13.code },
    ..V3_13
};
const V3_15: Layout = Layout { minor: 15, thread_id: 176, class_keys: 872, ..V3_14 };

impl Layout {
    /// `version` is the address of `Py_Version`, which is exported from 3.11.
    pub fn find(memory: &impl Memory, runtime: u64, version: Option<u64>) -> Result<Self> {
        const UNREADABLE: &str = "its memory cannot be read";
        let Some(version) = version else { return Ok(V3_10) };
        let version = number(memory, version, 4).context(UNREADABLE)? as u32;
        let layout = match version.to_be_bytes() {
            [3, 11, ..] => return Ok(V3_11),
            [3, 12, ..] => return Ok(V3_12),
            [3, 13, ..] => V3_13,
            [3, 14, ..] => V3_14,
            [3, 15, ..] => V3_15,
            [major, minor, ..] => bail!("it is {major}.{minor}, and we know 3.10 to 3.15"),
        };
        // From 3.13 the runtime begins with `_Py_DebugOffsets`, which has those that vary by build.
        let slot = |index: u64| pointer(memory, runtime + index * 8).context(UNREADABLE);
        Ok(Self {
            has_gil: slot(2)? == 0,
            first_interpreter: slot(5)?,
            next_interpreter: slot(8)?,
            first_thread: slot(9)?,
            ..layout
        })
    }

    /// The size of `PyObject`, whose last word is the object's type.
    pub fn header(&self) -> u64 {
        if self.has_gil { 16 } else { 32 }
    }
}
