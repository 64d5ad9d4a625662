//! A list that only grows, so that it can be walked with no lock: by any thread, or after a fork.

use std::iter;

use once_cell::race::OnceBox;

pub(crate) struct Chain<T>(OnceBox<(T, Chain<T>)>);

impl<T> Chain<T> {
    pub(crate) const fn new() -> Self {
        Self(OnceBox::new())
    }

    /// Adds `value` at the end.
    pub(crate) fn push(&self, value: T) -> &T {
        let (mut end, mut link) = (self, Box::new((value, Self::new())));
        loop {
            let refused = end.0.set(link).err();
            let (value, rest) = end.0.get().expect("it was set, by us or before us");
            match refused {
                None => return value,
                Some(refused) => (end, link) = (rest, refused),
            }
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        iter::successors(self.0.get(), |(_, rest)| rest.0.get()).map(|(value, _)| value)
    }
}
