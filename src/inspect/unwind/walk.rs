//! Goes from each frame to its caller, in whichever way its code allows.

use super::calls::call_before;
use super::process::{Process, Site};
use super::registers::Registers;
use super::{search, signal};

/// An address inside each frame's current instruction, innermost first, and no more than `most`.
pub fn backtrace(process: &mut impl Process, from: Registers, most: usize) -> Vec<u64> {
    let mut walk = Walk { frame: from, is_interrupted: true, searched_from: None };
    let mut frames = Vec::new();
    loop {
        let frame = walk.frame;
        let sigreturn = signal::sigreturn_at(process, &frame, walk.is_interrupted);
        frames.push(sigreturn.unwrap_or(frame.instruction));
        let next = match sigreturn {
            _ if frames.len() >= most => None,
            Some(_) => signal::interrupted(process, &frame).map(|frame| Walk {
                frame,
                is_interrupted: true,
                searched_from: None,
            }),
            None => walk.to_caller(process),
        };
        let Some(next) = next else { return frames };
        walk = next;
    }
}

/// How far a backtrace has come.
#[derive(Clone, Copy)]
struct Walk {
    frame: Registers,
    /// The frame was stopped at any instruction, and not at a call.
    is_interrupted: bool,
    /// If the frames just inside had no tables, the stack pointer of the innermost.
    searched_from: Option<u64>,
}

impl Walk {
    fn to_caller(self, process: &mut impl Process) -> Option<Self> {
        let (frame, mut searched_from) = (self.frame, None);
        let caller = match process.site(frame.instruction) {
            Site::Described(rule) => rule.caller(process, &frame),
            Site::Undescribed { function } => {
                let from = searched_from.insert(self.searched_from.unwrap_or(frame.stack_pointer));
                search::caller(process, &frame, function, *from)
            }
            Site::Chained => by_frame_pointer(process, &frame),
            Site::Data if self.is_interrupted => of_wild_call(process, &frame),
            Site::Data | Site::Outermost => None,
        }?;
        // Only a function that has made no call can have left the stack pointer where it was.
        let is_above = caller.stack_pointer > frame.stack_pointer
            || self.is_interrupted && caller.stack_pointer == frame.stack_pointer;
        is_above.then_some(Self { frame: caller, is_interrupted: false, searched_from })
    }
}

/// The frame pointer points at its caller's, which the return address follows.
fn by_frame_pointer(process: &mut impl Process, frame: &Registers) -> Option<Registers> {
    let above = frame.frame_pointer.checked_add(16)?;
    let (saved, return_address) = (process.word(above - 16)?, process.word(above - 8)?);
    let caller = Registers::at_return(return_address, above, saved)?;
    // An interpreter makes return addresses of its own, which follow no call.
    (process.is_known_code(caller.instruction) || is_at_call(process, &caller)).then_some(caller)
}

/// A call through a bad pointer has done nothing yet but note where to return to.
fn of_wild_call(process: &mut impl Process, frame: &Registers) -> Option<Registers> {
    let (return_address, stack_pointer) = match frame.link {
        Some(link) => (link, frame.stack_pointer),
        None => (process.word(frame.stack_pointer)?, frame.stack_pointer.checked_add(8)?),
    };
    let caller = Registers::at_return(return_address, stack_pointer, frame.frame_pointer)?;
    is_at_call(process, &caller).then_some(caller)
}

fn is_at_call(process: &mut impl Process, frame: &Registers) -> bool {
    call_before(process, frame.instruction + 1).is_some()
        && !matches!(process.site(frame.instruction), Site::Data)
}
