//! The examples of the safe API.

use crate::reading::{NINE_FLAGS, number, span, traced};
use crate::support::{Case, cases};

pub const CASES: &[Case] = cases![hello_runs_one_guarded_thread_that_glibc_did_not_make];

fn hello_runs_one_guarded_thread_that_glibc_did_not_make() {
    let trace = traced("hello", &[], &["--string-limit=100"]);
    let (pid, clone) = (trace.pid(), trace.only_clone());
    let (tid, stack) = (clone.child(), trace.stack_of(clone));
    assert_eq!((&*clone.name, clone.field("flags")), ("clone", NINE_FLAGS));
    // glibc puts the control block at the top of the stack.
    assert!(!stack.contains(&number(clone.field("tls"))));

    let zones = stack.start..stack.start + (192 << 10);
    let order = [
        trace.first(pid, "mprotect", &format!("{}, PROT_NONE", span(&zones))),
        trace.first(tid, "set_robust_list", ""),
        trace.first(tid, "sigaltstack", ""),
        trace.first(tid, "prctl", "PR_SET_NAME, \"hello\""),
        trace.first(pid, "write", &format!("created  tid {tid} is ")),
        trace.first(tid, "write", &format!("running  tid {tid} is ")),
        trace.first(tid, "exit", ""),
        trace.first(pid, "write", "returned 42"),
    ];
    assert!(order.is_sorted(), "{order:?}");
}
