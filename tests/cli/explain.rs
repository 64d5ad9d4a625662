use std::collections::BTreeSet;

use rawthread::raw::page_size;

use crate::report::{Report, Thread, assert_fits, assert_has, rawthread};
use crate::support::{Case, cases, command_line, strace};

pub const CASES: &[Case] = cases![
    labels_every_call,
    shows_the_calls_that_strace_shows,
    maps_the_memory,
    a_warm_spawn_maps_no_stack,
    a_bare_thread_waits_to_be_started,
    shows_our_handshake_and_zones,
    counts_no_handshake_against_us,
    takes_attributes,
    shows_a_creation_that_fails,
    takes_sizes_as_people_write_them,
    shows_the_other_kinds_when_one_fails,
    is_the_default_and_is_short,
];

const IS_MUSL: bool = cfg!(target_env = "musl");

fn explain(arguments: &[&str]) -> Vec<Thread> {
    Report::parse(&rawthread(&[&["explain", "--json"], arguments].concat()).success().stdout)
        .threads
}

fn all_kinds() -> Vec<Thread> {
    ["pthread", "std", "rawthread", "bare"].into_iter().flat_map(|kind| explain(&[kind])).collect()
}

fn labels_every_call() {
    let threads = all_kinds();
    let kinds: Vec<_> = threads.iter().map(|thread| thread.kind.as_deref().unwrap()).collect();
    assert_eq!(kinds, ["pthread", "std", "rawthread", "bare"].map(|kind| [kind; 2]).concat());
    for thread in &threads {
        assert!(thread.step("other").is_none(), "{:?}: {:#?}", thread.kind, thread.step("other"));
        assert!(thread.steps.iter().all(|step| step.omitted_calls == 0 && step.why.ends_with('.')));
        let run: Vec<_> = thread.step("run").unwrap().calls.iter().map(|call| &call.name).collect();
        assert_eq!(run, ["nanosleep"]);
        let is_musls = IS_MUSL && thread.kind.as_deref() != Some("bare");
        let cleared = if is_musls { "child_tid=thread list lock" } else { "child_tid=tid word" };
        assert_has(&thread.step("clone").unwrap().calls[0].text, &["CLONE_VM|CLONE_FS", cleared]);
    }
}

/// Whether a futex is needed depends on timing, and how an arena is trimmed on its address.
fn shows_the_calls_that_strace_shows() {
    let is_steady = |name: &&str| !["futex", "munmap"].contains(name);
    for threads in all_kinds().chunks(2) {
        let kind = threads[0].kind.as_deref().unwrap();
        let trace = strace(command_line().args(["internal-subject", kind, "trace"]), &[]);
        let spawns = trace.calls.split(|call| call.name == "getppid").skip(1).step_by(2);
        assert_eq!(spawns.clone().count(), 2, "{trace}");
        for (thread, calls) in threads.iter().zip(spawns) {
            for (lane, is_creator) in [("creator", true), ("child", false)] {
                let ours = thread.calls(lane).map(|call| &*call.name).filter(is_steady);
                let in_lane = calls.iter().filter(|c| (c.tid == trace.calls[0].tid) == is_creator);
                let theirs = in_lane.map(|call| &*call.name).filter(is_steady);
                let mut both = [ours.collect::<Vec<_>>(), theirs.collect()];
                // On musl, a join that has to wait for the list's lock blocks signals meanwhile.
                for names in both.iter_mut().filter(|_| cfg!(target_env = "musl") && is_creator) {
                    if names.ends_with(&["rt_sigprocmask"; 3]) {
                        names.truncate(names.len() - 2);
                    }
                }
                assert_eq!(both[0], both[1], "{kind}, {lane}");
            }
        }
    }
}

fn maps_the_memory() {
    for thread in all_kinds() {
        let (stack, guard) = (thread.part("stack"), thread.part("guard"));
        assert_eq!(guard.end, stack.start);
        assert!(guard.end - guard.start >= page_size() as u64);
        assert!(
            (stack.end - 64..=stack.end).contains(&thread.stack_pointer.unwrap()),
            "{thread:#x?}"
        );
        if thread.kind.as_deref() == Some("bare") {
            assert_eq!(thread.thread_pointer.unwrap(), 0);
            continue;
        }
        let (block, tls) = (thread.part("control block"), thread.part("TLS"));
        assert!(block.contains(&thread.thread_pointer.unwrap()));
        let (low, high) = if cfg!(target_arch = "x86_64") { (tls, block) } else { (block, tls) };
        assert_eq!(low.end, high.start);
        if thread.kind.as_deref() != Some("pthread") {
            assert_eq!(thread.part("signal guard").end, thread.part("signal stack").start);
        }
    }
}

fn a_warm_spawn_maps_no_stack() {
    for thread in all_kinds() {
        // musl keeps no stacks.
        let is_new =
            thread.spawn.as_deref() == Some("first") || thread.made_by.as_deref() == Some("musl");
        let steps = ["map stack", "guard stack", "reuse stack"].map(|s| thread.step(s).is_some());
        assert_eq!(steps, [is_new, is_new, !is_new], "{thread:#?}");
    }
}

/// `create` returns only once the child has arrived, so the start always takes a wake.
fn a_bare_thread_waits_to_be_started() {
    for thread in explain(&["bare"]) {
        let start = thread.step("start").unwrap_or_else(|| panic!("{thread:#?}"));
        assert_has(&start.calls[0].text, &["futex(handshake word, FUTEX_WAKE_PRIVATE"]);
    }
}

const HANDSHAKE: [&str; 4] = ["await initialized", "announce initialized", "await start", "start"];

