//! Where names and lines come from, and files that are stale, gone, rewritten or damaged.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::unistd::geteuid;
use serde::Deserialize;
use tempfile::TempDir;

use super::assert_calls;
use crate::report::{Crash, Thread, assert_has, functions};
use crate::support::{Case, cases, command_line, run, tool};

pub const CASES: &[Case] = cases![
    a_program_that_is_overwritten_keeps_its_lines,
    a_library_in_the_place_of_another_has_its_own_names,
    a_debug_link_is_believed_only_if_it_is_of_this_build,
    split_debug_information_is_read_if_it_is_of_this_build,
    packed_symbols_and_sections_are_read,
    a_library_that_is_gone_is_read_from_memory,
    a_library_that_is_emptied_does_no_harm,
    a_library_that_is_overwritten_in_use_lends_no_lines,
    a_constructor_is_traced_through_the_loader,
    a_debug_file_that_is_a_pipe_is_not_waited_for,
    a_damaged_file_does_no_harm,
    inlining_without_end_does_no_harm,
    no_descriptor_is_kept_for_a_file,
    musl_is_walked_without_tables,
];

/// `-DNAME=old` makes `old_routine` and `old_inlined`, and `-DLINE=100` puts them on lines 100 and 101.
/// It is a program or a library.
const MAKER: &str = r#"
    #include <pthread.h>
    #define JOIN(a, b) a##b
    #define NAMED(a, b) JOIN(a, b)
    #define INLINE static inline __attribute__((always_inline))
    #line LINE
    static void *NAMED(NAME, _routine)(void *it) { return it; }
    INLINE void NAMED(NAME, _inlined)(pthread_t *t) { pthread_create(t, 0, NAMED(NAME, _routine), 0); }
    int make(void) { pthread_t thread; NAMED(NAME, _inlined)(&thread); return !!pthread_join(thread, 0); }
    int main(void) { return !!make(); }
"#;

/// Takes each argument as an order: `+FILE` loads a library, `make` calls it, `-` unloads it, and any
/// other is for the shell.
const HOST: &str = r#"
    #include <dlfcn.h>
    #include <stdlib.h>
    #include <string.h>
    int main(int count, char **orders) {
        void *library = 0;
        int (*make)(void) = 0;
        while (*++orders)
            if (**orders == '+') make = dlsym(library = dlopen(*orders + 1, RTLD_NOW), "make");
            else if (**orders == '-') dlclose(library);
            else if (strcmp(*orders, "make") ? system(*orders) : make()) return 1;
    }
"#;

#[derive(Debug, Deserialize)]
struct Report {
    threads: Vec<Thread>,
    crash: Option<Crash>,
    warnings: Vec<String>,
}

/// A folder in which to build programs, and to trace them as a user without privilege.
struct Folder(TempDir);

impl Folder {
    /// Runs `script` there, in which `$OLD` and `$NEW` compile the two versions of [`MAKER`].
    fn new(script: &str) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        fs::set_permissions(&folder.0, fs::Permissions::from_mode(0o777)).unwrap();
        fs::write(folder.0.path().join("maker.c"), MAKER).unwrap();
        fs::write(folder.0.path().join("host.c"), HOST).unwrap();
        // That user may be unable to reach the build folder.
        fs::copy(command_line().get_program(), folder.0.path().join("rawthread")).unwrap();
        folder.shell(script);
        folder
    }

    fn shell(&self, script: &str) -> String {
        const NOBODY: u32 = 65534;
        tool("cc");
        tool("objcopy");
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(&self.0);
        shell.env("OLD", "cc -O1 -g -pthread maker.c -DNAME=old -DLINE=100");
        shell.env("NEW", "cc -O1 -g -pthread maker.c -DNAME=new -DLINE=110");
        if geteuid().is_root() {
            shell.uid(NOBODY).gid(NOBODY);
        }
        run(&mut shell).success().stdout
    }

    fn trace(&self, command: &str) -> Report {
        self.trace_after("", command)
    }

    fn trace_after(&self, set_up: &str, command: &str) -> Report {
        let script =
            format!("{set_up}\n./rawthread trace --calls --json -o - -- {command} || true");
        serde_json::from_str(&self.shell(&script)).unwrap()
    }
}

impl Report {
    /// Each thread's start routine and its line, as `old_routine:100`.
    fn routines(&self) -> Vec<String> {
        let routine = |thread: &Thread| {
            let frame = thread.start_frame.as_ref().unwrap();
            let line = frame.line.map(|line| format!(":{line}")).unwrap_or_default();
            format!("{}{line}", frame.function.as_deref().unwrap_or("?"))
        };
        self.threads.iter().map(routine).collect()
    }

    /// Asserts that all is known of the one thread, which the old version made.
    #[track_caller]
    fn assert_whole(&self) {
        assert_eq!((self.routines(), &self.warnings), (vec!["old_routine:100".into()], &vec![]));
        assert_calls(&self.threads[0].created_at, &["old_inlined", "make", "main"]);
    }
}

