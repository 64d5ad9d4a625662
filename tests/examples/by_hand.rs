//! Holds `pthread_by_hand` against the glibc that it runs on.
//!
//! The real calls come from the same executable, since the size of a program's thread-locals
//! decides where its threads' stacks end.

use std::collections::HashMap;
use std::ops::Range;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::reading::{NINE_FLAGS, number, traced};
use crate::support::{Call, Case, Trace, cases, in_guest};

pub const CASES: &[Case] = cases![
    makes_the_same_calls_as_pthread_create,
    joins_in_the_same_way,
    falls_back_to_clone_in_the_same_way,
    does_without_guard_regions_and_rseq_in_the_same_way,
    takes_the_same_size_from_the_stack_limit,
];

fn makes_the_same_calls_as_pthread_create() {
    let real = compare(&[]);
    // So that the two cannot agree by both being empty.
    let clones = real.creator.iter().filter(|call| call.contains(NINE_FLAGS));
    assert_eq!(clones.count(), 2);
    assert_eq!(real.count("mmap("), 1, "the second thread has the first one's stack");
    for child in &real.children {
        assert!(child.iter().any(|call| call.starts_with("set_robust_list(")));
        assert_eq!(child.last().unwrap(), "exit(0) = ?");
    }
}

fn joins_in_the_same_way() {
    // A joiner sleeps only if the thread is still there. It has two calls to make in this time.
    let slow_exit = format!("--inject=exit:delay_enter={}ms", if in_guest() { 2000 } else { 500 });
    let [by_hand, real] = trace_both(&[&slow_exit]);
    assert!(!by_hand.waits.is_empty() && !real.waits.is_empty(), "a joiner never slept");
    for ours in &by_hand.waits {
        real.waits.iter().for_each(|theirs| assert_eq!(ours, theirs));
    }
}

fn falls_back_to_clone_in_the_same_way() {
    let real = compare(&["--inject=clone3:error=ENOSYS"]);
    assert_eq!(real.count("clone("), 2);
    assert!(real.count("clone3(") > 0 || cfg!(target_arch = "aarch64"));
}

fn does_without_guard_regions_and_rseq_in_the_same_way() {
    let real = compare(&["--inject=madvise:error=EINVAL", "--inject=rseq:error=ENOSYS"]);
    assert_eq!(real.count("mprotect("), 1);
    assert!(real.children.concat().iter().all(|call| !call.starts_with("rseq(")));
}

fn takes_the_same_size_from_the_stack_limit() {
    const LIMIT: usize = 1_000_000;
    let (_, hard) = getrlimit(Resource::RLIMIT_STACK).unwrap();
    setrlimit(Resource::RLIMIT_STACK, LIMIT as u64, hard).unwrap();
    let real = compare(&[]);
    let mmap = real.creator.iter().find_map(|call| call.strip_prefix("mmap(NULL, ")).unwrap();
    assert!((LIMIT..LIMIT + (128 << 10)).contains(&number(mmap.split(',').next().unwrap())));
}

/// Asserts that both ways agree under strace's `options`. Returns the real one.
fn compare(options: &[&str]) -> Calls {
    let [by_hand, real] = trace_both(options);
    assert_eq!(by_hand.creator, real.creator);
    assert_eq!(by_hand.children, real.children);
    real
}

fn trace_both(options: &[&str]) -> [Calls; 2] {
    [&[][..], &["real"]].map(|arguments| {
        let trace = traced("pthread_by_hand", arguments, options);
        let results = "a thread doubled 21 to 42\na thread doubled 100 to 200\n";
        assert!(trace.outcome.stdout.ends_with(results));
        Calls::read(&trace)
    })
}

/// A run's calls, as text that does not depend on addresses, tids or timing.
struct Calls {
    /// Between the example's first line of output and its last.
    creator: Vec<String>,
    children: Vec<Vec<String>>,
    /// The creator's futex calls, without their results.
    waits: Vec<String>,
}

impl Calls {
    fn read(trace: &Trace) -> Self {
        let creator = trace.of(trace.pid());
        let is_output = |call: &&Call| call.name == "write";
        let first = creator.iter().position(is_output).unwrap();
        let last = creator.iter().rposition(is_output).unwrap();
        let (waits, creator): (Vec<&Call>, _) =
            creator[first + 1..last].iter().partition(|call| call.name == "futex");

        let names = Names::find(trace, &creator);
        let text = |call: &Call| names.apply(&format!("{}({})", call.name, call.args));
        let whole = |call: &&Call| {
            let result = if call.is_clone() { "tid" } else { &call.result };
            format!("{} = {}", text(call), names.apply(result))
        };
        let child = |clone: &&Call| trace.of(clone.child()).iter().map(whole).collect();
        Self {
            creator: creator.iter().map(whole).collect(),
            children: trace.clones().iter().map(child).collect(),
            // glibc's join state goes from 2 to 1 as the thread exits.
            waits: waits.iter().map(|wait| text(wait).replace(", 1, ", ", 2, ")).collect(),
        }
    }

    fn count(&self, start: &str) -> usize {
        self.creator.iter().filter(|call| call.starts_with(start)).count()
    }
}

/// What to put in place of each number that changes from run to run.
struct Names {
    /// Functions, and the control block's fields, whose offsets are glibc's secret.
    known: HashMap<String, &'static str>,
    tids: Vec<u32>,
    /// Any other address in here must be at the same offset.
    mapping: Range<usize>,
}

impl Names {
    fn find(trace: &Trace, creator: &[&Call]) -> Self {
        let mut known = HashMap::new();
        for call in trace.named("set_robust_list") {
            known.insert(call.argument(0).to_owned(), "robust_list");
        }
        // In this order, so that where the two words are one, it is the tid word.
        for (field, name) in [
            ("sa_handler", "handler"),
            ("sa_restorer", "restorer"),
            ("child_tidptr", "tid_word"),
            ("child_tid", "tid_word"),
            ("parent_tid", "tid_word"),
        ] {
            let values = creator.iter().filter_map(|call| call.try_field(field));
            known.extend(values.map(|value| (value.to_owned(), name)));
        }
        let mmap = creator.iter().find(|call| call.name == "mmap").unwrap();
        let start = number(&mmap.result);
        let tids = trace.clones().into_iter().map(Call::child).collect();
        Self { known, tids, mapping: start..start + number(mmap.argument(1)) }
    }

    fn apply(&self, text: &str) -> String {
        let is_separator = |c: char| !c.is_ascii_alphanumeric();
        let rename = |piece: &str| {
            let word = piece.trim_end_matches(is_separator);
            let address = word.starts_with("0x").then(|| number(word));
            let name = match (self.known.get(word), address.filter(|it| self.mapping.contains(it)))
            {
                (Some(name), _) => name.to_string(),
                (None, Some(address)) => format!("mapping+{:#x}", address - self.mapping.start),
                (None, None) => word.to_owned(),
            };
            name + &piece[word.len()..]
        };
        let mut text: String = text.split_inclusive(is_separator).map(rename).collect();
        // Only where a tid is expected: in a new pid namespace it may equal a size.
        for tid in &self.tids {
            text = text.replace(&format!("[{tid}]"), "[tid]");
            text = text.replace(&format!("REALTIME, {tid},"), "REALTIME, tid,");
        }
        // strace reads the word when `clone` returns, and a quick child may be gone by then.
        text.replace("parent_tid=[0]", "parent_tid=[tid]")
    }
}
