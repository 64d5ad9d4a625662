//! Linux threads from the raw `clone` system call.
