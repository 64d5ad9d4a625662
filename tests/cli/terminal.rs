//! Job control, with the test as the shell on a terminal of its own.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::mem::ManuallyDrop;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::{process, thread};

use nix::pty::openpty;
use nix::sys::signal::Signal::{SIGCONT, SIGINT, SIGTSTP};
use nix::sys::signal::{SigSet, killpg, raise};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, setpgid, setsid, tcsetpgrp};

use crate::report::tracing;
use crate::signals::{Session, wait_for_a_line};
use crate::support::{Case, cases, program, run, until};

pub const CASES: &[Case] = cases![
    typed_ctrl_c_ends_the_command,
    typed_ctrl_c_reaches_a_command_in_a_group_of_its_own,
    an_ignored_ctrl_z_does_not_stop_us_later,
    we_stop_with_a_command_that_stops_itself,
    we_stop_with_a_command_in_a_group_of_its_own,
    we_stop_once_for_many_threads_and_no_main_thread,
];

const CTRL_C: u8 = 3;
const CTRL_Z: u8 = 26;

/// `rawthread trace` as the terminal's foreground job.
struct Foreground {
    session: Session,
    job: Pid,
    /// Closing it would hang up on the test.
    keyboard: ManuallyDrop<File>,
}

/// Runs `shell` in a process that leads no group, since only such a one can begin a session.
fn as_shell(shell: fn()) {
    run(&mut program(shell)).success();
}

impl Foreground {
    fn start(command: fn()) -> Self {
        setsid().unwrap();
        let terminal = openpty(None, None).unwrap();
        // SAFETY: this request takes an integer, and touches no memory.
        assert_eq!(unsafe { libc::ioctl(terminal.slave.as_raw_fd(), libc::TIOCSCTTY, 0) }, 0);
        let session = Session::spawn(tracing(&program(command), &["--json"]).process_group(0));
        let job = Pid::from_raw(session.tracer.id() as i32);
        tcsetpgrp(&terminal.slave, job).unwrap();
        Self { session, job, keyboard: ManuallyDrop::new(terminal.master.into()) }
    }

    fn press(&mut self, key: u8) {
        self.keyboard.write_all(&[key]).unwrap();
    }

    fn wait(&self) -> WaitStatus {
        waitpid(self.job, Some(WaitPidFlag::WUNTRACED)).unwrap()
    }

    fn assert_ctrl_c_ends_it(mut self) {
        self.press(CTRL_C);
        assert_eq!(self.session.report().names(), ["waiter"]);
        assert_eq!(self.wait(), WaitStatus::Signaled(self.job, SIGINT, false));
    }

    /// For a command that calls `stop_twice`.
    fn assert_stops_twice(mut self) {
        self.session.release();
        for _ in 0..2 {
            assert_eq!(self.wait(), WaitStatus::Stopped(self.job, SIGTSTP));
            // As `fg` does.
            killpg(self.job, SIGCONT).unwrap();
        }
        assert_eq!(self.session.report().exit_code, Some(0));
        assert_eq!(self.wait(), WaitStatus::Exited(self.job, 0));
    }
}

fn leave_the_group() {
    setpgid(Pid::this(), Pid::this()).unwrap();
}

fn stop_twice() {
    wait_for_a_line();
    (0..2).for_each(|_| raise(SIGTSTP).unwrap());
}

fn typed_ctrl_c_ends_the_command() {
    as_shell(|| Foreground::start(wait_for_a_line).assert_ctrl_c_ends_it());
}

fn typed_ctrl_c_reaches_a_command_in_a_group_of_its_own() {
    as_shell(|| {
        let command = || {
            leave_the_group();
            wait_for_a_line();
        };
        Foreground::start(command).assert_ctrl_c_ends_it();
    });
}

fn an_ignored_ctrl_z_does_not_stop_us_later() {
    as_shell(|| {
        let mut foreground = Foreground::start(|| {
            SigSet::from(SIGTSTP).thread_block().unwrap();
            println!("{}", process::id());
            SigSet::from(SIGTSTP).wait().unwrap();
            io::stdin().read_exact(&mut [0]).unwrap();
            println!("released");
        });
        foreground.press(CTRL_Z);
        let status = format!("/proc/{}/status", foreground.job);
        let pending = format!("ShdPnd:\t{:016x}", 1 << (libc::SIGTSTP - 1));
        until(|| fs::read_to_string(&status).unwrap().contains(&pending));
        foreground.session.release();
        assert_eq!(foreground.wait(), WaitStatus::Exited(foreground.job, 0));
    });
}

fn we_stop_with_a_command_that_stops_itself() {
    as_shell(|| Foreground::start(stop_twice).assert_stops_twice());
}

fn we_stop_with_a_command_in_a_group_of_its_own() {
    as_shell(|| {
        let command = || {
            leave_the_group();
            stop_twice();
        };
        Foreground::start(command).assert_stops_twice();
    });
}

fn we_stop_once_for_many_threads_and_no_main_thread() {
    as_shell(|| {
        let command = || {
            for _ in 0..3 {
                thread::spawn(|| until(|| false));
            }
            thread::spawn(|| {
                until(|| fs::read_to_string("/proc/self/status").unwrap().contains("State:\tZ"));
                stop_twice();
                process::exit(0);
            });
            // SAFETY: it ends only this thread, from whose stack the others borrow nothing.
            unsafe { libc::syscall(libc::SYS_exit, 0) };
        };
        Foreground::start(command).assert_stops_twice();
    });
}
