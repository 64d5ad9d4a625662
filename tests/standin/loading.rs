//! The stand-in loads into any program, changes none of its libraries, and passes no wrapper by.

pub mod host_tools;

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::path::Path;
use std::process::Command;
use std::{fs, mem};

use object::elf::{DT_NEEDED, DT_RELR, DT_VERNEED};
use object::read::elf::{Dyn, ElfFile64};
use object::{LittleEndian, Object, ObjectSymbol};

use crate::programs::{built, case, library, under};
use crate::support::{Case, cases, run};

pub const CASES: &[Case] = cases![
    it_needs_one_library_and_no_version,
    it_asks_the_loader_only_for_what_glibc_2_17_has,
    a_wrapper_that_is_preloaded_after_us_is_called,
];

/// Returns what `command` printed, which is the same with the stand-in. That must give the reason `why`
/// once, or else say nothing.
fn runs_as_without_it(mut command: Command, why: Option<&str>) -> String {
    let plain = run(&mut command).success();
    let ours = run(&mut under("", command.env("LD_BIND_NOW", "1"))).success();
    assert_eq!(ours.stdout, plain.stdout, "{command:?}");
    let said: Vec<_> =
        ours.stderr.lines().map(|line| why.is_some_and(|why| line.ends_with(why))).collect();
    assert_eq!(said, Vec::from_iter(why.map(|_| true)), "{command:?}: {ours}");
    ours.stdout
}

fn it_needs_one_library_and_no_version() {
    let bytes = fs::read(library()).unwrap();
    let file = ElfFile64::<LittleEndian>::parse(&*bytes).unwrap();
    let (entries, _) = file.elf_section_table().dynamic(LittleEndian, &*bytes).unwrap().unwrap();
    let count = |tag| entries.iter().filter(|entry| entry.d_tag(LittleEndian) == tag).count();
    assert_eq!([DT_VERNEED, DT_RELR].map(count), [0, 0]);
    assert_eq!(needed_libraries(&library()), ["libc.so.6"]);
}

fn needed_libraries(object: &Path) -> Vec<String> {
    let bytes = fs::read(object).unwrap();
    let file = ElfFile64::<LittleEndian>::parse(&*bytes).unwrap();
    let sections = file.elf_section_table();
    let (entries, link) = sections.dynamic(LittleEndian, &*bytes).unwrap().unwrap();
    let strings = sections.strings(LittleEndian, &*bytes, link).unwrap();
    let needed = entries.iter().filter(|entry| entry.d_tag(LittleEndian) == DT_NEEDED);
    needed
        .map(|it| String::from_utf8_lossy(it.string(LittleEndian, strings).unwrap()).into())
        .collect()
}

/// A function that was added to `libc.so.6` after 2.17, or moved there, has a later version. One with
/// several versions would be bound to the oldest, since the stand-in names none.
fn it_asks_the_loader_only_for_what_glibc_2_17_has() {
    // SAFETY: `Dl_info` is plain pointers, and the name is the loader's own.
    let libc = unsafe {
        let mut object: libc::Dl_info = mem::zeroed();
        libc::dladdr(libc::gnu_get_libc_version().cast(), &mut object);
        fs::read(CStr::from_ptr(object.dli_fname).to_str().unwrap()).unwrap()
    };
    let libc = ElfFile64::<LittleEndian>::parse(&*libc).unwrap();
    let table = libc.elf_section_table().versions(LittleEndian, libc.data()).unwrap().unwrap();
    let mut versions = BTreeMap::<_, Vec<_>>::new();
    for symbol in libc.dynamic_symbols().filter(|symbol| !symbol.is_undefined()) {
        let version =
            table.version(table.version_index(LittleEndian, symbol.index()).into()).unwrap();
        let name = str::from_utf8(version.map_or(b"", |version| version.name())).unwrap();
        let minor = name.split('.').nth(1).map_or(u32::MAX, |minor| minor.parse().unwrap());
        versions.entry(symbol.name().unwrap()).or_default().push(minor);
    }

    let bytes = fs::read(library()).unwrap();
    let file = ElfFile64::<LittleEndian>::parse(&*bytes).unwrap();
    let imports =
        file.dynamic_symbols().filter(|it| it.is_undefined() && it.is_global() && !it.is_weak());
    let imports: Vec<_> = imports.map(|symbol| symbol.name().unwrap()).collect();
    assert!(imports.contains(&"malloc"));
    // The first is the loader's. The other two kept their meaning and their library in a later version.
    let is_harmless = |name| ["__tls_get_addr", "memcpy", "clock_gettime"].contains(&name);
    let is_old = |name| matches!(versions.get(name).map(Vec::as_slice), Some([..=17]));
    let late: Vec<_> =
        imports.into_iter().filter(|&name| !is_harmless(name) && !is_old(name)).collect();
    assert!(late.is_empty(), "add {late:?} to src/bin/rawthread-stand-in/imports.rs");
}

fn a_wrapper_that_is_preloaded_after_us_is_called() {
    let mut subject = case("subject", "stack_sizes");
    let wrapper = built("libwrapper.so");
    let plain = run(subject.env("LD_PRELOAD", &wrapper)).success();
    let both = std::env::join_paths([library(), wrapper]).unwrap();
    let ours = run(subject.env("LD_PRELOAD", both)).success();
    assert_eq!((ours.stdout.matches("wrapped").count(), &ours.stdout), (3, &plain.stdout));
    assert_eq!(ours.stderr.matches("libwrapper.so wraps pthread_create\n").count(), 1, "{ours}");
}
