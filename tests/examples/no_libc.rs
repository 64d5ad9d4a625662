//! The crate in `examples/no-libc`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use object::elf::{PT_DYNAMIC, PT_INTERP, PT_TLS};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{LittleEndian, Object, ObjectSymbol, SymbolKind};

use crate::reading::{NINE_FLAGS, span};
use crate::support::{Case, cases, run, skip, strace, tool};

pub const CASES: &[Case] = cases![contains_no_libc, runs_four_threads_through_the_handshake];

fn program() -> PathBuf {
    let build_folder = env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
    if env::var_os("RAWTHREAD_TEST_STAGED").is_some() {
        return build_folder.join("no-libc");
    }
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/no-libc");
    if !source.exists() {
        skip("needs examples/no-libc, which `cargo package` leaves out");
    }
    let target = build_folder.join("no-libc-target");
    let mut cargo = tool("cargo");
    cargo.args(["build", "--release", "--locked", "--target-dir"]).arg(&target);
    run(cargo.current_dir(source)).success();
    target.join("release/no-libc")
}

fn contains_no_libc() {
    let bytes = fs::read(program()).unwrap();
    let elf = ElfFile64::<LittleEndian>::parse(&*bytes).unwrap();
    // Needed libraries would be listed in the dynamic segment, and any libc has thread-locals.
    for segment in elf.elf_program_headers() {
        assert!(![PT_INTERP, PT_DYNAMIC, PT_TLS].contains(&segment.p_type(LittleEndian)));
    }
    assert_eq!(elf.entry(), elf.symbol_by_name("_start").unwrap().address());

    // Every function is Rust's, the compiler's, or one that the crate defines under a C name.
    let own = "_start rust_eh_personality getauxval memcpy memset";
    let is_own = |name: &str| own.split(' ').any(|own| own == name);
    let atomics = ["__aarch64_", "init_cpu_features", "init_have_lse_atomics"];
    let is_compilers = |name: &str| atomics.iter().any(|part| name.contains(part));
    let is_rust = |name: &str| name.starts_with("_ZN") || name.starts_with("_R");
    let foreign: Vec<_> = (elf.symbols())
        .filter(|symbol| symbol.kind() == SymbolKind::Text || symbol.is_undefined())
        .map(|symbol| symbol.name().unwrap())
        .filter(|name| !is_rust(name) && !is_compilers(name) && !is_own(name))
        .collect();
    assert!(foreign.is_empty(), "{foreign:?}");
}

fn runs_four_threads_through_the_handshake() {
    let trace = strace(&Command::new(program()), &[]);
    eprintln!("{trace}");
    assert!(trace.outcome.status.success());
    let (pid, clones, stdout) = (trace.pid(), trace.clones(), &trace.outcome.stdout);
    assert!(stdout.ends_with("\n17984 primes below 200000; a sieve finds 17984\n"));

    // A libc's start-up would show here. Before Linux 6.4, the page size comes from a file.
    let mut start_up = trace.names(pid).into_iter().take_while(|name| *name != "mmap");
    let page_size = ["prctl", "open", "openat", "read", "close"];
    assert_eq!(start_up.next(), Some("execve"));
    assert!(start_up.all(|name| page_size.contains(&name)));

    assert_eq!(clones.len(), 4);
    let last_clone = trace.calls.iter().rposition(|call| call.is_clone()).unwrap();
    let first_start = trace.first(pid, "futex", "FUTEX_WAKE_PRIVATE");
    assert!(last_clone < first_start);
    for clone in clones {
        let (tid, stack) = (clone.child(), trace.stack_of(clone));
        assert_eq!(clone.field("flags"), NINE_FLAGS);
        assert!(stdout.contains(&format!("thread {tid} is Initialized\n")));
        assert_eq!(trace.names(tid), ["exit"]);
        let exit = trace.first(tid, "exit", "");
        assert!(last_clone < exit && exit < trace.first(pid, "munmap", &span(&stack)));
    }
}
