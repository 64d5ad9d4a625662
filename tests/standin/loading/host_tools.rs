//! Programs that are built here: for other libcs, with other runtimes, and with wrappers.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

use super::{needed_libraries, runs_as_without_it};
use crate::programs::{library, makers, source, under};
use crate::support::{Case, cases, inapplicable, run, tool};

pub const CASES: &[Case] = cases![
    each_linker_records_the_name_of_the_empty_libc,
    on_this_glibc,
    on_musl,
    on_ancient_glibcs,
    a_plugin_gets_its_own_libgcc,
    a_linked_wrapper_of_any_function_is_called,
    a_wrapper_before_us_gets_our_threads,
    a_program_may_have_options_for_its_sanitizer,
];

/// A compiler with its flags, and a folder for what it builds.
struct Workshop {
    compiler: &'static str,
    flags: Vec<String>,
    folder: TempDir,
}

impl Workshop {
    fn new(compiler: &'static str, flags: &[String]) -> Self {
        Self { compiler, flags: flags.to_vec(), folder: tempfile::tempdir().unwrap() }
    }

    /// Builds `name` from `file`, which is beside this one or else in the folder.
    fn build(&self, name: &str, file: &str, flags: &str) -> PathBuf {
        let beside = Some(source("loading").join(file)).filter(|path| path.exists());
        let mut compiler = tool(self.compiler);
        compiler.current_dir(&self.folder).arg(beside.unwrap_or(file.into())).args(&self.flags);
        compiler.args(["-D_GNU_SOURCE", "-fPIC", "-o", name]).args(flags.split_whitespace());
        run(&mut compiler).success();
        self.folder.path().join(name)
    }

    fn write(&self, file: &str, text: &str) {
        fs::write(self.folder.path().join(file), text).unwrap();
    }
}

fn with(program: &Path, argument: &Path) -> Command {
    let mut command = Command::new(program);
    command.arg(argument);
    command
}

/// With threads from the start, with threads that come with a plugin, and with none. `why` is the
/// message that those with threads must get.
fn programs_run(workshop: &Workshop, unwinding: &str, why: Option<&str>) {
    let threads = format!("-pthread {unwinding}");
    let host = workshop.build("host", "host.c", "-ldl");
    let plugin = workshop.build("plugin.so", "threads.c", &format!("-shared {threads}"));
    runs_as_without_it(Command::new(workshop.build("bare", "host.c", "-DNO_DLOPEN")), None);
    runs_as_without_it(Command::new(&host), None);
    runs_as_without_it(Command::new(workshop.build("no_heap", "no_heap.c", "")), None);
    runs_as_without_it(with(&host, &plugin), why);
    let program = workshop.build("threads", "threads.c", &threads);
    let output = runs_as_without_it(Command::new(program), why);
    assert_eq!(output.matches("cleaned up").count(), 2, "{output}");

    // Without the stand-in, this one may find nothing to call.
    let newer = Command::new(workshop.build("newer", "newer.c", "-pthread"));
    assert_eq!(run(&mut under("", &newer)).success().stdout, "0 -7 8\n");
}

/// Rust links with lld on x86_64 from 1.90, and otherwise with the system's linker.
fn each_linker_records_the_name_of_the_empty_libc() {
    let workshop = Workshop::new("cc", &[concat!("-L", env!("OUT_DIR")).to_owned()]);
    workshop.write("empty.c", "");
    for linker in ["bfd", "gold"] {
        tool(&format!("ld.{linker}"));
        let flags = format!("-shared -fuse-ld={linker} -Wl,--no-as-needed,-lc,--as-needed");
        let library = workshop.build("libempty.so", "empty.c", &flags);
        assert_eq!(needed_libraries(&library), ["libc.so.6"], "{linker}");
    }
}

fn on_this_glibc() {
    programs_run(&Workshop::new("cc", &[]), "-fexceptions", None);
}

fn on_musl() {
    programs_run(&Workshop::new("musl-gcc", &[]), "", Some("its libc is not glibc"));
}

