//! Functions that run on every thread, around its closure.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::process::Chain;

static HOOKS: Chain<Hooks> = Chain::new();

struct Hooks {
    on_start: Box<dyn Fn() + Send + Sync>,
    on_exit: Box<dyn Fn() + Send + Sync>,
}

/// Has every thread that starts from now on call `on_start` before its closure and `on_exit` after
/// it: for profilers and runtimes. Hooks cannot be removed.
///
/// Both run on the thread, with [`current`](crate::current) and its thread-locals in place. Pairs
/// nest in the order they were added. `on_exit` runs if its `on_start` returned, even after a
/// panic. A panic in a hook comes back from `join`; after one in `on_start` the closure is not run.
pub fn add_hooks(
    on_start: impl Fn() + Send + Sync + 'static,
    on_exit: impl Fn() + Send + Sync + 'static,
) {
    HOOKS.push(Hooks { on_start: Box::new(on_start), on_exit: Box::new(on_exit) });
}

/// The pairs whose `on_start` has returned on this thread.
#[derive(Default)]
pub(crate) struct Entered(Vec<&'static Hooks>);

impl Entered {
    pub(crate) fn enter(&mut self) {
        for hooks in HOOKS.iter() {
            (hooks.on_start)();
            self.0.push(hooks);
        }
    }

    /// Runs every `on_exit`, and returns the payload of a panic among them.
    pub(crate) fn leave(self) -> Option<Box<dyn Any + Send>> {
        let panics = |hooks: &Hooks| catch_unwind(AssertUnwindSafe(&hooks.on_exit)).err();
        self.0.into_iter().rev().filter_map(panics).reduce(|first, _| first)
    }
}
