//! Tools, libraries and sandboxes get on with our threads as they do with pthreads.

pub mod libraries;
pub mod sandboxes;
pub mod sanitizers;
pub mod tools;