/// `.ci/glibc` names the folders. Each has the headers and libraries of a glibc.
fn on_ancient_glibcs() {
    let Ok(roots) = env::var("RAWTHREAD_TEST_SYSROOTS") else {
        inapplicable("needs RAWTHREAD_TEST_SYSROOTS: run .ci/glibc ancient");
    };
    for root in roots.split(':') {
        let flags = [
            format!("--sysroot={root}"),
            format!("-B{root}/usr/lib64"),
            format!("-L{root}/lib64"),
            format!("-Wl,--dynamic-linker={root}/lib64/ld-linux-x86-64.so.2"),
            format!("-Wl,--disable-new-dtags,-rpath={root}/lib64"),
        ];
        programs_run(&Workshop::new("cc", &flags), "-fexceptions", Some("is older than 2.34"));
    }
}

fn a_plugin_gets_its_own_libgcc() {
    let workshop = Workshop::new("cc", &[]);
    workshop.write("runtime.c", "int from_a_later_gcc(void) { return 0; }");
    workshop.write(
        "plugin.c",
        "int from_a_later_gcc(void); int main(void) { return from_a_later_gcc(); }",
    );
    workshop.build("libgcc_s.so.1", "runtime.c", "-shared -Wl,-soname,libgcc_s.so.1");
    let plugin =
        workshop.build("plugin.so", "plugin.c", "-shared libgcc_s.so.1 -Wl,-rpath,$ORIGIN");
    runs_as_without_it(with(&workshop.build("host", "host.c", ""), &plugin), None);
}

fn a_linked_wrapper_of_any_function_is_called() {
    let workshop = Workshop::new("cc", &[]);
    let linked = "-Wl,--no-as-needed,-rpath,$ORIGIN -L. -lwrapper";
    workshop.build("libwrapper.so", "wrapper.c", "-shared -DNAME=unrelated -DFIND=BY_NAME");
    for (file, names) in [
        (
            "threads.c",
            "pthread_create pthread_join pthread_tryjoin_np pthread_timedjoin_np pthread_detach",
        ),
        ("newer.c", "pthread_clockjoin_np thrd_create thrd_join thrd_detach"),
    ] {
        let program = workshop.build("program", file, linked);
        for (name, style) in names.split(' ').zip(["gnu", "sysv"].iter().cycle()) {
            let flags = format!("-shared -DNAME={name} -DFIND=BY_NAME -Wl,--hash-style={style}");
            workshop.build("libwrapper.so", "wrapper.c", &flags);
            let why = format!("libwrapper.so wraps {name}");
            let output = runs_as_without_it(Command::new(&program), Some(&why));
            assert!(output.contains(&format!("wrapped {name}")), "{output}");
        }
    }
}

/// In the program, preloaded, or linked before the stand-in.
fn a_wrapper_before_us_gets_our_threads() {
    let workshop = Workshop::new("cc", &[]);
    let plain = workshop.build("plain", "threads.c", "");
    for find in ["BY_NAME", "BY_VERSION"] {
        let flags = format!("-DNAME=pthread_create -DFIND={find}");
        workshop.build("wrapper.o", "wrapper.c", &format!("-c {flags}"));
        let wrapper = workshop.build("libwrapper.so", "wrapper.o", "-shared");
        let inside = workshop.build("inside", "threads.c", "wrapper.o");
        let both = [wrapper.clone(), library()].map(|path| path.display().to_string());
        let linked = Workshop::new("cc", &[&["-Wl,--no-as-needed".to_owned()][..], &both].concat());
        for command in [
            under("", &Command::new(inside)),
            under("", Command::new(&plain).env("LD_PRELOAD", wrapper)),
            Command::new(linked.build("linked", "threads.c", "")),
        ] {
            let (output, made) = makers(&command);
            assert_eq!((output.matches("wrapped").count(), made), (6, [6, 0]), "{command:?}");
        }
    }
}

fn a_program_may_have_options_for_its_sanitizer() {
    let workshop = Workshop::new("cc", &[]);
    let options = "const char *__asan_default_options(void) { return \"detect_leaks=0\"; }";
    workshop.write("options.c", options);
    let program = workshop.build("program", "host.c", "options.c -fsanitize=address");
    // The runtime needs the address space of an older kernel.
    let mut command = tool("setarch");
    let inner = under("", &Command::new(program));
    let outcome = run(command.arg("-R").arg(inner.get_program()).args(inner.get_args()));
    assert_eq!((outcome.status.code(), &*outcome.stderr), (Some(0), ""));
}
