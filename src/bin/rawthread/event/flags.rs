//! The kernel's flags and constants, with their names.

use std::fmt;

use linux_raw_sys::general as linux;

/// Declares a set of flags that prints as `A|B`, or as `$none` when empty.
macro_rules! flags {
    ($type:ident, $none:literal, $($flag:ident),*) => {
        bitflags::bitflags! {
            #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
            pub struct $type: u64 {
                $(const $flag = linux::$flag as u64;)*
            }
        }

        impl $type {
            /// The name of each flag, and a number for any that has none.
            pub fn names(self) -> Vec<String> {
                let unknown = self.bits() & !Self::all().bits();
                let named = self.iter_names().map(|(name, _)| name.to_owned());
                named.chain((unknown != 0).then(|| format!("{unknown:#x}"))).collect()
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                if self.is_empty() { f.write_str($none) } else { f.write_str(&self.names().join("|")) }
            }
        }
    };
}

flags! {
    CloneFlags, "0", CLONE_VM, CLONE_FS, CLONE_FILES, CLONE_SIGHAND, CLONE_PIDFD, CLONE_PTRACE,
    CLONE_VFORK, CLONE_PARENT, CLONE_THREAD, CLONE_NEWNS, CLONE_SYSVSEM, CLONE_SETTLS,
    CLONE_PARENT_SETTID, CLONE_CHILD_CLEARTID, CLONE_DETACHED, CLONE_CHILD_SETTID, CLONE_NEWUTS,
    CLONE_NEWIPC, CLONE_NEWNET, CLONE_IO
}
flags! { Protection, "PROT_NONE", PROT_READ, PROT_WRITE, PROT_EXEC }
flags! {
    MapFlags, "0", MAP_SHARED, MAP_PRIVATE, MAP_FIXED, MAP_ANONYMOUS, MAP_GROWSDOWN, MAP_LOCKED,
    MAP_NORESERVE, MAP_POPULATE, MAP_STACK, MAP_HUGETLB, MAP_FIXED_NOREPLACE
}

/// Declares a number whose known values print by name.
macro_rules! constants {
    ($type:ident, $($name:ident),*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $type(pub u32);

        impl $type {
            $(pub const $name: Self = Self(linux::$name);)*
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match *self {
                    $(Self::$name => f.write_str(stringify!($name)),)*
                    Self(other) => write!(f, "{other:#x}"),
                }
            }
        }
    };
}

constants! {
    Advice, MADV_DONTNEED, MADV_FREE, MADV_HUGEPAGE, MADV_NOHUGEPAGE, MADV_DONTDUMP,
    MADV_WIPEONFORK, MADV_POPULATE_READ, MADV_POPULATE_WRITE, MADV_GUARD_INSTALL, MADV_GUARD_REMOVE
}
constants! { MaskChange, SIG_BLOCK, SIG_UNBLOCK, SIG_SETMASK }
constants! {
    FutexCommand, FUTEX_WAIT, FUTEX_WAKE, FUTEX_REQUEUE, FUTEX_CMP_REQUEUE, FUTEX_WAKE_OP,
    FUTEX_LOCK_PI, FUTEX_UNLOCK_PI, FUTEX_WAIT_BITSET, FUTEX_WAKE_BITSET
}
