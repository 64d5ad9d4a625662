//! Our threads are full members of a glibc process.

pub mod calls;
pub mod fork;
pub mod lending;
pub mod loading;
pub mod reuse;
pub mod setxid;
