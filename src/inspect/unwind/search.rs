//! Gets out of code that has no unwind tables. musl has none, and a blocked thread is always in it.
//!
//! We search the stack for the return address. Old ones lie there too, so one counts only if it
//! follows a call of this very function, or else if its call can have led to code without tables and
//! a walk from it holds up. In the second case, frames between the two are left out.

use super::calls::{Call, Jump, call_before, jumps};
use super::process::{Process, Site};
use super::registers::Registers;
use super::signal::sigreturn_at;

/// More than musl's deepest frames take together.
const MOST_SEARCHED: u64 = 16 << 10;
/// How far the return address of the function itself is looked for.
const LARGEST_FRAME: u64 = 1 << 10;
/// Without a symbol, a function is taken to begin no further before an instruction than this.
const LONGEST_FUNCTION: u64 = 2 << 10;
/// A walk that gets this far holds up.
const CONVINCING: usize = 16;
/// How many functions are looked into for one call, to see where their tail calls lead.
const MOST_FOLLOWED: u32 = 4;
/// How many words and guesses are tried for one frame. A real stack takes a few thousand.
const MOST_TRIES: usize = 1 << 16;

/// The nearest caller of `frame` that can be found. Its function begins at `function`, and the frames
/// without tables at the stack pointer `from`.
pub(super) fn caller(
    process: &mut impl Process,
    frame: &Registers,
    function: Option<u64>,
    from: u64,
) -> Option<Registers> {
    let mut search = Search { frame, function, from, tries: 0 };
    if let Some(caller) =
        frame.link.and_then(|link| search.accept(process, link, frame.stack_pointer))
    {
        return Some(caller);
    }
    for slot in (frame.stack_pointer..frame.stack_pointer.checked_add(MOST_SEARCHED)?).step_by(8) {
        let word = process.word(slot).filter(|_| search.tries < MOST_TRIES)?;
        if let Some(caller) = search.accept(process, word, slot + 8) {
            return Some(caller);
        }
    }
    None
}

struct Search<'a> {
    frame: &'a Registers,
    function: Option<u64>,
    from: u64,
    tries: usize,
}

impl Search<'_> {
    /// The caller, if `word`, which was found just below the address `above`, returns to it.
    fn accept(&mut self, process: &mut impl Process, word: u64, above: u64) -> Option<Registers> {
        let caller = Registers::at_return(word, above, self.frame.frame_pointer)?;
        let call = call_before(process, caller.instruction + 1)?;
        let calls_this = above - self.frame.stack_pointer <= LARGEST_FRAME
            && call.callee().is_some_and(|callee| self.begins_at(callee));
        match process.site(caller.instruction) {
            Site::Data => None,
            Site::Described(_) | Site::Outermost
                if calls_this || !calls_described(process, call) =>
            {
                let mut guesses = self.guess_pointers(process, caller).into_iter();
                let words = above.saturating_sub(self.from).min(MOST_SEARCHED) as usize / 8;
                self.tries += words + CONVINCING * guesses.len();
                guesses.find(|guess| holds_up(process, *guess)).or(calls_this.then_some(caller))
            }
            _ => calls_this.then_some(caller),
        }
    }

    fn begins_at(&self, address: u64) -> bool {
        match self.function {
            Some(function) => address == function,
            None => self.frame.instruction.wrapping_sub(address) < LONGEST_FUNCTION,
        }
    }

    /// What `caller`'s pointers may be, likeliest first. The code without tables has left the frame
    /// pointer alone, or has saved it. Those of outer frames may lie about too, and are higher.
    fn guess_pointers(&self, process: &mut impl Process, caller: Registers) -> Vec<Registers> {
        let lowest = self.from.max(caller.stack_pointer.saturating_sub(MOST_SEARCHED));
        let saved = (lowest..caller.stack_pointer).step_by(8).filter_map(|slot| process.word(slot));
        let mut pointers: Vec<_> = saved.chain([caller.frame_pointer]).collect();
        pointers.retain(|&pointer| pointer >= caller.stack_pointer && pointer % 8 == 0);
        pointers.sort_unstable();
        pointers.dedup();
        let mut guesses = Vec::new();
        for frame_pointer in pointers {
            // There a return address is saved at the low end of a frame, so it does not show where
            // the frame ends. But the caller's frame pointer points at the low end of its own.
            if cfg!(target_arch = "aarch64") {
                guesses.push(Registers { frame_pointer, stack_pointer: frame_pointer, ..caller });
            }
            guesses.push(Registers { frame_pointer, ..caller });
        }
        guesses.push(caller);
        guesses
    }
}

fn calls_described(process: &mut impl Process, call: Call) -> bool {
    call.callee().is_some_and(|callee| matches!(process.site(callee), Site::Described(_)))
}

/// Whether the tables lead from `frame` through calls that can have been made.
fn holds_up(process: &mut impl Process, mut frame: Registers) -> bool {
    for _ in 0..CONVINCING {
        let rule = match process.site(frame.instruction) {
            Site::Described(rule) => rule,
            site => return !matches!(site, Site::Data),
        };
        let caller = rule.caller(process, &frame);
        let Some(caller) = caller.filter(|caller| caller.stack_pointer > frame.stack_pointer)
        else {
            return false;
        };
        if sigreturn_at(process, &caller, false).is_some() {
            return true;
        }
        // A call that went elsewhere has overwritten the return address of an old frame.
        let function = frame.instruction.wrapping_sub(rule.offset);
        let mut budget = MOST_FOLLOWED;
        match call_before(process, caller.instruction + 1) {
            Some(Call::Indirect) => {}
            Some(call @ Call::Variable(_)) if calls_described(process, call) => {}
            Some(Call::Direct(callee)) if may_lead(process, callee, function, &mut budget) => {}
            _ => return false,
        }
        frame = caller;
    }
    true
}

/// Whether a call of `from`, which must be described, can have led to the function `to` by tail calls.
/// In doubt it can, as after looking into `*budget` functions.
fn may_lead(process: &mut impl Process, from: u64, to: u64, budget: &mut u32) -> bool {
    const MOST_READ: u64 = 4 << 10;
    if from == to {
        return true;
    }
    let Site::Described(rule) = process.site(from) else { return false };
    let length = rule.length.saturating_sub(rule.offset);
    let mut code = vec![0; length.min(MOST_READ) as usize];
    if *budget == 0 || length > MOST_READ || process.read(from, &mut code).is_none() {
        return true;
    }
    *budget -= 1;
    jumps(&code, from).any(|jump| {
        let (Jump::To(target) | Jump::PerhapsTo(target)) = jump else { return true };
        if target.wrapping_sub(from) < length || !process.is_known_code(target) {
            return false;
        }
        match process.site(target) {
            Site::Described(rule) if rule.offset == 0 => may_lead(process, target, to, budget),
            // Into the linker's stubs, or into a part of `from` that lies apart.
            Site::Described(_) => matches!(jump, Jump::To(_)),
            _ => true,
        }
    })
}
