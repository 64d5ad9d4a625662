//! The checks themselves, on small trees.

use std::fs;

use crate::source::Source;
use crate::{circles, layers};

fn tree(files: &[(&str, &str)]) -> Source {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let file = folder.path().join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
    }
    Source::read(folder.path())
}

/// The circles of a tree in which `a.rs` uses `b.rs`, and `b.rs` also holds `code`.
fn circles_with(code: &str) -> Vec<String> {
    circles::faults(&tree(&[
        ("lib.rs", "mod a; mod b; pub use a::A as Renamed; pub use a::*;"),
        ("a.rs", "pub struct A(crate::b::B);"),
        ("b.rs", &format!("pub struct B; {code}")),
    ]))
}

#[test]
fn every_way_of_naming_an_item_closes_a_circle() {
    for code in [
        "use crate::a::A;",
        "use super::{a::{A as Other}};",
        "pub use crate::a::A;",
        "use crate::Renamed;",
        "use crate::A;",
        "use crate::a::*; fn f(_: A) {}",
        "use crate::a::{self as other}; fn f(_: Vec<other::A>) {}",
        "fn f() { super::a::A::new(); }",
        "fn f() { use crate::a; a::A::new(); }",
        "fn f() { assert!(matches!(x, Some(crate::a::A(_)))); }",
        "macro_rules! m { () => { $crate::a::A } }",
        "m! { use crate::a::{A}; }",
        "#[arg(value_parser = crate::a::A::parse)] struct S;",
        "mod inner { use super::super::a::A; }",
        "#[cfg(not(test))] mod inner { use crate::a::A; }",
    ] {
        assert_eq!(circles_with(code), ["a.rs uses b.rs: B\nb.rs uses a.rs: A\n"], "{code}");
    }
}

#[test]
fn docs_tests_and_other_crates_close_no_circle() {
    for code in [
        "/// See [`crate::a::A`].\nfn f() {}",
        "#[cfg(test)] mod tests { use crate::a::A; }",
        "const TEXT: &str = \"crate::a::A\";",
        "use other::a::A; fn f(_: A, _: ::a::A) {}",
        "use crate::a::*; use other::A; fn f(_: A) {}",
    ] {
        assert_eq!(circles_with(code), [""; 0], "{code}");
    }
}

#[test]
fn a_long_circle_in_the_command_is_shown_edge_by_edge() {
    let source = tree(&[
        ("lib.rs", ""),
        ("bin/tool/main.rs", "mod model; struct Options; fn main() { model::build(); }"),
        ("bin/tool/model/mod.rs", "mod step; pub fn build() { step::first(step::Kind::A); }"),
        ("bin/tool/model/step.rs", "kinds!(A); pub fn first(_: crate::Options) {}"),
    ]);
    let circle = "bin/tool/main.rs uses bin/tool/model/mod.rs: build\n\
        bin/tool/model/mod.rs uses bin/tool/model/step.rs: Kind, first\n\
        bin/tool/model/step.rs uses bin/tool/main.rs: Options\n";
    assert_eq!(circles::faults(&source), [circle]);
}

#[test]
fn a_module_is_on_a_circle_only_for_what_it_defines() {
    let circles = |parent: &str| {
        circles::faults(&tree(&[
            ("lib.rs", "mod m;"),
            ("m/mod.rs", &format!("mod spawn; pub use spawn::spawn; {parent}")),
            ("m/spawn.rs", "pub fn spawn() -> super::Id {}"),
            ("m/id.rs", "bitflags! { pub struct Id: u8 {} }"),
        ]))
    };
    assert_eq!(circles("mod id; pub use id::Id;"), [""; 0]);
    assert_eq!(circles("#[path = \"id.rs\"] mod other; pub use other::*;"), [""; 0]);
    assert_eq!(
        circles("pub struct Id;"),
        ["m/mod.rs uses m/spawn.rs: spawn\nm/spawn.rs uses m/mod.rs: Id\n"]
    );
}

/// The faults of a library of three layers whose middle one holds `code`.
fn layer_faults_with(code: &str) -> Vec<String> {
    let source = tree(&[
        ("lib.rs", "mod raw; mod host; mod thread; pub use {raw::Stack, thread::*}; struct Top;"),
        ("raw.rs", "pub struct Stack;"),
        ("host/mod.rs", "mod glibc;"),
        ("host/glibc.rs", code),
        ("thread.rs", "pub use crate::raw::Stack as Again; pub struct Builder(crate::host::Libc);"),
    ]);
    layers::faults(&source, &layers::LIBRARY)
}

#[test]
fn a_layer_may_use_only_lower_ones() {
    assert_eq!(layer_faults_with("use crate::{raw, Stack}; use std::thread;"), [""; 0]);
    for (code, fault) in [
        ("use crate::Builder;", "`Builder`, but thread is above host"),
        ("fn f() { m!(super::super::Builder::new()) }", "`Builder`, but thread is above host"),
        ("use crate::thread::Again;", "`thread`, but thread is above host"),
        ("use crate::Top;", "`Top`, but lib.rs is above host"),
    ] {
        assert_eq!(layer_faults_with(code), [format!("host/glibc.rs uses {fault}")], "{code}");
    }
}

#[test]
fn a_module_outside_the_table_fails() {
    let source = tree(&[("lib.rs", "mod raw {} mod util;"), ("util.rs", "")]);
    assert_eq!(layers::faults(&source, &layers::LIBRARY), ["`util` is not in the table of layers"]);
}

#[test]
fn the_command_keeps_reading_a_process_apart_from_making_sense_of_it() {
    let may_use = |user: &str, used: &str| {
        let main =
            format!("mod {user} {{ use crate::{used}::Item; }} mod {used} {{ pub struct Item; }}");
        layers::faults(&tree(&[("bin/rawthread/main.rs", &main)]), &layers::COMMAND).is_empty()
    };
    assert!(may_use("model", "event") && may_use("capture", "target"));
    for (user, used) in
        [("model", "target"), ("model", "capture"), ("target", "model"), ("render", "target")]
    {
        assert!(!may_use(user, used), "{user} may use {used}");
    }
}
