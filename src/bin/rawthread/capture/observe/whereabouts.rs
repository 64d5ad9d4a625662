//! Notes a thread's whole stack at each of its calls. That is slow, so only `explain java` asks for it.

use super::Scene;
use crate::event::{Op, What, Whereabouts};

#[derive(Default)]
pub struct Locator {
    /// What the first new thread was given to start with. In a JVM that is its `JavaThread`.
    child: Option<u64>,
}

impl Locator {
    /// Does what [`Scene::enter`] does, and then tells where the call is made from.
    pub(super) fn enter(&mut self, mut scene: Scene, op: Op) {
        let frames = scene.thread.whole_stack();
        scene.enter(op, true);
        let Scene { mut thread, live, log, .. } = scene;
        let argument = || live.child.as_ref()?.1.control_block.as_ref()?.argument(&thread);
        self.child = self.child.or_else(argument);
        let state = self.child.and_then(|child| thread.java_state(child));
        let whereabouts = Box::new(Whereabouts { frames, state });
        log.tell(live.serial, What::Located(live.task.tid, whereabouts));
    }
}
