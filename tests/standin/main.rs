//! The stand-in's tests. Most run a C or C++ program with and without it, and compare.

#[path = "../support/mod.rs"]
mod support;

mod command;
mod host_tools;
mod loading;
mod options;
mod programs;
mod same_as_glibc;

fn main() -> std::process::ExitCode {
    let modules = [
        command::CASES,
        host_tools::CASES,
        loading::CASES,
        loading::host_tools::CASES,
        options::CASES,
        same_as_glibc::CASES,
    ];
    support::main(if cfg!(stand_in) { &modules } else { &[] })
}
