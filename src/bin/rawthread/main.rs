//! The `rawthread` command.

fn main() {}
