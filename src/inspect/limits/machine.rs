//! The limits that are the machine's, as far as our own namespaces show them.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::files::{number_in, processes};
use super::limit::{Limit, LimitKind};
use super::status::Status;

/// Not `/proc/self`: the main thread may have ended, and each has its own cgroup and capabilities.
pub(super) const OWN_FOLDER: &str = "/proc/thread-self";
pub(super) const OWN_STATUS: &str = "/proc/thread-self/status";
pub(super) const MAX_MAP_COUNT: &str = "/proc/sys/vm/max_map_count";

/// What one stack can take, with a little for those that other threads have let go since.
pub const SPARE_MAPPINGS: u64 = 16;

/// A kind of namespace, by the inode number that the kernel gives the first of its kind.
#[derive(Clone, Copy, Debug)]
#[repr(u64)]
pub enum Namespace {
    /// It hides the cgroups above its own.
    Cgroup = 0xefff_fffb,
    /// It hides the processes outside it.
    Pid = 0xefff_fffc,
    /// Its capabilities lift no limit.
    User = 0xefff_fffd,
}

impl Namespace {
    /// Whether the caller is in one of this kind, other than the machine's first.
    pub fn is_nested(self) -> bool {
        self.is_nested_for(OWN_FOLDER.as_ref())
    }

    pub(super) fn is_nested_for(self, folder: &Path) -> bool {
        match self.of(folder) {
            Ok(inode) => inode != self as u64,
            // A kernel without this kind has no such file.
            Err(error) => error != ErrorKind::NotFound,
        }
    }

    fn of(self, folder: &Path) -> Result<u64, ErrorKind> {
        let file = match self {
            Self::Cgroup => "ns/cgroup",
            Self::Pid => "ns/pid",
            Self::User => "ns/user",
        };
        fs::metadata(folder.join(file)).map(|it| it.ino()).map_err(|error| error.kind())
    }
}

/// Whether the `kernel.pid_max` that we can read is only our namespace's. From Linux 6.14 each has
/// its own. A thread needs an id in every one around it too, and their limits are out of sight.
pub fn is_pid_max_nested() -> bool {
    let release = || {
        let text = fs::read_to_string("/proc/sys/kernel/osrelease").ok()?;
        let mut numbers = text.split(|it: char| !it.is_ascii_digit()).map(str::parse::<u32>);
        Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
    };
    Namespace::Pid.is_nested() && release() >= Some((6, 14))
}

/// `vm.max_map_count`, for a process that is known to have room for just `room` more mappings.
pub fn mappings_with_room(room: u64) -> Option<Limit> {
    let value = number_in(MAX_MAP_COUNT)?;
    Some(Limit { kind: LimitKind::Mappings, value, used: value.saturating_sub(room) })
}

/// From "0.10 0.20 0.30 runnable/all last". No namespace hides any of them.
pub(super) fn all_threads() -> Option<u64> {
    fs::read_to_string("/proc/loadavg").ok()?.split(['/', ' ']).nth(4)?.parse().ok()
}

/// The threads that count against the `kernel.pid_max` that we can read.
pub(super) fn ids_in_use() -> Option<u64> {
    if !is_pid_max_nested() {
        return all_threads();
    }
    let shows_outsiders = Status::read(OWN_STATUS)?.pid_namespaces > 1;
    let own = Namespace::Pid.of(OWN_FOLDER.as_ref());
    let inside = processes()?.filter(|it| !shows_outsiders || Namespace::Pid.of(it) == own);
    Some(inside.filter_map(|process| owner_and_threads(&process)).map(|(_, threads)| threads).sum())
}

/// The threads that `RLIMIT_NPROC` counts: those whose real user is `user`.
pub(super) fn threads_of_real_user(user: u64) -> Option<u64> {
    let all = processes()?.filter_map(|process| Status::read(process.join("status")));
    Some(all.filter(|status| status.real_user == Some(user)).map(|status| status.threads).sum())
}

/// Nearly the same, and far quicker. It leaves out process `except`.
pub(super) fn threads_of_effective_user(user: u64, except: u64) -> Option<u64> {
    let except = except.to_string();
    let others = processes()?.filter(|process| !process.ends_with(&except));
    let counts = others.filter_map(|process| owner_and_threads(&process));
    Some(counts.filter(|&(owner, _)| owner == user).map(|(_, threads)| threads).sum())
}

/// A process's `task` folder belongs to its effective user, and has a link for each thread.
fn owner_and_threads(process: &Path) -> Option<(u64, u64)> {
    let tasks = fs::metadata(process.join("task")).ok()?;
    Some((tasks.uid().into(), tasks.nlink().saturating_sub(2)))
}

/// User 0 of a namespace may be anyone. The machine's root is whoever owns `/proc`.
pub(super) fn is_root(user: u64) -> bool {
    /// How a namespace shows every user that it has no number for.
    const UNMAPPED: u64 = 65534;
    user != UNMAPPED && fs::metadata("/proc").is_ok_and(|it| user == it.uid().into())
}
