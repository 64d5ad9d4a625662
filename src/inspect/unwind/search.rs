//! Gets out of code that has no unwind tables. musl has none, and a blocked thread is always in it.
//!
//! We search the stack for the return address. Old ones lie there too, so one counts only if it
//! follows a call of this very function, or else if its call can have led to code without tables and
//! a walk from it holds up. In the second case, frames between the two are left out. The lowest that
//! counts wins, unless it is in doubt and one a little higher passes both tests.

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
    let mut search = Search { frame, function, from, tries: 0, doubtful: None };
    if let Some(link) = frame.link
        && let Some(caller) = search.accept(process, link, frame.stack_pointer).or(search.doubtful)
    {
        return Some(caller);
    }
    for slot in (frame.stack_pointer..frame.stack_pointer.checked_add(MOST_SEARCHED)?).step_by(8) {
        let is_settled = search.doubtful.is_some() && slot - frame.stack_pointer >= LARGEST_FRAME;
        let may_go_on = !is_settled && search.tries < MOST_TRIES;
        let Some(word) = process.word(slot).filter(|_| may_go_on) else { break };
        if let Some(caller) = search.accept(process, word, slot + 8) {
            return Some(caller);
        }
    }
    search.doubtful
}

struct Search<'a> {
    frame: &'a Registers,
    function: Option<u64>,
    from: u64,
    tries: usize,
    /// The lowest caller that counts, but may be an old one.
    doubtful: Option<Registers>,
}

impl Search<'_> {
    /// The caller, if `word`, which was found just below the address `above`, surely returns to it.
    fn accept(&mut self, process: &mut impl Process, word: u64, above: u64) -> Option<Registers> {
        let caller = Registers::at_return(word, above, self.frame.frame_pointer)?;
        let call = call_before(process, caller.instruction + 1)?;
        let calls_this = above - self.frame.stack_pointer <= LARGEST_FRAME
            && matches!(call, Call::Direct(callee) if self.begins_at(callee));
        if self.doubtful.is_some() && (!calls_this || calls_described(process, call)) {
            return None;
        }
        let walked = match process.site(caller.instruction) {
            Site::Data => return None,
            Site::Described(_) | Site::Outermost
                if calls_this || !calls_described(process, call) =>
            {
                let mut guesses = self.guess_pointers(process, caller).into_iter();
                let words = above.saturating_sub(self.from).min(MOST_SEARCHED) as usize / 8;
                self.tries += words + CONVINCING * guesses.len();
                guesses.find(|guess| holds_up(process, *guess))
            }
            _ => None,
        };
        let found = walked.or(calls_this.then_some(caller));
        let is_named_first = self.function.is_some() && self.doubtful.is_none();
        self.doubtful = self.doubtful.or(found);
        found.filter(|_| calls_this && (walked.is_some() || is_named_first))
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
        let call = call_before(process, caller.instruction + 1);
        if !call.is_some_and(|call| call == Call::Indirect || calls_described(process, call)) {
            return false;
        }
        frame = caller;
    }
    true
}
