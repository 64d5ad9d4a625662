//! Tells when one place in a program has made so many like threads that the next need no watching.
//!
//! A thread's own calls give its steps, and the moment before libc trims its stack. After a thousand
//! threads the steps are known, and if none went deep enough to be trimmed, so is the depth. To
//! follow them all the same would double what a short thread costs under the tracer.

use std::collections::HashMap;
use std::sync::Arc;

use super::depth::KEPT_IN_CACHES;
use crate::event::{Frame, Frames, Origin};

/// An index into [`Places`].
pub type Place = usize;

#[derive(Default)]
pub struct Places {
    indices: HashMap<(Option<Arc<Frame>>, Frames), Place>,
    counts: Vec<Counts>,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    made: u64,
    ended: u64,
    has_gone_deep: bool,
}

impl Places {
    /// Counts a new thread.
    pub fn add(&mut self, origin: &Origin) -> Place {
        let key = (origin.start_routine.clone(), origin.created_at.clone());
        let place = *self.indices.entry(key).or_insert(self.counts.len());
        self.counts.resize(self.indices.len(), Counts::default());
        self.counts[place].made += 1;
        place
    }

    /// One of its threads has ended, having `used` so much stack.
    pub fn end(&mut self, place: Place, used: Option<u64>) {
        self.counts[place].ended += 1;
        self.counts[place].has_gone_deep |= used.is_none_or(|used| used >= KEPT_IN_CACHES);
    }

    /// Whether the thread that was added last is one too many to watch.
    pub fn is_one_of_many(&self, place: Place) -> bool {
        const ENOUGH: u64 = 1024;
        /// Some still are, in case later threads go deeper.
        const ONE_IN: u64 = 16;
        let Counts { made, ended, has_gone_deep } = self.counts[place];
        ended >= ENOUGH && !has_gone_deep && !made.is_multiple_of(ONE_IN)
    }
}
