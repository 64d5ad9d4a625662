//! Stacks in memory of the caller's own type.

use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use rawthread::Builder;
use rawthread::overflow::catch;
use rawthread::stack::{self, StackMemory};

use crate::overflow::recurse;
use crate::probe::{KIB, bytes, on, on_thread, refused, until_alone};
use crate::support::{Case, cases};

pub const TESTS: &[Case] =
    cases![heap_memory_is_used_and_returned, memory_is_whole_and_unlocked_whenever_it_is_dropped,];

/// Holds four whole pages of 64 KiB, wherever it starts.
const SIZE: usize = 320 * KIB + 7;

fn heap_memory_is_used_and_returned() {
    let memory = vec![1u8; SIZE];
    let range = memory.as_ptr().addr()..memory.as_ptr().addr() + SIZE;
    let handle = Builder::new().stack_memory(memory).spawn(|| (catch(recurse), stack::layout()));
    let (result, memory) = handle.unwrap().join_with_stack_memory::<Vec<u8>>();
    let (overflowed, layout) = result.unwrap();
    let whole = layout.unwrap().whole();
    assert!(overflowed.is_err() && range.start <= whole.start && whole.end <= range.end);

    let mut error = refused(Builder::new().stack_memory(memory.unwrap()).affinity([8000]));
    assert!(error.take_stack().is_none(), "it is of another type");
    error.take_stack_memory::<Vec<u8>>().unwrap().fill(2);
    assert!(error.take_stack_memory::<Vec<u8>>().is_none());

    on(Builder::new().stack_memory(Box::<[u8]>::new_uninit_slice(SIZE)), || ());
    on(Builder::new().stack_memory(vec![0u8; SIZE].leak()), || ());
}

static DROPS: AtomicUsize = AtomicUsize::new(0);

/// Its bytes lie inside it, so it must not be moved under the thread.
struct Inline([u8; SIZE]);

// SAFETY: the bytes are the value's own, and any content is valid.
unsafe impl StackMemory for Inline {
    fn bytes(&mut self) -> NonNull<[u8]> {
        NonNull::from(&mut self.0[..])
    }
}

impl Drop for Inline {
    fn drop(&mut self) {
        std::hint::black_box(&mut self.0).fill(3);
        assert_eq!(bytes("VmLck"), 0);
        DROPS.fetch_add(1, SeqCst);
    }
}

fn memory_is_whole_and_unlocked_whenever_it_is_dropped() {
    let builder = || Builder::new().stack_memory(Inline([0; SIZE])).lock_stack(true);
    let ways: [fn(Builder); 6] = [
        drop,
        |builder| builder.spawn(|| ()).unwrap().join().unwrap(),
        |builder| assert!(builder.spawn(|| ()).unwrap().join_with_stack().1.is_none()),
        |builder| drop(builder.create(|| ()).unwrap()),
        |builder| drop(refused(builder.affinity([8000]))),
        |builder| {
            drop(builder.spawn(|| ()).unwrap());
            until_alone();
            on_thread(|| ());
        },
    ];
    for (index, way) in ways.into_iter().enumerate() {
        way(builder());
        assert_eq!(DROPS.load(SeqCst), index + 1);
    }
}
