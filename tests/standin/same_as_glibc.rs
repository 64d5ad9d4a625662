//! Each case of each program prints the same, and ends in the same way, as on plain glibc.

use std::process::Command;

use crate::programs::{built, under};
use crate::support::{Case, cases, require_root, run};

pub const CASES: &[Case] = cases![
    attributes,
    joins,
    exits,
    late_detach,
    forks,
    freeing,
    heap,
    locks,
    sandbox,
    traces,
    executable_stack,
    late_executable_stack,
    unwinding
];

fn compare(name: &str) {
    let program = built(name);
    let names = run(&mut Command::new(&program)).success().stdout;
    assert!(!names.is_empty());
    let mut faults = String::new();
    for name in names.lines() {
        // If this test runs out of time, the last line tells where.
        println!("{name}");
        let mut command = Command::new(&program);
        let plain = run(command.arg(name));
        let has_worked = plain.status.code().is_some() && plain.stderr.is_empty();
        assert!(has_worked && !plain.stdout.is_empty(), "{name} on plain glibc: {plain}");

        for options in ["", "--summary --cache-size 0"] {
            let ours = run(&mut under(options, &command));
            // The summary is the proof that the threads were ours.
            let is_ours = ours.stderr.contains("start routine");
            let said_enough = if options.is_empty() { ours.stderr.is_empty() } else { is_ours };
            if (ours.status, &ours.stdout) != (plain.status, &plain.stdout) || !said_enough {
                faults += &format!("\n{name} on glibc: {plain}\nand with run {options}: {ours}");
            }
        }
    }
    assert!(faults.is_empty(), "{faults}");
}

fn attributes() {
    compare("attributes");
}

fn joins() {
    built("liblocal.so");
    compare("joins");
}

fn exits() {
    compare("exits");
}

fn late_detach() {
    require_root();
    compare("late_detach");
}

fn forks() {
    compare("forks");
}

fn freeing() {
    compare("freeing");
}

fn heap() {
    compare("heap");
}

fn locks() {
    compare("locks");
}

fn sandbox() {
    compare("sandbox");
}

fn traces() {
    compare("traces");
}

fn executable_stack() {
    compare("executable_stack");
}

fn late_executable_stack() {
    built("libexecutable_stack.so");
    compare("late_executable_stack");
}

fn unwinding() {
    compare("unwinding");
}
