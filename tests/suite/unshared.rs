//! A thread with a working directory or a descriptor table of its own.

use std::env::{current_dir, set_current_dir};
use std::fs::File;
use std::os::fd::{AsRawFd, IntoRawFd, RawFd};
use std::path::Path;

use nix::sys::stat::{Mode, umask};
use rawthread::Builder;

use crate::probe::{cause, on, on_thread, status};
use crate::support::{Case, cases};

pub const TESTS: &[Case] = cases![
    the_working_directory_and_the_umask_can_be_its_own,
    the_descriptor_table_can_be_its_own,
];

fn the_working_directory_and_the_umask_can_be_its_own() {
    let observe = || (current_dir().unwrap(), status("Umask"));
    let change = || (set_current_dir("/proc").unwrap(), umask(Mode::all()));
    let (before, changed) = (observe(), ("/proc".into(), "0777".to_owned()));
    on(Builder::new().own_working_directory(true), || {
        assert_eq!(observe(), before);
        on_thread(change);
        assert_eq!(observe(), changed);
    });
    assert_eq!(observe(), before);
    on(Builder::new().own_working_directory(false), change);
    assert_eq!(observe(), changed);

    let error = cause(Builder::new().own_working_directory(true).attach());
    assert!(error.to_string().contains("own_working_directory"), "{error}");
}

fn the_descriptor_table_can_be_its_own() {
    let is_open = |fd: RawFd| Path::new(&format!("/proc/thread-self/fd/{fd}")).is_symlink();
    let older = File::open("/dev/null").unwrap();
    // SAFETY: the thread closes only its copy, and what it opens leaves it only as a number.
    let newer = on(unsafe { Builder::new().own_descriptor_table(true) }, || unsafe {
        let newer = File::open("/dev/null").unwrap().into_raw_fd();
        assert!(libc::close(older.as_raw_fd()) == 0 && on_thread(|| is_open(newer)));
        newer
    });
    assert!(is_open(older.as_raw_fd()) && !is_open(newer));
}
