//! The library's tests.

#[path = "../support/mod.rs"]
mod support;

mod backtraces;
mod bare;
mod cache;
mod clone;
mod control;
mod faults;
mod glibc;
mod joining;
mod kinds;
mod lifecycle;
mod limits;
mod machine_wide;
mod memory;
mod neighbours;
mod options;
mod overflow;
mod patched;
mod probe;
mod results;
use support::seccomp;
mod signals;
mod sizes;
mod stack_memory;
mod stack_options;
mod std_api;
mod system_calls;
mod unshared;

fn main() -> std::process::ExitCode {
    support::main(&[
        std_api::TESTS,
        lifecycle::TESTS,
        results::TESTS,
        system_calls::TESTS,
        bare::TESTS,
        clone::TESTS,
        sizes::TESTS,
        cache::TESTS,
        #[cfg(target_env = "gnu")]
        memory::heap::TESTS,
        memory::stacks::TESTS,
        glibc::calls::TESTS,
        glibc::fork::TESTS,
        glibc::lending::TESTS,
        glibc::loading::TESTS,
        glibc::reuse::TESTS,
        glibc::setxid::TESTS,
        patched::TESTS,
        backtraces::TESTS,
        neighbours::libraries::TESTS,
        neighbours::sandboxes::TESTS,
        neighbours::sanitizers::TESTS,
        neighbours::tools::TESTS,
        signals::TESTS,
        faults::TESTS,
        limits::TESTS,
        machine_wide::TESTS,
        overflow::recovery::TESTS,
        overflow::destructors::TESTS,
        overflow::fatal::TESTS,
        overflow::handlers::TESTS,
        overflow::own_handler::TESTS,
        overflow::signals_blocked::TESTS,
        overflow::attach::TESTS,
        overflow::unattached::TESTS,
        overflow::measure::TESTS,
        options::TESTS,
        unshared::TESTS,
        stack_options::TESTS,
        stack_memory::TESTS,
        joining::TESTS,
        control::interrupt::TESTS,
        control::safepoints::TESTS,
        control::chosen::TESTS,
        control::roots::TESTS,
        control::schedule::TESTS,
        control::census::TESTS,
        control::dump::TESTS,
    ])
}
