//! The flags of `clone`. A thread and a process differ only in which of these they are made with.
//!
//! They are those of Linux's `include/uapi/linux/sched.h`, and `copy_process` in `kernel/fork.c` acts on them.

use linux_raw_sys::general as linux;

bitflags::bitflags! {
    /// What a new task shares with its creator, and what the kernel does for it.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct CloneFlags: u32 {
        /// Share the address space.
        const VM = linux::CLONE_VM;
        /// Share the working directory, the root and the umask.
        const FS = linux::CLONE_FS;
        /// Share the table of file descriptors.
        const FILES = linux::CLONE_FILES;
        /// Share signal handlers. Needs `VM`.
        const SIGHAND = linux::CLONE_SIGHAND;
        /// Join the creator's thread group: one pid, one exit. Needs `SIGHAND`.
        const THREAD = linux::CLONE_THREAD;
        /// Share System V semaphore undo records. Without it, the thread's `SEM_UNDO` operations
        /// are undone when it exits, while the process still relies on them.
        const SYSVSEM = linux::CLONE_SYSVSEM;
        /// Give the thread its own thread pointer. Without it, `errno`, malloc's cache and every
        /// other thread-local are its creator's.
        const SETTLS = linux::CLONE_SETTLS;
        /// Store the new tid before either thread goes on. Without it, the child may run before
        /// anyone has written its tid down.
        const PARENT_SETTID = linux::CLONE_PARENT_SETTID;
        /// Clear a word and wake its futex when the thread is gone. Without it, nothing says when
        /// the stack may be reused, unless the thread asks with `set_tid_address`.
        const CHILD_CLEARTID = linux::CLONE_CHILD_CLEARTID;
        /// Store the new tid at `child_tid`, in the child's memory.
        const CHILD_SETTID = linux::CLONE_CHILD_SETTID;
        /// Give the creator a descriptor for the new task. With `THREAD`, from Linux 6.9.
        const PIDFD = linux::CLONE_PIDFD;
        /// Make the new process a sibling of its creator.
        const PARENT = linux::CLONE_PARENT;
        /// Suspend the creator until the child exits or executes a program.
        const VFORK = linux::CLONE_VFORK;
        /// Share the context that the disk scheduler goes by.
        const IO = linux::CLONE_IO;
        /// Have the creator's tracer trace the child too.
        const PTRACE = linux::CLONE_PTRACE;
        /// Keep a tracer from demanding that.
        const UNTRACED = linux::CLONE_UNTRACED;
        /// Once meant a thread that sends no signal at its end. `clone` ignores it, and `clone3` refuses it.
        const DETACHED = linux::CLONE_DETACHED;
        /// A new namespace of mounts.
        const NEWNS = linux::CLONE_NEWNS;
        /// A new namespace for the host's name.
        const NEWUTS = linux::CLONE_NEWUTS;
        /// A new namespace of System V objects and message queues.
        const NEWIPC = linux::CLONE_NEWIPC;
        /// A new namespace of users, in which the child has every capability.
        const NEWUSER = linux::CLONE_NEWUSER;
        /// A new namespace of pids, in which the child is 1.
        const NEWPID = linux::CLONE_NEWPID;
        /// A new namespace of network devices and ports.
        const NEWNET = linux::CLONE_NEWNET;
        /// A new namespace of cgroups.
        const NEWCGROUP = linux::CLONE_NEWCGROUP;
    }

    /// The flags for which [`clone`](super::clone) has no room, and that only [`clone3`](super::clone3) takes.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct Clone3Flags: u64 {
        /// A new namespace for the monotonic and boot clocks.
        const NEWTIME = linux::CLONE_NEWTIME as u64;
        /// Give each signal that has a handler its default action. It cannot go with `SIGHAND`.
        const CLEAR_SIGHAND = linux::CLONE_CLEAR_SIGHAND;
        /// Begin in the [`cgroup`](super::CloneArgs::cgroup) that the arguments name.
        const INTO_CGROUP = linux::CLONE_INTO_CGROUP;
    }
}

impl CloneFlags {
    /// The five flags that make a thread.
    pub const MINIMAL: Self =
        Self::VM.union(Self::FS).union(Self::FILES).union(Self::SIGHAND).union(Self::THREAD);

    /// Those and the four that make it a usable one: what `pthread_create` passes.
    pub const USABLE: Self = Self::MINIMAL
        .union(Self::SYSVSEM)
        .union(Self::SETTLS)
        .union(Self::PARENT_SETTID)
        .union(Self::CHILD_CLEARTID);
}
