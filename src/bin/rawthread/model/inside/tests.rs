use super::functions::plain;
use super::*;
use crate::event::{Flow, Instruction, KernelAct, KernelEvent, Place, Stepped, SteppedCall};
use crate::model::{Lane, StepKind};

#[test]
fn pairs_what_two_sequences_have_in_common() {
    let pairs = align(&["mmap", "munmap", "mprotect"], &["mmap", "mprotect", "futex"]);
    assert_eq!(pairs, [(Some(0), Some(0)), (Some(1), None), (Some(2), Some(1)), (None, Some(2))]);
}

#[test]
fn names_lose_their_types() {
    assert_eq!(plain("<a::Type<fn() -> u8> as b::Trait<T>>::method::<U>"), "a::Type::method");
    assert_eq!(plain("__GI__dl_lookup.part.0"), "_dl_lookup");
    assert_eq!(plain("libc.so.6+0x40"), "libc.so.6+0x40");
}

/// A libc without symbols calls the loader through a stub that is not bound yet.
#[test]
fn lazy_binding_is_told_apart_without_symbols() {
    use Flow::*;
    let (libc, loader) = ("libc.so.6", "ld-linux.so.2");
    let code = [
        (libc, Some("pthread_create"), 0x9000, 1000, Call),
        (libc, None, 0x100, 992, Plain),
        (libc, None, 0x106, 984, Plain),
        (libc, None, 0x10, 976, Plain),
        (loader, None, 0x80_0000, 976, Call),
        (loader, None, 0x80_1000, 900, Return),
        (loader, None, 0x80_0005, 992, Plain),
        (loader, Some("_dl_allocate_tls"), 0x80_9000, 992, Call),
        (loader, None, 0x80_a000, 984, Return),
        (loader, Some("_dl_allocate_tls"), 0x80_9005, 992, Return),
        (libc, Some("pthread_create"), 0x9005, 1000, Plain),
    ];
    let mut stepped = Stepped::default();
    for (module, symbol, address, stack_pointer, flow) in code {
        let functions = symbol.map(str::to_owned).into_iter().collect();
        let place = Place { module: module.into(), offset: address, functions, has_lines: false };
        stepped.places.insert(address, place);
        stepped.tracks.creator.instructions.push(Instruction { address, stack_pointer, flow });
    }
    stepped.tracks.creator.calls.push(SteppedCall {
        name: "clone",
        after: code.len(),
        ..Default::default()
    });
    let outline =
        [Outline { lane: Lane::Creator, kind: Some(StepKind::Clone), calls: vec!["clone"] }];
    let [inside] = &from_instructions(&outline, &stepped, None)[..] else { panic!() };
    let tree: Vec<_> =
        inside.functions.iter().map(|it| (it.depth, &*it.name, it.instructions)).collect();
    let expected = [
        (0, "pthread_create", 11),
        (1, "lazy binding", 6),
        (1, "_dl_allocate_tls", 3),
        (2, "ld-linux.so.2+0x80a000", 1),
    ];
    assert_eq!((&tree[..], inside.instructions, inside.lazy_binding), (&expected[..], 5, 6));
}

/// As on Linux 6.1, which names no cache, and shows none of the pages that vmalloc takes.
#[test]
fn an_older_kernels_objects_are_known_by_their_callers() {
    let event = |act, callers: &str| KernelEvent {
        at: 0,
        act,
        callers: callers.split(' ').map(Into::into).collect(),
    };
    let spawn = vec![
        event(KernelAct::Object { cache: None, bytes: 6080 }, "kmem_cache_alloc_node copy_process"),
        event(
            KernelAct::Memory { asked: 64, bytes: 64 },
            "__get_vm_area_node __vmalloc_node_range copy_process",
        ),
        event(
            KernelAct::Memory { asked: 32, bytes: 32 },
            "__kmalloc_node __vmalloc_node_range copy_process",
        ),
        event(
            KernelAct::Memory { asked: 99, bytes: 128 },
            "kmalloc_trace perf_event_init_task copy_process",
        ),
        event(
            KernelAct::Object { cache: None, bytes: 128 },
            "kmem_cache_alloc alloc_pid copy_process",
        ),
    ];
    let stack = 4 * rawthread::raw::page_size() as u64;
    let expected = [("task_struct", 6080), ("kernel stack", stack), ("pid", 128)];
    assert_eq!(kept_by_each(&[spawn]).0, expected.map(|(what, bytes)| (what.to_owned(), bytes)));
}
