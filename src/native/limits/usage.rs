//! What the kernel shows of its limits, and of how much of each is taken.

use std::ffi::c_int;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{iter, mem, ptr};

use linux_raw_sys::general::{CAP_IPC_LOCK, CAP_SYS_ADMIN, CAP_SYS_RESOURCE};
use rustix::io::Errno;
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect, munmap};

use crate::raw::page_size;

/// Not `/proc/self`: the main thread may have ended, and each has its own cgroup and capabilities.
const STATUS: &str = "/proc/thread-self/status";

pub(super) fn resource_limit(resource: c_int) -> Option<u64> {
    // SAFETY: zeroes are a valid `rlimit`, and the call stores one.
    let limit = unsafe {
        let mut limit: libc::rlimit = mem::zeroed();
        (libc::getrlimit(resource as _, &mut limit) == 0).then_some(limit.rlim_cur)
    };
    limit.filter(|limit| *limit != libc::RLIM_INFINITY)
}

pub(super) fn number_in(file: impl AsRef<Path>) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

/// The word after `name` in `file`, which may also hold a thread's name that is not UTF-8.
fn field(file: &str, name: &str) -> Option<String> {
    let text = fs::read(file).ok()?;
    let text = String::from_utf8_lossy(&text);
    let rest = text.lines().find_map(|line| line.strip_prefix(name))?;
    rest.split_whitespace().next().map(str::to_owned)
}

fn bytes(file: &str, name: &str) -> Option<u64> {
    Some(1024 * field(file, name)?.parse::<u64>().ok()?)
}

/// A size of this process, such as `VmSize:`. Not read into the heap, which at a limit may be full.
pub(super) fn own_bytes(name: &str) -> Option<u64> {
    let mut text = [0; 4096];
    let length = File::open(STATUS).ok()?.read(&mut text).ok()?;
    let mut lines = text[..length].split(|&byte| byte == b'\n');
    let rest = lines.find_map(|line| line.strip_prefix(name.as_bytes()))?;
    Some(1024 * str::from_utf8(rest).ok()?.trim().strip_suffix(" kB")?.parse::<u64>().ok()?)
}

/// Capabilities in any user namespace but the first lift no limit.
fn has_any(capabilities: u64) -> bool {
    /// The inode number that the kernel gives the first.
    const FIRST: u64 = 0xefff_fffd;
    let effective = || u64::from_str_radix(&field(STATUS, "CapEff:")?, 16).ok();
    // A kernel without user namespaces has no such file.
    fs::metadata("/proc/thread-self/ns/user").map_or(true, |it| it.ino() == FIRST)
        && effective().is_some_and(|effective| effective & capabilities != 0)
}

pub(super) fn may_lock_any_amount() -> bool {
    has_any(1 << CAP_IPC_LOCK)
}

fn real_user() -> u32 {
    // SAFETY: getuid has no preconditions.
    unsafe { libc::getuid() }
}

/// User 0 of a namespace may be anyone. The machine's root is whoever owns `/proc`.
pub(super) fn may_have_any_number_of_threads() -> bool {
    /// How a namespace shows every user that it has no number for.
    const UNMAPPED: u32 = 65534;
    let root = fs::metadata("/proc").map_or(0, |it| it.uid());
    (root == real_user() && root != UNMAPPED) || has_any(1 << CAP_SYS_RESOURCE | 1 << CAP_SYS_ADMIN)
}

/// One `stat` for each process: its `task` folder belongs to its effective user, and has a link for
/// each thread. Only the `status` file has the real user, and it is far slower to read.
pub(super) fn user_threads() -> Option<u64> {
    let (user, own) = (real_user(), fs::read_link("/proc/self").ok()?);
    let threads = |process: fs::DirEntry| {
        let name =
            Some(process.file_name()).filter(|it| it.as_encoded_bytes()[0].is_ascii_digit())?;
        let tasks = fs::metadata(process.path().join("task")).ok()?;
        (tasks.uid() == user || name == own.as_os_str()).then(|| tasks.nlink().saturating_sub(2))
    };
    Some(fs::read_dir("/proc").ok()?.flatten().filter_map(threads).sum())
}

