//! What a thread's `status` file says that bears on its limits.

use std::path::Path;

use super::files::each_line;

/// Sizes are in bytes.
#[derive(Default)]
pub(super) struct Status {
    pub(super) pid: u64,
    pub(super) real_user: Option<u64>,
    pub(super) threads: u64,
    pub(super) mapped: u64,
    pub(super) writable: u64,
    pub(super) locked: u64,
    /// The effective ones, a bit each.
    pub(super) capabilities: u64,
    pub(super) has_seccomp_filter: bool,
    /// How many pid namespaces it is in, counting from the one that `/proc` was mounted for.
    pub(super) pid_namespaces: usize,
}

impl Status {
    pub(super) fn read(file: impl AsRef<Path>) -> Option<Self> {
        let mut status = Self::default();
        each_line(file, |line| _ = status.take(line))?;
        Some(status)
    }

    fn take(&mut self, line: &[u8]) -> Option<()> {
        let (name, values) = str::from_utf8(line).ok()?.split_once(':')?;
        let first = values.split_whitespace().next()?;
        let number = || first.parse::<u64>().ok();
        match name {
            "Tgid" => self.pid = number()?,
            "Uid" => self.real_user = number(),
            "Threads" => self.threads = number()?,
            "VmSize" => self.mapped = number()? << 10,
            "VmData" => self.writable = number()? << 10,
            "VmLck" => self.locked = number()? << 10,
            "CapEff" => self.capabilities = u64::from_str_radix(first, 16).ok()?,
            "Seccomp" => self.has_seccomp_filter = number()? == libc::SECCOMP_MODE_FILTER.into(),
            "NSpid" => self.pid_namespaces = values.split_whitespace().count(),
            _ => {}
        }
        Some(())
    }
}
