//! Reads `src/` and checks its shape: no files use each other in a circle, and no layer uses a higher one.
//!
//! A file uses another if it names an item defined there: in a `use`, in code or inside a macro.
//! Re-exports are followed, so a `mod.rs` that defines nothing is on no circle. Doc links and
//! `#[cfg(test)]` modules do not count. Types are not inferred, so a method call is not seen.

#![cfg(not(cross_tests))]

mod circles;
mod layers;
mod resolve;
mod samples;
mod source;

use std::path::Path;

use source::Source;

#[track_caller]
fn assert_src_passes(check: fn(&Source) -> Vec<String>) {
    let faults = check(&Source::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src")));
    assert!(faults.is_empty(), "in src/:\n\n{}", faults.join("\n"));
}

#[test]
fn no_files_use_each_other_in_a_circle() {
    assert_src_passes(circles::faults);
}

#[test]
fn each_layer_of_the_library_uses_only_those_below_it() {
    assert_src_passes(|source| layers::faults(source, &layers::LIBRARY));
}

#[test]
fn each_layer_of_the_command_uses_only_those_that_it_may() {
    assert_src_passes(|source| layers::faults(source, &layers::COMMAND));
}