pub(super) fn own_threads() -> Option<u64> {
    field(STATUS, "Threads:")?.parse().ok()
}

/// From "0.10 0.20 0.30 runnable/all last".
pub(super) fn system_threads() -> Option<u64> {
    fs::read_to_string("/proc/loadavg").ok()?.split(['/', ' ']).nth(4)?.parse().ok()
}

/// `pids.max` and `pids.current` of the cgroup, or of the ancestor with the least room.
pub(super) fn tightest_cgroup() -> Option<(u64, u64)> {
    let groups = fs::read_to_string("/proc/thread-self/cgroup").ok()?;
    let limits = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let root = match controllers {
            "" => Path::new("/sys/fs/cgroup"),
            _ if controllers.split(',').any(|it| it == "pids") => Path::new("/sys/fs/cgroup/pids"),
            _ => return None,
        };
        Some(Path::new(group).ancestors().filter_map(move |group| {
            let number = |file| number_in(root.join(group).join(file));
            Some((number("pids.max")?, number("pids.current")?))
        }))
    });
    limits.flatten().min_by_key(|(value, used)| value.saturating_sub(*used))
}

/// Under strict overcommit: the limit, and what is promised or is kept back from this process.
pub(super) fn commitments() -> Option<(u64, u64)> {
    let setting = |name| number_in(Path::new("/proc/sys/vm").join(name));
    setting("overcommit_memory").filter(|mode| *mode == 2)?;
    let for_root = if has_any(1 << CAP_SYS_ADMIN) { 0 } else { setting("admin_reserve_kbytes")? };
    let for_others = (1024 * setting("user_reserve_kbytes")?).min(own_bytes("VmSize:")? / 32);
    let used = bytes("/proc/meminfo", "Committed_AS:")? + 1024 * for_root + for_others;
    Some((bytes("/proc/meminfo", "CommitLimit:")?, used))
}

/// Line by line: at the limit there is no mapping left to read it all into.
pub(super) fn own_mappings() -> Option<u64> {
    let mut maps = BufReader::with_capacity(4096, File::open("/proc/thread-self/maps").ok()?);
    Some(iter::from_fn(|| maps.skip_until(b'\n').ok().filter(|&length| length > 0)).count() as u64)
}

/// How many more mappings fit, if that is fewer than `wanted`. It makes them, since counting those
/// that exist takes tens of milliseconds at the limit.
pub(super) fn mappings_left(wanted: usize) -> Option<u64> {
    let page = page_size();
    // A shared mapping never merges with a neighbour, so removing it cannot need one more.
    let made = with_scratch(wanted * page, MapFlags::SHARED, |start| {
        let split = |index: &usize| {
            let access = [MprotectFlags::READ, MprotectFlags::empty()][(index - 1) % 2];
            let rest = start.wrapping_byte_add(index * page);
            // SAFETY: the pages are the end of the scratch mapping.
            unsafe { mprotect(rest, (wanted - index) * page, access) != Err(Errno::NOMEM) }
        };
        1 + (1..wanted).take_while(split).count()
    });
    match made {
        Ok(made) => (made < wanted).then_some(made as u64),
        Err(errno) => (errno == Errno::NOMEM).then_some(0),
    }
}

/// Whether `mlockall` has new mappings locked, and one of `bytes` would pass the limit on that.
pub(super) fn is_too_much_to_lock(bytes: usize) -> bool {
    with_scratch(bytes, MapFlags::PRIVATE, |_| ()) == Err(Errno::AGAIN)
}

/// Calls `f` with a mapping that takes no memory.
fn with_scratch<T>(
    bytes: usize,
    flags: MapFlags,
    f: impl FnOnce(*mut std::ffi::c_void) -> T,
) -> Result<T, Errno> {
    let flags = flags | MapFlags::NORESERVE;
    // SAFETY: the kernel picks a place that is free.
    let start = unsafe { mmap_anonymous(ptr::null_mut(), bytes, ProtFlags::empty(), flags) }?;
    let result = f(start);
    // SAFETY: nothing lives there.
    unsafe { munmap(start, bytes) }.map(|()| result)
}
