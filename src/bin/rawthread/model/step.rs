//! The steps in a thread's life: what each is called, and why it is needed.

macro_rules! steps {
    ($($kind:ident $name:literal $why:literal)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum StepKind {
            $(#[doc = $why] $kind,)*
        }

        impl StepKind {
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
        "Once: make sure that glibc's private layout is the one expected."
    PrepareLibc "prepare libc"
        "Once: setuid must reach every thread, so glibc claims a signal."
    WatchStack "watch stack"
        "Once: a fault handler tells a stack overflow from any other crash."
    ProbeGuards "probe guards"
        "Once: ask whether the kernel can guard pages without a new mapping."
    MapStack "map stack"
        "The kernel gives a thread no stack, so its creator maps one."
    ReuseStack "reuse stack"
        "An earlier thread left its stack in a cache, so nothing is mapped."
    GuardStack "guard stack"
        "Pages that fault keep an overflow out of the memory next door."
    BuildControlBlock "build control block"
        "errno, malloc and every thread-local need memory of the thread's own."
    BlockSignals "block signals"
        "The child inherits the mask, and no handler may run in it yet."
    Clone "clone"
        "The one call that makes a thread; its flags say what the two share."
    RestoreSignals "restore signals"
        "The creator had blocked them only for the child's sake."
    SetAffinity "set affinity"
        "The child is put on its CPUs before it runs its function."
    SetPolicy "set policy"
        "The child gets its scheduling policy before it runs its function."
    SetNice "set nice"
        "The child gets its priority before it runs its function."
    AwaitInitialized "await initialized"
        "Handshake: the creator sleeps until the child has set itself up."
    Start "start"
        "Handshake: the creator marks the child RUNNABLE and wakes it."
    Join "join"
        "Only the kernel knows when the stack is free: sleep on the tid word."
    FreeStack "free stack"
        "Nothing stands on the stack any more, and no cache keeps it."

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
        "The runtime asks pthread_getattr_np, which also reads the CPU set."
    LearnTid "learn tid"
        "The runtime notes the kernel's id for the thread."
    SetSignalStack "set signal stack"
        "The handler for a stack overflow cannot run on the full stack."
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
        "Thread-locals are gone, so no handler may run here any more."
    TrimStack "trim stack"
        "The stack goes to a cache, which should not hold on to its pages."
    Exit "exit"
        "This ends one thread, where exit_group would end them all."
    ClearTidWord "clear tid word"
        "The kernel zeroes the word and wakes whoever sleeps on it."

    GrowHeap "grow heap"
        "malloc needs more room for the thread's bookkeeping."
    Lock "lock"
        "Both threads wanted the same lock at the same moment."
    Other "other"
        "A call that rawthread has no name for."
}

impl StepKind {
    /// Whether the child takes this step after its function has returned.
    pub fn follows_run(self) -> bool {
        (Self::RemoveGuardZones..=Self::ClearTidWord).contains(&self) || self == Self::FreeStack
    }

    /// Whether the step shows in the other lane, by starting or waking that thread.
    pub fn crosses_lanes(self) -> bool {
        matches!(self, Self::Clone | Self::AnnounceInitialized | Self::Start | Self::ClearTidWord)
    }

    /// Whether the thread sleeps in this step, until the other one wakes it.
    pub fn sleeps(self) -> bool {
        matches!(self, Self::AwaitInitialized | Self::AwaitStart | Self::Join)
    }
}
