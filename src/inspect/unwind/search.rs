//! Gets out of code that has no unwind tables. musl has none, and a blocked thread is always in it.
//!
//! We search the stack for the return address. Old ones lie there too, so one counts only if it
//! follows a call of this very function, or else if its call can have led to code without tables and
//! a walk from it holds up. In the second case, frames between the two are left out.
//!
//! The walk from an old one can hold up too: it runs into the live frames where a call from the same
//! place has since gone elsewhere. A tail call looks just like that. So of two walks that meet, the
//! one with fewer such gaps wins.

use super::calls::{Call, call_before};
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
    if let Some(found) =
        frame.link.and_then(|link| search.accept(process, link, frame.stack_pointer))
    {
        return Some(found.caller);
    }
    let mut best: Option<Found> = None;
    for slot in (frame.stack_pointer..frame.stack_pointer.checked_add(MOST_SEARCHED)?).step_by(8) {
        let may_be_beaten = best.is_none_or(|best| slot + 8 < best.first_gap);
        let Some(word) = process.word(slot).filter(|_| may_be_beaten && search.tries < MOST_TRIES)
        else {
            break;
        };
        match (search.accept(process, word, slot + 8), best) {
            (Some(found), None) if found.calls_this => return Some(found.caller),
            (Some(found), _) if best.is_none_or(|best| found.doubt() < best.doubt()) => {
                best = Some(found);
            }
            _ => {}
        }
    }
    best.map(|best| best.caller)
}

/// A caller that counts.
#[derive(Clone, Copy)]
struct Found {
    caller: Registers,
    calls_this: bool,
    /// How many calls on the walk from it went to another function than the one that is there.
    /// `None` if no walk holds up.
    gaps: Option<usize>,
    /// The stack pointer of the first such call, or 0.
    first_gap: u64,
}

impl Found {
    fn doubt(&self) -> (usize, bool) {
        (self.gaps.unwrap_or(usize::MAX), !self.calls_this)
    }
}

struct Search<'a> {
    frame: &'a Registers,
    function: Option<u64>,
    from: u64,
    tries: usize,
}

impl Search<'_> {
    /// The caller, if `word`, which was found just below the address `above`, returns to it.
    fn accept(&mut self, process: &mut impl Process, word: u64, above: u64) -> Option<Found> {
        let caller = Registers::at_return(word, above, self.frame.frame_pointer)?;
        let call = call_before(process, caller.instruction + 1)?;
        let calls_this = above - self.frame.stack_pointer <= LARGEST_FRAME
            && matches!(call, Call::Direct(callee) if self.begins_at(callee));
        let unwalked = Found { caller, calls_this, gaps: None, first_gap: 0 };
        match process.site(caller.instruction) {
            Site::Data => None,
            Site::Described(_) | Site::Outermost
                if calls_this || !calls_described(process, call) =>
            {
                let mut guesses = self.guess_pointers(process, caller).into_iter();
                let words = above.saturating_sub(self.from).min(MOST_SEARCHED) as usize / 8;
                self.tries += words + CONVINCING * guesses.len();
                let walked = guesses.find_map(|caller| walk(process, Found { caller, ..unwalked }));
                walked.or(calls_this.then_some(unwalked))
            }
            _ => calls_this.then_some(unwalked),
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
    matches!(call, Call::Direct(callee) if matches!(process.site(callee), Site::Described(_)))
}

/// Counts the gaps, if the tables lead on from `found` through calls that can have been made.
fn walk(process: &mut impl Process, found: Found) -> Option<Found> {
    let (mut frame, mut gaps) = (found.caller, Vec::new());
    for _ in 0..CONVINCING {
        let rule = match process.site(frame.instruction) {
            Site::Described(rule) => rule,
            Site::Data => return None,
            _ => break,
        };
        let caller = rule.caller(process, &frame);
        let caller = caller.filter(|caller| caller.stack_pointer > frame.stack_pointer)?;
        if sigreturn_at(process, &caller, false).is_some() {
            break;
        }
        match call_before(process, caller.instruction + 1)? {
            Call::Indirect => {}
            Call::Direct(callee) if callee.wrapping_add(rule.offset) == frame.instruction => {}
            call if calls_described(process, call) => gaps.push(caller.stack_pointer),
            // A call into code without tables has overwritten the return address of an old frame.
            Call::Direct(_) => return None,
        }
        frame = caller;
    }
    Some(Found { gaps: Some(gaps.len()), first_gap: gaps.first().copied().unwrap_or(0), ..found })
}
