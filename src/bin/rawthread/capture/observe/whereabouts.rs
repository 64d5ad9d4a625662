//! Notes a thread's whole stack at each of its calls. That is slow, so only `explain java` asks for it.

use super::live::Live;
use crate::event::{Frames, What, Whereabouts};
use crate::target::Tracee;

#[derive(Default)]
pub struct Locator {
    /// What the first new thread was given to start with. In a JVM that is its `JavaThread`.
    child: Option<u64>,
}

impl Locator {
    /// The fact that `thread` has entered a call from `frames`.
    pub fn locate(&mut self, mut thread: Tracee, live: &Live, frames: Frames) -> What {
        let argument = || live.child.as_ref()?.1.control_block.as_ref()?.argument(&thread);
        self.child = self.child.or_else(argument);
        let state = self.child.and_then(|child| thread.java_state(child));
        let whereabouts = Box::new(Whereabouts { frames, state });
        What::Located(live.task.tid, whereabouts)
    }
}