const BUILD_IDS: [&str; 2] = ["-Wl,--build-id", "-Wl,--build-id=none"];

fn a_program_that_is_overwritten_keeps_its_lines() {
    for id in BUILD_IDS {
        let folder = Folder::new(&format!("$OLD {id} -o p; $NEW {id} -o new; touch -r p new"));
        let report = folder.trace("sh -c './p; cp -p new p; ./p; : >p'");
        assert_eq!(report.routines(), ["old_routine:100", "new_routine:110"], "{id}");
    }
}

fn a_library_in_the_place_of_another_has_its_own_names() {
    for id in BUILD_IDS {
        let folder = Folder::new(&format!(
            "$OLD {id} -shared -fPIC -o old; $NEW {id} -shared -fPIC -o new; cc host.c -ldl -o host"
        ));
        let orders = "+./old make - +./new make - 'cp old new' +./new make";
        let expected = ["old_routine:100", "new_routine:110", "old_routine:100"];
        assert_eq!(folder.trace(&format!("./host {orders}")).routines(), expected, "{id}");
    }
}

fn a_debug_link_is_believed_only_if_it_is_of_this_build() {
    for id in BUILD_IDS {
        let folder = Folder::new(&format!(
            "$OLD {id} -o old; $NEW {id} -o new; objcopy --only-keep-debug old p.debug
             objcopy -S --add-gnu-debuglink=p.debug old p"
        ));
        folder.trace("./p").assert_whole();
        let report = folder.trace_after("mkdir .debug; mv p.debug .debug; cp new p.debug", "./p");
        report.assert_whole();
        let report = folder.trace_after("rm -r .debug", "./p");
        assert_eq!(report.routines(), ["?"], "{id}");
        assert_has(&report.warnings.concat(), &["p.debug is not used: it is of another build."]);
    }
}

fn split_debug_information_is_read_if_it_is_of_this_build() {
    tool("dwp");
    let split = "-gdwarf-4 -gsplit-dwarf -c -o p.o";
    let folder = Folder::new(&format!(
        "$NEW {split}; cc -pthread p.o -o new; dwp -e new -o new.dwp; mv p.dwo new.dwo
         $OLD {split}; cc -pthread p.o -o p"
    ));
    folder.trace("./p").assert_whole();
    folder.trace_after("dwp -e p -o p.dwp; rm p.dwo", "./p").assert_whole();
    let report = folder.trace_after("mv new.dwp p.dwp; mv new.dwo p.dwo", "./p");
    assert_eq!(report.routines(), ["old_routine:100"]);
    assert!(!functions(&report.threads[0].created_at).contains(&"new_inlined"), "{report:#?}");
}

fn packed_symbols_and_sections_are_read() {
    tool("xz");
    let folder = Folder::new(
        "$OLD -o p; objcopy --only-keep-debug p mini; objcopy -S -K old_routine -K main mini; xz mini
         objcopy -S --add-section .gnu_debugdata=mini.xz p small
         objcopy --compress-debug-sections p compressed",
    );
    let report = folder.trace("./small");
    assert_eq!(report.routines(), ["old_routine"]);
    assert_calls(&report.threads[0].created_at, &["main"]);
    folder.trace("./compressed").assert_whole();
}

const LIBRARIES: &str =
    "$OLD -shared -fPIC -o old; $NEW -shared -fPIC -o new; cc -g host.c -ldl -o host";

fn a_library_that_is_gone_is_read_from_memory() {
    let folder = Folder::new(LIBRARIES);
    let after =
        |order| folder.trace_after("rm -f l; cp old l", &format!("./host +./l '{order}' make"));
    for (order, why) in [
        ("rm l", "it has been deleted"),
        ("rm l; cp new l", "it has been replaced"),
        ("chmod 0 l", "this user may not read it"),
    ] {
        let report = after(order);
        assert_eq!(report.routines(), ["?"], "{order}");
        assert_calls(&report.threads[0].created_at, &["pthread_create", "make", "main"]);
        assert_has(&report.warnings.concat(), &[&format!("/l: {why}.")]);
    }
    after("rm l; cp old l").assert_whole();
    // A program, unlike a library, can be opened through its process.
    let report = folder.trace("./host +./old 'rm host' make");
    report.assert_whole();
}

fn a_library_that_is_emptied_does_no_harm() {
    let report = Folder::new(LIBRARIES).trace("./host +./old make ': >old' make");
    report.assert_whole();
}

fn a_library_that_is_overwritten_in_use_lends_no_lines() {
    let report = Folder::new(LIBRARIES).trace("./host +./old make 'cp new old' make");
    assert_eq!(report.routines(), ["old_routine:100"]);
    assert_has(&report.warnings.concat(), &["/old: it was overwritten while it was loaded."]);
    let frames = report.crash.unwrap().frames;
    assert!(!functions(&frames).contains(&"new_inlined"), "{frames:#x?}");
}

