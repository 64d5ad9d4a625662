use crate::report::{assert_fits, assert_has, rawthread};
use crate::support::{Case, cases};

pub const CASES: &[Case] = cases![
    each_shows_its_damage,
    a_name_picks_one,
    each_flag_shares_its_own_thing,
    flags_are_taken_as_people_write_them,
    a_refusal_names_its_rule,
    the_kernels_words_and_namespaces_are_shown
];

fn each_shows_its_damage() {
    let text = rawthread(&["experiment"]).success().stdout;
    assert_fits(&text);
    assert_has(
        &text,
        &[
            "with CLONE_VM the creator reads 42",
            "without CLONE_VM the kernel refuses the clone with EINVAL",
            "without VM, SIGHAND, THREAD the creator reads 0",
            "with CLONE_FS the creator is in /proc without CLONE_FS the creator is in / ",
            "is open in the creator without CLONE_FILES",
            "gives the creator EBADF",
            "with CLONE_SIGHAND the creator ignores it too",
            "without CLONE_SIGHAND the kernel refuses the clone with EINVAL",
            "without SIGHAND, THREAD the creator would still die of it",
            "as its creator does without CLONE_THREAD",
            ": another process",
            "with TLS: errno the creator's errno is still 0",
            "without TLS: errno the creator's errno has become EBADF",
            "no harm seen without TLS: malloc",
            "with a guard page the process was killed by SIGSEGV",
            "without a guard page no fault, and 3",
            "the word holds 0, the joiner was woken without CLONE_CHILD_CLEARTID",
            "the joiner still sleeps private-futex",
            "with a shared futex the thread is gone, the word holds 0, the joiner was woken",
            "without a shared futex the thread is gone, the word holds 0, the joiner still sleeps",
            "it ran after it was set up without a handshake",
            "finds 0: it ran before it was set up",
        ],
    );
    // How malloc breaks is up to the race.
    let malloc = text.lines().find(|line| line.contains("without TLS: malloc")).unwrap();
    assert!(
        ["killed by", "the same block", "hung"].iter().any(|end| malloc.contains(end)),
        "{text}"
    );
}

fn a_name_picks_one() {
    let text = rawthread(&["experiment", "no-fs"]).success().stdout;
    assert!(text.starts_with("no-fs") && text.lines().count() == 3, "{text}");
}

fn with_flags(flags: &str) -> String {
    let text = rawthread(&["experiment", "--flags", flags]).success().stdout;
    assert_fits(&text);
    text
}

fn each_flag_shares_its_own_thing() {
    for (flags, expected) in [
        ("none", &[][..]),
        ("VM", &["memory"]),
        ("VM,VFORK,SIGCHLD", &["memory"]),
        ("PIDFD", &[]),
        ("FS", &["working directory"]),
        ("FILES", &["descriptors"]),
        ("SYSVSEM", &["semaphore undo"]),
        ("PARENT", &["parent"]),
        ("VM,SIGHAND", &["memory", "signal handlers"]),
        ("VM,SIGHAND,THREAD", &["memory", "signal handlers", "pid", "parent"]),
    ] {
        let text = with_flags(flags);
        let shared = text.lines().filter_map(|line| Some(line.split_once(" shared: ")?.0.trim()));
        let locals: &[_] = if flags.starts_with("VM") { &["thread-locals"] } else { &[] };
        let expected = [expected, locals, &["namespaces"]].concat();
        assert_eq!(shared.collect::<Vec<_>>(), expected, "{text}");
    }
}

fn flags_are_taken_as_people_write_them() {
    for flags in ["vm,fs", "CLONE_FS|CLONE_VM", "clone_Vm, Fs,", "VM FS vm"] {
        assert!(with_flags(flags).starts_with("clone flags: VM | FS\n"), "{flags}");
    }
    let outcome = rawthread(&["experiment", "--flags", "VM,FILE"]);
    assert_eq!(outcome.status.code(), Some(2));
    assert_has(&outcome.stderr, &["\"FILE\" is not a flag", "FILES"]);
}

fn a_refusal_names_its_rule() {
    assert_has(&with_flags("vm,thread"), &["EINVAL: CLONE_THREAD needs CLONE_SIGHAND"]);
    assert_has(&with_flags("fs,newns"), &["EINVAL: CLONE_NEWNS cannot go with CLONE_FS"]);
}

fn the_kernels_words_and_namespaces_are_shown() {
    let text = with_flags("VM,FS,FILES,SIGHAND,THREAD,SYSVSEM,SETTLS,PARENT_SETTID,CHILD_CLEARTID");
    let tid = text.split_once("the tid is ").unwrap().1.lines().next().unwrap();
    assert_has(&text, &["thread-locals its own", &format!("holds {tid};"), "0 after its end"]);
    let text = with_flags("newuser,newpid,newuts,parent");
    if text.contains("refused") {
        crate::support::inapplicable("this machine gives users no namespaces");
    }
    assert_has(
        &text,
        &["pid its own: it gets 1,", "parent shared", "namespaces its own: pid, user, UTS"],
    );
}