fn shows_our_handshake_and_zones() {
    let [first, warm] = &explain(&["rawthread"])[..] else { panic!() };
    let steps = first.steps.iter().filter(|step| HANDSHAKE.contains(&&*step.name));
    assert_eq!(steps.clone().map(|step| &step.name).collect::<Vec<_>>(), HANDSHAKE);
    steps.for_each(|step| assert_has(&step.calls[0].text, &["futex(handshake word"]));
    assert!(HANDSHAKE.iter().all(|step| warm.step(step).is_none()), "{warm:#?}");

    let [text, page] = [&[][..], &["--html"]]
        .map(|it| rawthread(&[&["explain", "rawthread"], it].concat()).success().stdout);
    for shown in [&text, &page] {
        assert_has(shown, &["INITIALIZED", "RUNNABLE", "futex(handshake word, FUTEX_WAKE"]);
        assert_has(shown, &["mprotect(red and yellow zones, 192 KiB, PROT_NONE)"]);
    }
    assert_has(&text, &["│ yellow zone 128 KiB │", "│ red zone 64 KiB │"]);
    assert_has(&page, &["<b>yellow zone</b><span>128 KiB", "<b>red zone</b><span>64 KiB"]);
}

/// The other kinds are not asked to wait at a gate, so its calls are counted apart.
fn counts_no_handshake_against_us() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    rawthread(&["explain", "rawthread", "--json", "-o", path]).success();
    let first = &Report::parse(&std::fs::read_to_string(path).unwrap()).threads[0];
    let (creator, child) = (first.calls("creator").count(), first.calls("child").count());
    // Two of each side's are the handshake, and one of the child's is its function.
    let counts = format!(
        "first spawn and join calls by the creator {} calls by the child {}",
        creator - 2,
        child - 3
    );
    assert_has(&rawthread(&["show", path]).success().stdout, &[&counts, "more calls, at most 4"]);
}

fn takes_attributes() {
    let pthread = |arguments: &[&str]| explain(&[&["pthread"], arguments].concat()).remove(0);
    assert_eq!(pthread(&["--guard-size", "128k"]).guard_size, Some(128 << 10));
    assert_eq!(pthread(&["--guard-size", "0"]).guard_size, Some(0));

    let own = pthread(&["--own-stack", "--stack-size", "1m"]);
    assert!(own.step("use given stack").is_some() && own.step("map stack").is_none(), "{own:#?}");
    assert!((900 << 10..1 << 20).contains(&own.stack_size.unwrap()));

    let detached = explain(&["--detached"]);
    assert_eq!(detached.len(), 6);
    for thread in &detached {
        assert!(thread.step("join").is_none() && thread.step("exit").is_some(), "{thread:#?}");
    }
    assert_eq!(detached[0].fate.as_deref(), Some("detached"));

    let pinned = explain(&["--affinity", &nix::sched::sched_getcpu().unwrap().to_string()]);
    assert_eq!(pinned.len(), if cfg!(target_env = "gnu") { 4 } else { 2 });
    assert!(
        pinned.iter().all(|it| it.step("set affinity").is_some() && it.step("other").is_none())
    );
    let text = rawthread(&["--own-stack"]).success().stdout;
    assert_has(&text, &["std::thread: cannot be shown here", "nothing like --own-stack"]);
}

fn shows_a_creation_that_fails() {
    let early = rawthread(&["--stack-size", "1000 TiB"]).success().stdout;
    assert_has(&early, &["pthread: a creation that fails", "std::thread: a creation that fails"]);
    assert_has(&early, &["ENOMEM from mmap", "TiB of addresses"]);

    let late = rawthread(&["explain", "rawthread", "--affinity", "1023", "--json"]).success();
    let [failure] = &Report::parse(&late.stdout).failures[..] else { panic!("{late}") };
    assert_eq!((&*failure.call, &*failure.errno), ("sched_setaffinity", "EINVAL"));
    let child = failure.thread.as_ref().unwrap();
    assert!(child.step("exit").is_some() && child.step("run").is_none(), "{child:#?}");
}

fn takes_sizes_as_people_write_them() {
    let size = |text| explain(&["bare", "--stack-size", text])[0].stack_size.unwrap();
    let sizes = BTreeSet::from(["256k", "256 KiB", "256KB", "262144"].map(size));
    assert_eq!(sizes.len(), 1);
    assert!((255 << 10..=256 << 10).contains(sizes.first().unwrap()));
}

fn shows_the_other_kinds_when_one_fails() {
    let text = rawthread(&["--stack-size", "1k"]).success().stdout;
    assert_has(&text, &["pthread: cannot be shown here", "PTHREAD_STACK_MIN", "std::thread: a"]);

    let alone = rawthread(&["explain", "pthread", "--stack-size", "1k"]);
    assert_eq!(alone.status.code(), Some(1));
    assert_has(&alone.stderr, &["error: cannot make a thread with pthread", "PTHREAD_STACK_MIN"]);
}

fn is_the_default_and_is_short() {
    let [brief, full] = [&[][..], &["-v"]].map(|arguments| rawthread(arguments).success().stdout);
    for text in [&brief, &full] {
        assert_fits(text);
        assert_has(text, &["pthread:", "std::thread:", "rawthread:", "First instruction: stack"]);
        assert_has(text, &["first spawn and join", "warm spawn and join"]);
        let counts = text.lines().find_map(|line| line.strip_prefix("  instructions")).unwrap();
        let counts = counts.split_whitespace().map(|it| it.replace(',', "").parse().unwrap());
        let [pthread, std, _] = counts.collect::<Vec<u64>>()[..] else { panic!("{text}") };
        assert!(200 < pthread && pthread < std, "{text}");
    }
    assert!(brief.lines().count() < 220, "{brief}");
    assert_eq!(
        [&brief, &full].map(|text| text.matches("reuse stack").count()),
        [0, if IS_MUSL { 1 } else { 3 }]
    );
}
