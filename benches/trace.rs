//! Times `rawthread trace` against `strace -f`.

fn main() {}
