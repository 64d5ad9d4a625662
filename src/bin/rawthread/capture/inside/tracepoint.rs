//! The kernel's tracepoints, as tracefs describes them, and the names of the kernel's functions.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::c_long;
use std::fs;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use linux_raw_sys::general::{FSMOUNT_CLOEXEC, FSOPEN_CLOEXEC, fsconfig_command};
use nix::errno::Errno;
use nix::sys::utsname::uname;

pub struct Tracefs {
    events: PathBuf,
    _mount: Option<OwnedFd>,
}

pub struct Tracepoint {
    pub id: u64,
    /// Where each field lies in a record.
    fields: HashMap<String, Range<usize>>,
}

impl Tracefs {
    /// Where the machine has not mounted it, we get a mount that is attached to no folder. No other
    /// process sees that one, and it goes with its descriptor.
    pub fn open() -> Result<Self> {
        let usual = ["/sys/kernel/tracing/events", "/sys/kernel/debug/tracing/events"];
        if let Some(events) = usual.map(PathBuf::from).into_iter().find(|it| it.exists()) {
            return Ok(Self { events, _mount: None });
        }
        // Before Linux 6.0, a new mount resets the owner and mode of every other.
        let release = uname()?.release().to_string_lossy().into_owned();
        ensure!(!release.starts_with("5."), "tracefs is not mounted at /sys/kernel/tracing");
        let own = |result: c_long| -> nix::Result<OwnedFd> {
            let descriptor = Errno::result(result)? as RawFd;
            // SAFETY: each call that this is given returns a new descriptor.
            Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
        };
        // SAFETY: the only pointer is to a C string.
        let mount = || unsafe {
            let context =
                own(libc::syscall(libc::SYS_fsopen, c"tracefs".as_ptr(), FSOPEN_CLOEXEC))?;
            let (fd, create) = (context.as_raw_fd(), fsconfig_command::FSCONFIG_CMD_CREATE as u32);
            Errno::result(libc::syscall(libc::SYS_fsconfig, fd, create, 0_usize, 0_usize, 0))?;
            own(libc::syscall(libc::SYS_fsmount, fd, FSMOUNT_CLOEXEC, 0))
        };
        let mount = mount().context("cannot read tracefs")?;
        let events = format!("/proc/self/fd/{}/events", mount.as_raw_fd()).into();
        Ok(Self { events, _mount: Some(mount) })
    }

    /// `name` is such as `kmem/kmalloc`.
    pub fn tracepoint(&self, name: &str) -> Result<Tracepoint> {
        let format = fs::read_to_string(self.events.join(name).join("format"));
        let tracepoint = format.map(|format| Tracepoint::parse(&format));
        tracepoint?.with_context(|| format!("cannot make sense of the tracepoint {name}"))
    }
}

impl Tracepoint {
    /// A field's line reads `field:size_t bytes_req; offset:32; size:8; signed:0;`.
    fn parse(format: &str) -> Option<Self> {
        let field = |line: &str| {
            let mut values = line.trim().strip_prefix("field:")?.split(';');
            let name = values.next()?.rsplit(' ').next()?;
            let mut number = || values.next()?.rsplit(':').next()?.parse::<usize>().ok();
            let (offset, size) = (number()?, number()?);
            Some((name.to_owned(), offset..offset + size))
        };
        let id = format.lines().find_map(|line| line.strip_prefix("ID: "))?.parse().ok()?;
        Some(Self { id, fields: format.lines().filter_map(field).collect() })
    }

    pub fn number(&self, record: &[u8], field: &str) -> Option<u64> {
        let bytes = record.get(self.fields.get(field)?.clone())?;
        Some(bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// The field holds the string's offset, and above that its length.
    pub fn string(&self, record: &[u8], field: &str) -> Option<String> {
        let place = self.number(record, field)? as usize;
        let bytes = record.get(place & 0xffff..)?.get(..(place >> 16).checked_sub(1)?)?;
        Some(String::from_utf8_lossy(bytes).into_owned())
    }
}

/// The kernel's functions, in the order of their addresses.
pub struct Kallsyms {
    text: String,
    functions: Vec<(u64, usize)>,
}

impl Kallsyms {
    pub fn read() -> Result<Self> {
        /// A line reads `ffffffff81000000 T name`.
        const NAME: usize = 19;
        let text = fs::read_to_string("/proc/kallsyms").context("cannot read /proc/kallsyms")?;
        let (mut functions, mut offset) = (Vec::new(), 0);
        for line in text.split_inclusive('\n') {
            if let Some(" t " | " T " | " W ") = line.get(16..NAME) {
                functions.push((u64::from_str_radix(&line[..16], 16)?, offset + NAME));
            }
            offset += line.len();
        }
        functions.sort();
        ensure!(functions.last().is_some_and(|it| it.0 != 0), "/proc/kallsyms hides its addresses");
        Ok(Self { text, functions })
    }

    /// Without what the compiler or a macro has added, as in `mas_alloc.constprop.0`.
    pub fn name(&self, address: u64) -> Option<&str> {
        let index =
            self.functions.partition_point(|&(start, _)| start <= address).checked_sub(1)?;
        let name = self.text[self.functions[index].1..].split(['.', '\t', '\n']).next()?;
        Some(name.trim_end_matches("_noprof"))
    }
}
