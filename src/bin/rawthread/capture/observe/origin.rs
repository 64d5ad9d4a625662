//! Who made a thread: which code, and from where.

use crate::event::{CloneRequest, Libc, Maker, Memory, MemoryMap, Origin, Part, Registers};
use crate::target::Tracee;
use crate::target::control_block::ControlBlock;

/// Of the thread that `creator`, which is inside `clone` with `registers`, asks for.
pub fn of_new(
    request: &CloneRequest,
    control_block: Option<&ControlBlock>,
    registers: &Registers,
    creator: &mut Tracee,
) -> Origin {
    let backtrace = creator.backtrace();
    let clone = backtrace.first().copied();
    let symbol = clone.and_then(|code| creator.inspect.symbol(code));
    let is_libcs_wrapper = matches!(symbol, Some("clone" | "__clone"));
    let from_libc = control_block.and_then(|control_block| control_block.start_routine);
    let maker = match control_block {
        _ if creator.is_rawthreads(registers.instruction) => Some(Maker::Rawthread),
        Some(control_block) if from_libc.is_some() => Some(libc(control_block)),
        _ => clone.filter(|&code| creator.inspect.is_go(code)).map(|_| Maker::Go),
    };
    // rawthread's own threads may leave the field unset.
    let from_libc = from_libc.filter(|&it| maker != Some(Maker::Rawthread) || is_code(it, creator));
    let from_clone = match maker {
        Some(Maker::Go) => Some(registers.go_entry),
        Some(Maker::Rawthread) => Some(registers.entry),
        None if is_libcs_wrapper && cfg!(target_arch = "x86_64") => creator.word(request.stack_top),
        None if is_libcs_wrapper => Some(registers.entry),
        _ => None,
    };
    let start = from_libc.or_else(|| from_clone.filter(|&it| is_code(it, creator)));
    Origin {
        program: None,
        maker,
        start_routine: start.and_then(|address| creator.function_at(address)),
        created_at: creator.callers(&backtrace),
    }
}

/// Of a thread that is older than the trace, and has a libc's control block.
pub fn of_old(control_block: &ControlBlock, map: &MemoryMap, reader: &mut Tracee) -> Origin {
    let is_libcs = control_block.start_routine.is_some() || control_block.libc == Libc::Musl;
    let is_ours = began_in_rawthread(map, reader);
    let start = control_block.start_routine.filter(|&it| !is_ours || is_code(it, reader));
    Origin {
        maker: if is_ours { Some(Maker::Rawthread) } else { is_libcs.then(|| libc(control_block)) },
        start_routine: start.and_then(|start| reader.function_at(start)),
        ..Origin::default()
    }
}

/// Of one that has none, and stands at `instruction`.
pub fn of_other(instruction: u64, thread: &mut Tracee) -> Origin {
    let place = thread.code_at(instruction);
    Origin { maker: thread.inspect.is_go(place).then_some(Maker::Go), ..Origin::default() }
}

/// The first thing on a thread's stack is the address that its first function returns to. Above it
/// may be spare room for thread-locals, which is zero.
fn began_in_rawthread(map: &MemoryMap, reader: &mut Tracee) -> bool {
    const REACH: u64 = 8 << 10;
    /// On aarch64 it is saved at the far end of that function's frame.
    const MOST_TRIES: usize = if cfg!(target_arch = "x86_64") { 16 } else { 160 };
    let Some(stack) = map.find(Part::Stack) else { return false };
    let top = stack.end.saturating_sub(REACH).max(stack.start) / 8 * 8..stack.end / 8 * 8;
    // To read a page that was never touched would bring it in, and spoil the depth.
    let pages = reader.resident(&top).unwrap_or_default();
    let words = pages.iter().rev().flat_map(|page| {
        let mut words = vec![[0; 8]; (page.end - page.start) as usize / 8];
        reader.read(page.start, words.as_flattened_mut());
        words.into_iter().rev().map(u64::from_ne_bytes)
    });
    words.filter(|&word| word != 0).take(MOST_TRIES).any(|word| reader.is_rawthreads(word))
}

pub fn is_code(address: u64, reader: &mut Tracee) -> bool {
    reader.code_at(address).module.is_some()
}

fn libc(control_block: &ControlBlock) -> Maker {
    if control_block.libc == Libc::Musl { Maker::Musl } else { Maker::Glibc }
}
