//! Whether the loader has ever had a second namespace, for `dlmopen` or an auditor.
//!
//! Its table of them is `_dl_ns` in glibc's `sysdeps/generic/ldsodefs.h`, which `elf/dl-open.c` fills in.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Acquire;

/// The start of `_rtld_global`, which is that table. Up to glibc 2.40 an entry takes 152 to 168 bytes.
#[repr(C)]
pub(super) struct Namespaces {
    _first: [AtomicUsize; 168 / 8],
    /// As much as lies in the second entry at any of those sizes.
    second: [AtomicUsize; (2 * 152 - 168) / 8],
}

impl Namespaces {
    /// An entry is zero until its first use, which sets up a lock there for good.
    pub(super) fn only_one(&self) -> bool {
        self.second.iter().all(|word| word.load(Acquire) == 0)
    }
}
