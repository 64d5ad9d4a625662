//! Runs every example under strace, and checks that it makes the calls that it says it does.

#[path = "../support/mod.rs"]
mod support;

mod by_hand;
mod ladder;
mod no_libc;
mod reading;
mod safe_api;

fn main() -> std::process::ExitCode {
    support::main(&[ladder::CASES, by_hand::CASES, no_libc::CASES, safe_api::CASES])
}
