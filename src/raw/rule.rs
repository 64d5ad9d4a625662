//! The rules that a request can break, in words.

macro_rules! rules {
    ($($rule:ident: $text:literal,)*) => {
        #[derive(Clone, Copy)]
        pub(crate) enum Rule { $($rule),* }

        /// In the order of [`Rule`].
        pub(super) const TEXTS: &[&str] = &[$($text),*];
    };
}

rules! {
    NotASignal: "the exit signal must be 0 or a signal's number, up to 64",
    SignalInFlags: "clone3 takes the exit signal in exit_signal, not among the flags",
    Detached: "clone3 does not take CLONE_DETACHED",
    SignalOfThread: "clone3 takes no exit signal with CLONE_THREAD or CLONE_PARENT",
    HalfAStack: "clone3 needs both an address and a size for the stack, or neither",
    PidfdAndTid: "CLONE_PIDFD and CLONE_PARENT_SETTID cannot store to the same word",
    MountsAndFs: "CLONE_NEWNS cannot go with CLONE_FS: the root would lie in another namespace",
    UsersAndFs: "CLONE_NEWUSER cannot go with CLONE_FS: the child could change its creator's root",
    ThreadAlone: "CLONE_THREAD needs CLONE_SIGHAND: the threads of a process share its handlers",
    SighandAlone: "CLONE_SIGHAND needs CLONE_VM: a handler is an address in memory",
    SiblingOfInit: "the init process of a pid namespace cannot use CLONE_PARENT",
    ThreadAndUsers: "CLONE_THREAD cannot go with CLONE_NEWUSER: a process has one user namespace",
    ThreadAndPids: "CLONE_THREAD cannot go with CLONE_NEWPID: a process has one pid namespace",
    ThreadAfterUnshare: "CLONE_THREAD cannot follow an unshare or setns of the pid namespace",
    PidfdAndDetached: "CLONE_PIDFD cannot go with CLONE_DETACHED",
    IpcAndSysvsem: "CLONE_NEWIPC cannot go with CLONE_SYSVSEM: the semaphores would be out of reach",
    PidfdOfThread: "CLONE_PIDFD cannot go with CLONE_THREAD before Linux 6.9",
    NoUserNamespace: "CLONE_NEWUSER is not allowed to this process",
    NoPrivilege: "a new namespace needs CAP_SYS_ADMIN, or CLONE_NEWUSER beside it",
    BareFlags: "a bare thread needs CLONE_VM, CLONE_SIGHAND and CLONE_THREAD",
    StackTooLarge: "the stack and its zones together are larger than the address space",
}
