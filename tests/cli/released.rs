//! The record of the released commands and flags. Add to it, and change nothing that is there.

use crate::report::rawthread;
use crate::support::{Case, cases, command_line, run};

pub const CASES: &[Case] = cases![every_flag_is_accepted, every_name_is_accepted];

const REPORT_FLAGS: &[&str] = &["-v -o - --json", "--verbose --output - --html"];

fn every_flag_is_accepted() {
    let accepts = |line: &str| rawthread(&line.split_whitespace().collect::<Vec<_>>()).success();
    for flags in REPORT_FLAGS {
        accepts(&format!("{flags} --stack-size 256k"));
        accepts(&format!("explain bare {flags} --stack-size 256k"));
        for separator in [&["--"][..], &[]] {
            let mut trace = command_line();
            trace.arg("trace").args(flags.split(' ')).args(separator);
            // The last flag is the traced program's.
            run(trace.arg(command_line().get_program()).arg("-V")).success();
        }
    }
    for line in ["doctor --stack-size 256k", "-V", "--version", "-h", "--help", "help"] {
        accepts(line);
    }
    for command in ["explain", "trace", "experiment", "doctor"] {
        accepts(&format!("{command} -h"));
        accepts(&format!("help {command}"));
    }
}

fn every_name_is_accepted() {
    let experiments = "no-vm no-fs no-files no-sighand no-thread no-tls no-guard no-cleartid \
                       private-futex no-handshake";
    for (command, names) in [("explain", "pthread std rawthread bare"), ("experiment", experiments)]
    {
        // With `--help` nothing runs, yet the name before it is checked.
        let status = |name| rawthread(&[command, name, "--help"]).status.code();
        assert_eq!(status("no-such"), Some(2));
        for name in names.split(' ') {
            assert_eq!(status(name), Some(0), "{command} {name}");
        }
    }
}
