use crate::report::{assert_fits, assert_has, rawthread};
use crate::support::{Case, cases};

pub const CASES: &[Case] = cases![each_shows_its_damage, a_name_picks_one];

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
