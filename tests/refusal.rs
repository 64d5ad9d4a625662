//! On a libc that we cannot build threads for, `spawn` says so and the rest still works.
//!
//! `RAWTHREAD_EXPECT_REFUSAL` holds text that the refusal must contain. Unset, none is expected. With the
//! feature `pthread-fallback`, it is the reason for the fallback instead.

#[path = "support/mod.rs"]
mod support;

use std::ffi::c_void;
use std::io::ErrorKind;
use std::process::ExitCode;
use std::sync::Arc;
use std::{env, hint, ptr};

use rawthread::raw::{CloneFlags, Guard, Stack, StackSizes, bare};
use rawthread::{Builder, SpawnError, SpawnMethod, Step, overflow};

fn main() -> ExitCode {
    support::main(&[support::cases![
        spawn_is_refused_only_where_expected,
        bare_threads_work,
        an_attached_thread_recovers,
    ]])
}

fn spawn_is_refused_only_where_expected() {
    let token = Arc::new(());
    let held = Arc::clone(&token);
    let spawned = Builder::new().spawn(move || drop(held));
    match env::var("RAWTHREAD_EXPECT_REFUSAL") {
        Err(_) => {
            spawned.unwrap().join().unwrap();
            assert_eq!(rawthread::spawn_method().unwrap(), SpawnMethod::RawClone);
        }
        Ok(cause) if cfg!(feature = "pthread-fallback") => {
            spawned.unwrap().join().unwrap();
            let method = rawthread::spawn_method().unwrap();
            let SpawnMethod::PthreadCreate { reason, .. } = method else { panic!("{method:?}") };
            assert!(reason.contains(&cause), "{reason}");
        }
        Ok(cause) => {
            let error = spawned.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Unsupported);
            let message = error.to_string();
            for part in [&cause, "pthread-fallback", "rawthread::raw"] {
                assert!(message.contains(part), "{message}");
            }
            assert_eq!(rawthread::spawn_method().unwrap_err().to_string(), message);
            assert_eq!(error.downcast::<SpawnError>().unwrap().step(), Step::CheckLibc);
        }
    }
    assert_eq!(Arc::strong_count(&token), 1);
}

fn bare_threads_work() {
    for flags in [CloneFlags::MINIMAL, CloneFlags::USABLE] {
        let stack = Stack::map(StackSizes::new(64 << 10), Guard::Mprotect).unwrap();
        let body = |_: *mut c_void| rawthread::raw::tid() as usize;
        // SAFETY: the body makes one raw system call.
        let thread = unsafe { bare::spawn(stack, flags, body, ptr::null_mut()) }.unwrap();
        assert_eq!(thread.tid() as usize, thread.join().0);
    }
}

fn an_attached_thread_recovers() {
    fn recurse() -> Result<u64, overflow::StackOverflow> {
        overflow::check()?;
        Ok(hint::black_box(if hint::black_box(true) { recurse()? } else { 0 }) + 1)
    }
    let _attached = rawthread::attach().unwrap();
    assert!(recurse().is_err());
}
