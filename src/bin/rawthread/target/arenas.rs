//! Finds the arenas of glibc's malloc.
//!
//! A thread that allocates gets an arena of its own, until there are eight for each CPU. An arena
//! lies in one or more heaps. Each heap reserves 64 MiB of addresses, and opens them from the bottom
//! as it fills. It begins with a `heap_info`: see `malloc/arena.c` in glibc.

use std::collections::HashSet;

use super::maps::Mapping;
use crate::event::{Arenas, Memory};

/// The size of a heap, and its alignment.
const HEAP: u64 = 64 << 20;

pub fn arenas(mappings: &[Mapping], memory: &impl Memory) -> Arenas {
    let (mut arenas, mut unused) = (HashSet::new(), 0);
    for (open, closed) in mappings.iter().zip(mappings.iter().skip(1)) {
        // What is open may have merged with the mapping below it.
        let start = open.span.end / HEAP * HEAP;
        if open.is_writable
            && open.span.contains(&start)
            && !closed.is_writable
            && closed.span.start == open.span.end
            && closed.span.end - start >= HEAP
            && let Some([arena, _previous, _size, opened]) = memory.words(start)
            && opened == open.span.end - start
        {
            arenas.insert(arena);
            unused += HEAP - opened;
        }
    }
    Arenas { count: arenas.len() as u64, unused }
}