fn a_constructor_is_traced_through_the_loader() {
    let folder = Folder::new("$OLD -shared -fPIC -Wl,-init=make -o old; cc host.c -ldl -o host");
    folder.trace("./host +./old").assert_whole();
}

fn a_debug_file_that_is_a_pipe_is_not_waited_for() {
    let folder = Folder::new(
        "$OLD -gsplit-dwarf -c -o p.o; cc -pthread p.o -o p; objcopy --only-keep-debug p p.debug
         objcopy -S --add-gnu-debuglink=p.debug p linked; rm p.debug p.dwo; mkfifo p.debug p.dwo p.dwp",
    );
    for (program, routine) in [("./p", "old_routine:100"), ("./linked", "?")] {
        let report = folder.trace(program);
        assert_eq!(report.routines(), [routine]);
        assert_has(&report.warnings.concat(), &["it is not a regular file"]);
    }
}

/// The loader reads only the segments, so a program runs whatever has become of the rest.
fn a_damaged_file_does_no_harm() {
    let rounds = std::env::var("RAWTHREAD_TEST_ROUNDS").map_or(1, |it| it.parse().unwrap());
    (1..=rounds).for_each(trace_damaged_copies);
}

fn trace_damaged_copies(seed: u64) {
    use object::{Object, ObjectSection};
    const COPIES: usize = 60;
    let folder = Folder::new("$OLD -o p");
    let path = |name: &str| folder.0.path().join(name);
    let whole = fs::read(path("p")).unwrap();
    let elf = object::File::parse(&*whole).unwrap();
    let place = |name| elf.section_by_name(name).unwrap().file_range().unwrap();
    let (tables, rest) = (place(".eh_frame"), place(".comment").0 as usize);
    let tables = place(".eh_frame_hdr").0 as usize..(tables.0 + tables.1) as usize;
    let mut random = fastrand::Rng::with_seed(seed);
    for copy in 0..COPIES {
        let mut bytes = whole.clone();
        match copy % 3 {
            0 => bytes.truncate(random.usize(rest..whole.len())),
            1 => (0..8).for_each(|_| bytes[random.usize(tables.clone())] = random.u8(..)),
            _ => (0..60).for_each(|_| bytes[random.usize(rest..whole.len())] = random.u8(..)),
        }
        fs::copy(path("p"), path(&format!("damaged-{copy}"))).unwrap();
        fs::write(path(&format!("damaged-{copy}")), bytes).unwrap();
    }
    let report = folder.trace("sh -c 'for p in ./damaged-*; do $p; done'");
    assert_eq!(report.threads.len(), COPIES, "seed {seed}");
    assert_has(&report.warnings.concat(), &["it is damaged", "more warnings like these"]);
}

fn inlining_without_end_does_no_harm() {
    /// A unit and a function that cover all addresses, and in that a million nested inlined calls.
    const DWARF: &str = "
        .section .debug_abbrev
        .byte 1, 0x11, 1, 0x11, 1, 0x12, 1, 0, 0
        .byte 2, 0x2e, 1, 0x11, 1, 0x12, 1, 0, 0
        .byte 3, 0x1d, 1, 0, 0, 0
        .section .debug_info
        .long 2f - 1f
        1: .short 4; .long 0; .byte 8
        .byte 1; .quad 1, 1 << 30
        .byte 2; .quad 1, 1 << 30
        .fill 1000000, 1, 3
        2:
    ";
    let folder = Folder::new(&format!("echo '{DWARF}' >deep.s; $OLD -g0 deep.s -o p"));
    assert_eq!(folder.trace("./p").routines(), ["old_routine"]);
}

fn no_descriptor_is_kept_for_a_file() {
    let folder = Folder::new("$OLD -o p; for n in $(seq 40); do cp p copy-$n; done");
    let report = folder.trace_after("ulimit -n 20", "sh -c 'for p in ./copy-*; do $p; done'");
    assert_eq!(report.routines(), ["old_routine:100"; 40]);
}

fn musl_is_walked_without_tables() {
    tool("musl-gcc");
    let folder = Folder::new("");
    fs::write(folder.0.path().join("frames.c"), include_str!("../../fixtures/cli_frames.c"))
        .unwrap();
    for options in ["-O0", "-O2 -static"] {
        let build = format!("musl-gcc {options} frames.c -o p");
        let frames = &folder.trace_after(&build, "./p handler").threads[0].created_at;
        let mut callers = functions(frames).into_iter().skip_while(|&it| it != "pthread_create");
        let expected = ["pthread_create", "creates", "handles", "faults", "is_interrupted", "main"];
        let own = callers.by_ref().filter(|&it| it != "__restore_rt").take(expected.len());
        assert_eq!(Vec::from_iter(own), expected, "{options}: {frames:#x?}");
    }
}
