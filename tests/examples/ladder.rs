//! The six steps. Each test looks for the idea that its step adds.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use nix::sys::resource::{Resource, setrlimit};

use crate::reading::{FIVE_FLAGS, NINE_FLAGS, number, slow, span, traced};
use crate::support::{Case, cases, example, strace};

pub const CASES: &[Case] = cases![
    step1_makes_one_call_with_five_flags,
    step2_closes_the_low_end_of_the_stack,
    step2_overflows_into_the_guard,
    step3_frees_the_stack_after_the_kernel_clears_the_word,
    step4_sets_the_priority_while_the_child_waits,
    step4_sends_the_child_away_if_that_fails,
    step5_gives_each_thread_its_own_errno,
    step6_unmaps_the_stack_from_the_thread_itself,
];

const GUARD: usize = 64 << 10;

fn step1_makes_one_call_with_five_flags() {
    let trace = traced("step1_clone", &[], &[]);
    let (pid, clone) = (trace.pid(), trace.only_clone());
    assert_eq!(clone.field("flags"), FIVE_FLAGS);

    let creator = trace.names(pid);
    let from_first_line: Vec<_> = creator.into_iter().skip_while(|name| *name != "write").collect();
    assert_eq!(from_first_line[..3], ["write", "clone", "write"]);
    // The process may end before the child gets to its `exit`.
    assert_eq!(trace.names(clone.child())[0], "getpid");

    let lines =
        format!("creator: pid {pid}, tid {pid}\nchild:   pid {pid}, tid {}\n", clone.child());
    assert_eq!(trace.outcome.stdout, lines);
}

fn step2_closes_the_low_end_of_the_stack() {
    let trace = traced("step2_guard", &[], &[]);
    let (pid, clone) = (trace.pid(), trace.only_clone());
    assert_eq!(clone.field("flags"), FIVE_FLAGS);
    let stack = trace.stack_of(clone);
    assert_eq!(stack.len(), GUARD + (256 << 10));
    assert_eq!(number(clone.field("child_stack")), stack.end);

    let guard = format!("{}, PROT_NONE", span(&(stack.start..stack.start + GUARD)));
    assert!(trace.first(pid, "mprotect", &guard) < trace.first(pid, "clone", ""));
    assert!(trace.named("munmap").iter().all(|munmap| munmap.args != span(&stack)));
    assert!(trace.outcome.stdout.ends_with("100 frames fit\n"));
}

fn step2_overflows_into_the_guard() {
    setrlimit(Resource::RLIMIT_CORE, 0, 0).unwrap();
    let trace = strace(Command::new(example("step2_guard")).arg("1000000"), &[]);
    eprintln!("{trace}");
    assert_eq!(trace.outcome.status.signal(), Some(libc::SIGSEGV));

    let (clone, fault) = (trace.only_clone(), trace.named("SIGSEGV")[0]);
    let guard = trace.stack_of(clone).start;
    // The process may die before `clone` has returned the child's tid.
    assert_ne!(fault.tid, trace.pid());
    assert!((guard..guard + GUARD).contains(&number(fault.field("si_addr"))));
}

fn step3_frees_the_stack_after_the_kernel_clears_the_word() {
    let trace = traced("step3_join", &[], &[&slow("gettid")]);
    let (pid, clone) = (trace.pid(), trace.only_clone());
    let (tid, word) = (clone.child(), clone.field("child_tidptr"));
    let flags = format!("{FIVE_FLAGS}|CLONE_PARENT_SETTID|CLONE_CHILD_CLEARTID");
    assert_eq!(clone.field("flags"), flags);

    let [wait] = trace.named("futex")[..] else { panic!("the kernel's wake is the only one") };
    assert_eq!((wait.tid, &wait.args), (pid, &format!("{word}, FUTEX_WAIT, {tid}, NULL")));
    assert_eq!(trace.names(tid), ["gettid", "exit"]);
    assert!(
        trace.first(tid, "exit", "") < trace.first(pid, "munmap", &span(&trace.stack_of(clone)))
    );
    assert!(trace.outcome.stdout.starts_with(&format!("thread {tid} returned {tid};")));
}

fn step4_sets_the_priority_while_the_child_waits() {
    let trace = traced("step4_handshake", &[], &[&slow("prctl,setpriority")]);
    let (pid, tid) = (trace.pid(), trace.only_clone().child());
    assert_eq!(trace.names(tid), ["prctl", "getpriority", "exit"]);
    let order = [
        trace.first(tid, "prctl", "PR_SET_NAME, \"background\""),
        trace.first(pid, "setpriority", &format!("PRIO_PROCESS, {tid}, 19")),
        trace.first(pid, "futex", "FUTEX_WAKE_PRIVATE"),
    ];
    assert!(order.is_sorted(), "{order:?}");
    assert!(order[1] < trace.first(tid, "getpriority", ""));
    let stdout = &trace.outcome.stdout;
    assert!(stdout.contains("was Initialized") && stdout.ends_with("began at nice 19\n"));
}

fn step4_sends_the_child_away_if_that_fails() {
    let refuse = ["--inject=setpriority:error=EPERM"];
    let trace = strace(&Command::new(example("step4_handshake")), &refuse);
    assert_eq!(trace.outcome.status.code(), Some(1), "{trace}");
    assert_eq!(trace.names(trace.only_clone().child()), ["prctl", "exit"]);
}

fn step5_gives_each_thread_its_own_errno() {
    let trace = traced("step5_tls", &[], &[]);
    let [first, second] = trace.clones()[..] else { panic!("not two clones") };
    assert_ne!(first.field("tls"), second.field("tls"));

    let lines: Vec<_> = trace.outcome.stdout.lines().collect();
    let expected =
        [(first, lines[0], "close", libc::EBADF), (second, lines[1], "chdir", libc::EFAULT)];
    for (clone, line, call, errno) in expected {
        assert_eq!(clone.field("flags"), NINE_FLAGS);
        assert_eq!(trace.names(clone.child()), [call, "exit"]);
        assert!(line.contains(&format!("block at {}:", clone.field("tls"))));
        assert!(line.ends_with(&format!("(os error {errno})")));
    }
}

fn step6_unmaps_the_stack_from_the_thread_itself() {
    let trace = traced("step6_detach", &[], &[]);
    let clone = trace.only_clone();
    let (tid, stack) = (clone.child(), trace.stack_of(clone));
    assert_eq!(clone.field("flags"), NINE_FLAGS);
    assert!(stack.contains(&number(clone.field("child_tidptr"))));

    assert_eq!(trace.names(tid), ["rt_sigprocmask", "set_tid_address", "munmap", "exit"]);
    trace.first(tid, "rt_sigprocmask", "SIG_BLOCK, ~[]");
    let forget = &trace.calls[trace.first(tid, "set_tid_address", "")];
    // Which of the two depends on strace's version.
    assert!(["0", "NULL"].contains(&&*forget.args));
    let unmaps = trace.named("munmap").into_iter().filter(|munmap| munmap.args == span(&stack));
    assert_eq!(
        unmaps.map(|munmap| (munmap.tid, &*munmap.result)).collect::<Vec<_>>(),
        [(tid, "0")]
    );

    let lines: Vec<_> = trace.outcome.stdout.lines().collect();
    assert!(lines[0].ends_with("mapped: true") && lines[1].ends_with("mapped: false"));
}
