//! What a task made with any flags shares with its creator. The task changes each thing, and its
//! creator then looks for the change.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::{env, fs, ptr};

use anyhow::{Context, Result, ensure};
use linux_raw_sys::general::{
    __NR_chdir, __NR_fcntl, __NR_getpid, __NR_getppid, __NR_readlinkat, __NR_semop, AT_FDCWD,
    CLONE_CHILD_CLEARTID, CLONE_CHILD_SETTID, CLONE_PARENT_SETTID, CLONE_PIDFD,
};
use nix::errno::Errno;
use nix::unistd::{getpid, getppid};
use rawthread::raw::{CloneArgs, syscall};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

use super::flag_list::FlagList;
use super::{flags, task};

const NAMESPACES: [(&str, &CStr); 7] = [
    ("mount", c"/proc/thread-self/ns/mnt"),
    ("pid", c"/proc/thread-self/ns/pid"),
    ("user", c"/proc/thread-self/ns/user"),
    ("network", c"/proc/thread-self/ns/net"),
    ("IPC", c"/proc/thread-self/ns/ipc"),
    ("UTS", c"/proc/thread-self/ns/uts"),
    ("cgroup", c"/proc/thread-self/ns/cgroup"),
];

/// What the task writes down, in memory that is shared whatever the flags. Zeroes are a blank one.
struct Notes {
    descriptor: usize,
    pid: usize,
    parent: usize,
    thread_pointer: usize,
    namespaces: [[u8; 32]; NAMESPACES.len()],
    raised_the_semaphore: bool,
    child_word_at_start: u32,
    is_complete: AtomicBool,
    parent_word: AtomicU32,
    child_word: AtomicU32,
}

/// In a tid word that the kernel has not written.
const UNTOUCHED: u32 = u32::MAX;

/// One line for each finding: its subject, a tab, and what was seen.
pub fn observe(list: FlagList) -> Result<String> {
    env::set_current_dir("/")?;
    flags::set_ignored(false);
    // Else the kernel might reap the task before we do.
    // SAFETY: the default action runs none of our code.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    let semaphore = Semaphore::new();
    let notes = shared_notes()?;
    let mut variable = 0;
    // On x86_64 a thread pointer must point at itself.
    let block = AtomicUsize::new(0);
    block.store(block.as_ptr().addr(), SeqCst);

    let arguments = |stack| {
        let mut arguments = CloneArgs::new(list.flags, stack);
        arguments.exit_signal = if list.sigchld { libc::SIGCHLD } else { 0 };
        // SAFETY: the page is mapped, and the task does not exist yet.
        let notes = unsafe { &*notes };
        notes.parent_word.store(UNTOUCHED, SeqCst);
        notes.child_word.store(UNTOUCHED, SeqCst);
        (arguments.parent_tid, arguments.child_tid) =
            (notes.parent_word.as_ptr(), notes.child_word.as_ptr());
        arguments.thread_pointer = block.as_ptr().cast();
        arguments
    };
    let body = || {
        variable = 42;
        // SAFETY: the notes are the task's until it is gone.
        unsafe { change_everything(&mut *notes, semaphore.as_ref()) };
    };
    // SAFETY: the body makes only raw calls.
    let (tid, parent) = match unsafe { task::beside(arguments, body, |tid| (tid, parent_of(tid))) }
    {
        Ok(found) => found,
        Err(error) => return Ok(format!("refused\t{}", flags::refusal(error)?)),
    };
    // SAFETY: the task is gone.
    let notes = unsafe { &*notes };
    ensure!(notes.is_complete.load(SeqCst), "the child died before it was done");
    let mut findings = shared(notes, variable, semaphore.as_ref())?;
    findings.extend(identity(notes, parent.unwrap_or(notes.parent), variable == 42));
    findings.extend(words(notes, list, tid));
    Ok(findings.iter().map(|(subject, seen)| format!("{subject}\t{seen}\n")).collect())
}

