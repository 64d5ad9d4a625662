//! The steps in a thread's life: what each is called, and why it is needed.

macro_rules! steps {
    ($($kind:ident $name:literal $why:literal)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum StepKind {
            $(#[doc = $why] $kind,)*
        }

        impl StepKind {
            /// The first step of that name. Those that share one differ only in their sentence.
            pub fn named(name: &str) -> Option<Self> {
                [$(Self::$kind),*].into_iter().find(|kind| kind.name() == name)
            }

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)*
                }
            }

            /// One sentence.
            pub fn why(self) -> &'static str {
                match self {
                    $(Self::$kind => $why,)*
                }
            }
        }
    };
}

steps! {
    CheckLibc "check libc"
        "Once: make sure that the libc's private layout is the one expected."
    PrepareLibc "prepare libc"
        "Once: setuid must reach every thread, so glibc claims a signal."
    PrepareMusl "prepare libc"
        "Once: musl lets in its own two signals, and turns its locks on."
    MakeKey "make key"
        "Once: std takes a key, whose destructor will drop its thread-locals."
    WatchStack "watch stack"
        "Once: a fault handler tells a stack overflow from any other crash."
    ProbeGuards "probe guards"
        "Once: ask whether the kernel can guard pages without a new mapping."
    CheckSandbox "check sandbox"
        "Under seccomp a thread may be allowed to schedule only itself."
    MapStack "map stack"
        "The kernel gives a thread no stack, so its creator maps one."
    ReuseStack "reuse stack"
        "An earlier thread left its stack in a cache, so nothing is mapped."
    UseGivenStack "use given stack"
        "The program brought a stack, so libc maps none and guards none."
    GuardStack "guard stack"
        "Pages that fault keep an overflow out of the memory next door."
    CloseZones "guard stack"
        "An overflow into the yellow zone can be caught. The red one is fatal."
    BuildControlBlock "build control block"
        "errno, malloc and every thread-local need memory of the thread's own."
    BlockSignals "block signals"
        "The child inherits the mask, and no handler may run in it yet."
    Clone "clone"
        "The one call that makes a thread; its flags say what the two share."
    ListThread "list thread"
        "musl's list of threads has the child now, and is unlocked again."
    RestoreSignals "restore signals"
        "The creator had blocked them only for the child's sake."
    SetAffinity "set affinity"
        "The child is put on its CPUs before it runs its function."
    SetPolicy "set policy"
        "The child gets its scheduling policy before it runs its function."
    SetNice "set nice"
        "The child gets its priority before it runs its function."
    ReleaseChild "release child"
        "The attributes are dealt with, so libc stops holding the child back."
    AwaitInitialized "await initialized"
        "Handshake: the creator sleeps until the child has set itself up."
    Start "start"
        "Handshake: the creator marks the child RUNNABLE and wakes it."
    Join "join"
        "Only the kernel knows when the stack is free: sleep on the tid word."
    JoinOnMusl "join"
        "Sleep until the child says that it is done, and then until it is gone."
    FreeStack "free stack"
        "Nothing stands on the stack any more, and no cache keeps it."

    AwaitAttributes "await attributes"
        "libc holds the child back while its creator sets its CPUs or policy."
    RegisterRseq "register rseq"
        "The kernel keeps the current CPU's number here, for sched_getcpu."
    RegisterRobustList "register robust list"
        "If the thread dies holding a robust mutex, the kernel frees it."
    RegisterTidWord "register tid word"
        "Without CLONE_CHILD_CLEARTID the thread must name the word itself."
    UnblockSignals "unblock signals"
        "The thread is whole now, so handlers may run in it."
    CreateArena "create malloc arena"
        "The first malloc reserves a heap, so that threads need not share one."
    FindStack "find stack"
        "pthread_getattr_np, which finds the stack, also reads the CPU set."
    LearnTid "learn tid"
        "The thread asks which id the kernel has given it."
    SetSignalStack "set signal stack"
        "The stack may be full when a signal comes, so handlers get another."
    SetHotSpotSignals "set HotSpot's signals"
        "The JVM turns faults into exceptions and suspends threads by signal."
    AnnounceInitialized "announce initialized"
        "Handshake: the child marks itself INITIALIZED and wakes its creator."
    AwaitStart "await start"
        "Handshake: the child sleeps until its creator lets it run."
    CreateGuardZones "create guard zones"
        "HotSpot's red, yellow and reserved zones make a StackOverflowError."
    SetName "set name"
        "ps, top and debuggers show the name that the kernel has."
    Run "run"
        "The thread's own function: all the rest is there for this."
    RemoveGuardZones "remove guard zones"
        "HotSpot gives up its zones before the libc takes the stack back."
    DropSignalStack "drop signal stack"
        "The kernel must forget the signal stack before it is freed."
    ShutOutSignals "shut out signals"
        "The thread is being taken apart, so no handler may run in it."
    TrimStack "trim stack"
        "The stack goes to a cache, which should not hold on to its pages."
    WakeJoiner "wake joiner"
        "musl has no tid word for each thread, so the child does this itself."
    Exit "exit"
        "This ends one thread, where exit_group would end them all."
    ClearTidWord "clear tid word"
        "The kernel zeroes the word and wakes whoever sleeps on it."
    UnlockThreadList "unlock thread list"
        "musl exits with its list locked. The kernel zeroes that lock for it."

    GrowHeap "grow heap"
        "malloc needs more room for the thread's bookkeeping."
    ShrinkHeap "shrink heap"
        "malloc gives back pages that it no longer needs."
    Lock "lock"
        "Both threads wanted the same lock at the same moment."
    Other "other"
        "A call that rawthread has no name for."
}

impl StepKind {
    /// Whether the child takes this step after its function has returned.
    pub fn follows_run(self) -> bool {
        (Self::RemoveGuardZones..=Self::UnlockThreadList).contains(&self) || self == Self::FreeStack
    }

    /// Whether the step shows in the other lane, by starting or waking that thread.
    pub fn crosses_lanes(self) -> bool {
        use StepKind::*;
        matches!(self, Clone | ReleaseChild | WakeJoiner | AnnounceInitialized | Start)
            || self.ends_child()
    }

    /// Whether the child is gone after this step.
    pub fn ends_child(self) -> bool {
        matches!(self, Self::ClearTidWord | Self::UnlockThreadList)
    }

    /// Whether this is one of the four steps by which a thread is made now and started later.
    pub fn is_handshake(self) -> bool {
        use StepKind::*;
        matches!(self, AwaitInitialized | AnnounceInitialized | AwaitStart | Start)
    }

    /// Whether the thread sleeps in this step, until the other one wakes it.
    pub fn sleeps(self) -> bool {
        use StepKind::*;
        matches!(self, AwaitInitialized | AwaitStart | AwaitAttributes | Join | JoinOnMusl)
    }
}
