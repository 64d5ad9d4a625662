//! The stand-in for `pthread_create`: a shared object, although Cargo takes it for a program.
//!
//! Only the C names are here, since in the library they would take over every program that uses
//! it. The work is done in `src/standin`, and `build.rs` has the linker's options.

#![cfg_attr(stand_in, no_main)]

#[cfg(stand_in)]
mod exports;
#[cfg(stand_in)]
mod imports;
#[cfg(stand_in)]
mod unwinder;

#[cfg(not(stand_in))]
fn main() -> std::process::ExitCode {
    eprintln!("this build has no stand-in, which needs a dynamically linked glibc");
    std::process::ExitCode::FAILURE
}
