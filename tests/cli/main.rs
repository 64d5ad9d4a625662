//! The command line's tests.

#[path = "../support/mod.rs"]
mod support;

mod answers;
mod attach;
mod causes;
mod doctor;
mod experiment;
mod explain;
mod frames;
mod hangs;
mod host_tools;
mod inside;
mod leaks;
mod light;
mod misleading;
mod recordings;
mod released;
mod report;
mod runtimes;
mod show;
mod signals;
mod terminal;
mod trace;
mod usage;

fn main() -> std::process::ExitCode {
    support::main(&[
        answers::CASES,
        attach::CASES,
        causes::CASES,
        doctor::CASES,
        experiment::CASES,
        explain::CASES,
        frames::CASES,
        frames::host_tools::CASES,
        hangs::CASES,
        hangs::host_tools::CASES,
        host_tools::CASES,
        leaks::CASES,
        leaks::host_tools::CASES,
        light::CASES,
        misleading::CASES,
        inside::CASES,
        inside::host_tools::CASES,
        recordings::CASES,
        released::CASES,
        runtimes::host_tools::CASES,
        show::CASES,
        signals::CASES,
        terminal::CASES,
        trace::CASES,
        usage::CASES,
    ])
}
