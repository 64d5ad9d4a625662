//! What a thread asks of the allocators, and when. It is a program of its own, to have its own of both.

#[path = "../support/mod.rs"]
mod support;

mod global;
mod malloc;
mod moments;

fn main() -> std::process::ExitCode {
    support::main(&[global::TESTS, moments::TESTS])
}
