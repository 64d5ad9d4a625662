//! The limits that a new thread counts against, and how near a process is to each.
//!
//! The kernel answers `EAGAIN` or `ENOMEM`, and never says which limit it was. So we read them all
//! just afterwards, and look for one that has no room. The rules are those of `copy_process` in
//! Linux's `kernel/fork.c`, `alloc_pid` in `kernel/pid.c`, and `do_mmap` in `mm/mmap.c`.

mod files;
mod limit;
mod machine;
mod process;
mod status;

pub use limit::{Limit, LimitKind};
pub use machine::{Namespace, SPARE_MAPPINGS, is_pid_max_nested, mappings_with_room};
pub use process::Process;
