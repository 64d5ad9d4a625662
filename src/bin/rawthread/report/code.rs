//! Whose code a frame is: the user's, a runtime's or a test runner's.

use std::collections::HashSet;

use crate::event::{Frame, Language};

/// How the libraries, functions and source files of libcs and runtimes begin or are named.
const LIBRARIES: &[&str] =
    &["libc.", "libc-", "libpthread", "ld-", "libstdc++", "libc++", "librawthread"];
const FUNCTIONS: &[&str] = &[
    "std::",
    "core::",
    "alloc::",
    "rawthread::",
    "rawthread_",
    "uv_thread_create",
    "runtime.clone",
    "runtime.newosproc",
    "runtime.newm",
    "pthread_mutex_",
    "pthread_cond_",
    "pthread_rwlock_",
    "pthread_join",
    "__",
];
const ENTRIES: &[&str] =
    &["_start", "start_thread", "clone", "clone3", "syscall", "execute_native_thread_routine"];
const JAVA_PACKAGES: &[&str] = &["java.", "javax.", "jdk.", "sun.", "com.sun."];
const FOLDERS: &[&str] = &["/rustc/", "/include/c++/"];

/// Parts of the paths of pytest's files, and of the plugins that make threads.
const PYTEST: &[&str] = &[
    "/_pytest/",
    "/pytest/",
    "/bin/pytest",
    "/pluggy/",
    "/xdist/",
    "/execnet/",
    "/pytest_timeout.py",
];

/// The programs that `cargo test` runs besides the tests.
const TOOLS: &[&str] = &[
    "cargo",
    "cargo-nextest",
    "clippy-driver",
    "ld.gold",
    "ld.lld",
    "lld",
    "mold",
    "rust-lld",
    "rustc",
    "rustdoc",
    "rustup",
    "sccache",
];

/// The frames that are the user's, up to the first of generated code. That moves whenever it is
/// compiled again, so its addresses tell no places apart.
pub fn own(frames: &[Frame]) -> impl Iterator<Item = &Frame> {
    below_runtime(frames).filter(|frame| !is_runtimes(frame) && !is_runners(frame))
}

/// The same without repeats, so that a recursion is one place however deep it went.
pub fn place(frames: &[Frame]) -> Vec<&Frame> {
    let mut seen = HashSet::new();
    own(frames).filter(|frame| seen.insert(Line::of(frame))).collect()
}

/// What tells one place in a program from another. An unrolled loop has many addresses for a line.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Line<'a> {
    function: Option<&'a str>,
    file: Option<&'a str>,
    number: u64,
}

impl<'a> Line<'a> {
    pub fn of(frame: &'a Frame) -> Self {
        let (file, number) = match (&frame.file, frame.language) {
            (None, None) => (&frame.module, frame.module.as_ref().map_or(0, |_| frame.address)),
            (file, _) => (file, frame.line.unwrap_or(0).into()),
        };
        Self { function: frame.function.as_deref(), file: file.as_deref(), number }
    }
}

/// Whether a thread that was made at `frames` serves a test runner, a build tool or the JVM itself,
/// so that the user could do nothing about it.
pub fn is_housekeeping(program: Option<&str>, frames: &[Frame]) -> bool {
    let maker = below_runtime(frames).find(|frame| is_runners(frame) || !is_runtimes(frame));
    let is_from_java =
        |it: &Frame| it.module.is_none() || it.function.as_deref() == Some("JVM_StartThread");
    program.is_some_and(|program| TOOLS.contains(&file_name(program)))
        || maker.map_or_else(|| frames.iter().any(is_jdks_start), is_runners)
        || maker.is_some_and(is_in_jvm) && !frames.iter().any(is_from_java)
}

fn is_jdks_start(frame: &Frame) -> bool {
    let function = frame.function.as_deref().unwrap_or_default();
    function.ends_with(".<clinit>") || function.starts_with("java.lang.System.initPhase")
}

/// Whether it is in a package that the user has installed, and not written.
pub fn is_dependency(frame: &Frame) -> bool {
    let file = frame.file.as_deref().unwrap_or_default();
    ["/registry/src/", "-packages/"].iter().any(|folder| file.contains(folder))
}

/// Without what lies inside `pthread_create` or the JVM, and without generated code.
fn below_runtime(frames: &[Frame]) -> impl Iterator<Item = &Frame> {
    // In a static program, libc's frames are known only by what they were called from.
    let is_create = |frame: &Frame| {
        let name = frame.function.as_deref().unwrap_or_default().trim_start_matches('_');
        name.starts_with("pthread_create") || name == "thrd_create"
    };
    let libcs = frames.iter().take(8).rposition(is_create).map_or(0, |index| index + 1);
    let has_java = frames.iter().any(|frame| frame.language == Some(Language::Java));
    let named =
        frames[libcs..].iter().take_while(|it| it.module.is_some() || it.function.is_some());
    named.filter(move |frame| !(has_java && is_in_jvm(frame)))
}

pub fn is_in_jvm(frame: &Frame) -> bool {
    let module = frame.module.as_deref().map(file_name);
    module.is_some_and(|it| {
        ["libjvm.so", "libjli.so", "libjava.so", "libnio.so", "libnet.so"].contains(&it)
    })
}

fn is_runners(frame: &Frame) -> bool {
    let (function, file) = (frame.function.as_deref().unwrap_or_default(), frame.file.as_deref());
    match frame.language {
        Some(Language::Python) => {
            file.is_some_and(|file| PYTEST.iter().any(|it| file.contains(it)))
        }
        Some(Language::Java) => false,
        None => {
            file.map_or(function.starts_with("test::run_test"), |it| it.contains("/library/test/"))
        }
    }
}

fn is_runtimes(frame: &Frame) -> bool {
    let begins = |text: &str, starts: &[&str]| starts.iter().any(|start| text.starts_with(start));
    let function = frame.function.as_deref().unwrap_or_default();
    match frame.language {
        Some(Language::Java) => return begins(function, JAVA_PACKAGES),
        Some(Language::Python) => return frame.file.as_deref().is_some_and(is_pythons_own),
        None => {}
    }
    // A method of a Rust trait begins with a bracket, and a C++ template with its return type.
    let head = function.trim_start_matches('<').split(['<', '(']).next().unwrap_or_default();
    let name = head.split(" as ").next().and_then(|it| it.rsplit(' ').next()).unwrap_or_default();
    frame.module.as_deref().is_some_and(|module| begins(file_name(module), LIBRARIES))
        || begins(name, FUNCTIONS)
        || ENTRIES.contains(&function)
        || frame.file.as_deref().is_some_and(|file| FOLDERS.iter().any(|it| file.contains(it)))
}

/// Whether `file` is in Python's standard library. Installed packages lie in a folder below that.
fn is_pythons_own(file: &str) -> bool {
    let is_in_library = file.contains("/lib/python3") || file.contains("/lib64/python3");
    file.starts_with("<frozen ") || is_in_library && !file.contains("-packages/")
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// A function's name without its parameters, which in C++ can fill lines.
pub fn plain(function: &str) -> String {
    let function = function
        .split(" [clone ")
        .next()
        .unwrap_or(function)
        .replace("(anonymous namespace)::", "");
    let (name, mut depth) = (function.trim_end_matches(" const"), 0);
    let opening = name.rfind(|character| {
        depth += i32::from(character == ')') - i32::from(character == '(');
        depth == 0
    });
    match opening.filter(|&at| at > 0 && name.ends_with(')')) {
        Some(at) => name[..at].to_owned(),
        None => function,
    }
}
