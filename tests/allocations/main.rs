//! What a thread asks of the allocator. It is a program of its own, to have its own.

#[path = "../support/mod.rs"]
mod support;

mod global;

fn main() -> std::process::ExitCode {
    support::main(&[global::TESTS])
}
