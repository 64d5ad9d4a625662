//! Our threads are full members of a glibc process.

pub mod calls;
pub mod fork;
pub mod loading;
pub mod reuse;
pub mod setxid;