/// Blank notes, which last as long as the trial's process.
fn shared_notes() -> Result<*mut Notes> {
    let (size, access) = (size_of::<Notes>(), ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: the kernel picks a place that is free.
    let page = unsafe { mmap_anonymous(ptr::null_mut(), size, access, MapFlags::SHARED) };
    Ok(page.context("cannot map a page")?.cast())
}

/// The task's body.
fn change_everything(notes: &mut Notes, semaphore: Option<&Semaphore>) {
    notes.child_word_at_start = notes.child_word.load(SeqCst);
    // SAFETY: these calls read a constant string at most.
    unsafe {
        _ = syscall(__NR_chdir, [c"/proc".as_ptr() as usize]);
        // Not the lowest number, which the creator's pidfd may have.
        let copy = syscall(__NR_fcntl, [1, libc::F_DUPFD as usize, 50]);
        notes.descriptor = copy.unwrap_or(usize::MAX);
        notes.pid = syscall(__NR_getpid, []).unwrap_or(0);
        notes.parent = syscall(__NR_getppid, []).unwrap_or(0);
    }
    flags::set_ignored(true);
    notes.raised_the_semaphore = semaphore.is_some_and(Semaphore::raise_with_undo);
    notes.thread_pointer = thread_pointer();
    notes.namespaces = namespaces();
    notes.is_complete.store(true, SeqCst);
}

type Finding = (&'static str, String);

fn verdict(subject: &'static str, is_shared: bool, evidence: String) -> Finding {
    (subject, format!("{}: {evidence}", if is_shared { "shared" } else { "its own" }))
}

fn shared(notes: &Notes, variable: i32, semaphore: Option<&Semaphore>) -> Result<Vec<Finding>> {
    let directory = env::current_dir()?;
    // SAFETY: the call only asks.
    let is_open = unsafe { libc::fcntl(notes.descriptor as c_int, libc::F_GETFD) } != -1;
    let is_ignored = flags::is_ignored();
    let undo = semaphore.map(|semaphore| match (notes.raised_the_semaphore, semaphore.value()) {
        (false, _) => (false, "it cannot reach the creator's semaphore"),
        (true, 0) => (false, "it raised a semaphore, and its exit undid that"),
        (true, _) => (true, "it raised a semaphore, and its exit did not undo that"),
    });
    let findings = [
        verdict(
            "memory",
            variable == 42,
            format!("it stored 42, and the creator reads {variable}"),
        ),
        verdict(
            "working directory",
            directory.as_os_str() != "/",
            format!("it went from / to /proc, and the creator is in {}", directory.display()),
        ),
        verdict(
            "descriptors",
            is_open,
            format!(
                "it opened {}, which the creator {}",
                notes.descriptor,
                if is_open { "has too" } else { "lacks" }
            ),
        ),
        verdict(
            "signal handlers",
            is_ignored,
            format!(
                "it ignores SIGUSR1, and the creator {}",
                if is_ignored { "does too" } else { "does not" }
            ),
        ),
    ];
    let undo = undo.map(|(is_shared, seen)| verdict("semaphore undo", is_shared, seen.to_owned()));
    Ok(findings.into_iter().chain(undo).collect())
}

/// In our numbers: a task in a new pid namespace cannot see its parent. A thread may be gone already.
fn parent_of(tid: u32) -> Option<usize> {
    let status = fs::read_to_string(format!("/proc/{tid}/status")).ok()?;
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
    parent.trim().parse().ok().filter(|parent| *parent != 0)
}

fn identity(notes: &Notes, parent: usize, shares_memory: bool) -> [Finding; 4] {
    let own = namespaces();
    let new = (0..own.len()).filter(|&index| own[index] != notes.namespaces[index]);
    let new: Vec<_> = new.map(|index| NAMESPACES[index].0).collect();
    let has_same_pid = notes.pid == getpid().as_raw() as usize && !new.contains(&"pid");
    let pid = format!("it gets {}, and the creator {}", notes.pid, getpid());
    let is_sibling = parent == getppid().as_raw() as usize;
    let parent = format!("{parent}, the creator{}", if is_sibling { "'s parent" } else { "" });
    let locals = match (notes.thread_pointer == thread_pointer(), shares_memory) {
        (true, true) => (true, "it has the creator's thread pointer, and so its errno"),
        (true, false) => (false, "it has the creator's thread pointer, in a copy of the memory"),
        (false, _) => (false, "it has another thread pointer"),
    };
    let namespaces = if new.is_empty() { "all of them".to_owned() } else { new.join(", ") };
    [
        verdict("pid", has_same_pid, pid),
        verdict("parent", is_sibling, parent),
        verdict("thread-locals", locals.0, locals.1.to_owned()),
        verdict("namespaces", new.is_empty(), namespaces),
    ]
}

/// The words that the flags ask the kernel to write.
fn words(notes: &Notes, list: FlagList, tid: u32) -> Vec<Finding> {
    let show = |word| if word == UNTOUCHED { "nothing".to_owned() } else { format!("{word}") };
    let [parent, at_start, at_end] =
        [notes.parent_word.load(SeqCst), notes.child_word_at_start, notes.child_word.load(SeqCst)]
            .map(show);
    let findings = [
        (CLONE_PARENT_SETTID, ("parent's tid word", format!("holds {parent}; the tid is {tid}"))),
        (CLONE_PIDFD, ("pidfd", format!("descriptor {parent}"))),
        (
            CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID,
            ("child's tid word", format!("held {at_start} at its start, {at_end} after its end")),
        ),
    ];
    findings.into_iter().filter(|(flags, _)| list.has(*flags)).map(|(_, finding)| finding).collect()
}

/// Their names, such as `mnt:[4026531841]`. Blank for a kind that the kernel lacks.
fn namespaces() -> [[u8; 32]; NAMESPACES.len()] {
    NAMESPACES.map(|(_, link)| {
        let mut name = [0; 32];
        let arguments =
            [AT_FDCWD as usize, link.as_ptr() as usize, name.as_mut_ptr() as usize, name.len()];
        // SAFETY: the kernel writes no more than the length given.
        _ = unsafe { syscall(__NR_readlinkat, arguments) };
        name
    })
}

fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: it only reads. On x86_64 the first word of the block is the block's address.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, fs:[0]", out(reg) pointer);
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer);
    }
    pointer
}

/// A System V semaphore.
struct Semaphore(c_int);

impl Semaphore {
    /// `None` if the kernel has none to give.
    fn new() -> Option<Self> {
        // SAFETY: the call touches no memory.
        Errno::result(unsafe { libc::semget(libc::IPC_PRIVATE, 1, 0o600) }).ok().map(Self)
    }

    fn raise_with_undo(&self) -> bool {
        let raise = libc::sembuf { sem_num: 0, sem_op: 1, sem_flg: libc::SEM_UNDO as i16 };
        // SAFETY: the kernel reads one operation.
        unsafe { syscall(__NR_semop, [self.0 as usize, &raw const raise as usize, 1]) }.is_ok()
    }

    fn value(&self) -> c_int {
        // SAFETY: this command takes no argument.
        unsafe { libc::semctl(self.0, 0, libc::GETVAL) }
    }
}

impl Drop for Semaphore {
    fn drop(&mut self) {
        // SAFETY: this command takes no argument.
        unsafe { libc::semctl(self.0, 0, libc::IPC_RMID) };
    }
}
