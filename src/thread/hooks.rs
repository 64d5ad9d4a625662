//! Functions that run on every thread, around its closure.

use std::any::Any;
use std::iter;
use std::panic::{AssertUnwindSafe, catch_unwind};

use once_cell::race::OnceBox;

/// A list that only grows, so that a thread can walk it with no lock.
static FIRST: OnceBox<Hooks> = OnceBox::new();

struct Hooks {
    on_start: Box<dyn Fn() + Send + Sync>,
    on_exit: Box<dyn Fn() + Send + Sync>,
    next: OnceBox<Hooks>,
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
    let (on_start, on_exit) = (Box::new(on_start), Box::new(on_exit));
    let mut hooks = Box::new(Hooks { on_start, on_exit, next: OnceBox::new() });
    while let Err(refused) = all().last().map_or(&FIRST, |last| &last.next).set(hooks) {
        hooks = refused;
    }
}

fn all() -> impl Iterator<Item = &'static Hooks> {
    iter::successors(FIRST.get(), |hooks| hooks.next.get())
}

/// The pairs whose `on_start` has returned on this thread.
#[derive(Default)]
pub(super) struct Entered(Vec<&'static Hooks>);

impl Entered {
    pub(super) fn enter(&mut self) {
        for hooks in all() {
            (hooks.on_start)();
            self.0.push(hooks);
        }
    }

    /// Runs every `on_exit`, and returns the payload of a panic among them.
    pub(super) fn leave(self) -> Option<Box<dyn Any + Send>> {
        let panics = |hooks: &Hooks| catch_unwind(AssertUnwindSafe(&hooks.on_exit)).err();
        self.0.into_iter().rev().filter_map(panics).reduce(|first, _| first)
    }
}
