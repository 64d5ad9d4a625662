//! Where the parts of a stack lie. Arithmetic only.

use core::fmt;
use core::ops::Range;

use super::Guard;

/// The sizes asked of a stack, in bytes. Each is rounded up to whole pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StackSizes {
    usable: usize,
    yellow: usize,
    red: usize,
    area: usize,
    signal: usize,
}

impl StackSizes {
    /// `usable` bytes of stack, at least a page, with the default zones and no signal stack.
    pub const fn new(usable: usize) -> Self {
        Self { usable, yellow: 128 << 10, red: 64 << 10, area: 0, signal: 0 }
    }

    /// Sets the zone that an overflow meets first; it may be 0.
    ///
    /// The default of 128 KiB leaves room to unwind and print a backtrace (about 20 KiB) after a
    /// large C frame.
    #[must_use]
    pub const fn yellow_zone(self, bytes: usize) -> Self {
        Self { yellow: bytes, ..self }
    }

    /// Sets the zone that is never opened; it is at least a page.
    ///
    /// Rust touches each page of a large frame, but C need not. No frame smaller than the zone,
    /// 64 KiB by default, can step over it.
    #[must_use]
    pub const fn red_zone(self, bytes: usize) -> Self {
        Self { red: if bytes == 0 { 1 } else { bytes }, ..self }
    }

    /// In place of the zones, a guard as a C program asks for one. It may be 0.
    #[cfg(stand_in)]
    pub(crate) const fn guard_alone(self, bytes: usize) -> Self {
        Self { red: bytes, yellow: 0, ..self }
    }

    /// Adds a stack for signal handlers, with a guard page of its own.
    #[must_use]
    pub const fn signal_stack(self, bytes: usize) -> Self {
        Self { signal: bytes, ..self }
    }

    /// Adds room above the usable stack for a libc's thread area.
    pub(crate) const fn thread_area(self, bytes: usize) -> Self {
        Self { area: bytes, ..self }
    }

    /// The layout at address 0, for pages of `page` bytes. `None` if no address space could hold it.
    pub fn lay_out(self, page: usize) -> Option<StackLayout> {
        let after = |at: usize, bytes: usize| at.checked_add(bytes.checked_next_multiple_of(page)?);
        let yellow = after(0, self.red)?;
        let usable = after(yellow, self.yellow)?;
        let area = after(usable, self.usable.max(1))?;
        let top = after(area, self.area)?;
        let signal = after(top, self.signal.min(1))?;
        let end = after(signal, self.signal)?;
        isize::try_from(end).ok()?;
        Some(StackLayout { red: 0, yellow, usable, area, top, signal, end, guard: Guard::Mprotect })
    }
}

/// The addresses of a stack's parts.
///
/// ```text
/// low | red zone | yellow zone | usable, filled downward | guard page | signal stack | high
/// ```
///
/// On a thread of the safe API, its thread area lies between the usable part and the guard page.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct StackLayout {
    // Where each part begins.
    red: usize,
    yellow: usize,
    usable: usize,
    area: usize,
    top: usize,
    signal: usize,
    end: usize,
    guard: Guard,
}

impl StackLayout {
    /// The zone that always faults.
    pub const fn red_zone(&self) -> Range<usize> {
        self.red..self.yellow
    }

    /// The zone that faults until an overflow opens it.
    pub const fn yellow_zone(&self) -> Range<usize> {
        self.yellow..self.usable
    }

    /// Where the thread's frames go.
    pub const fn usable(&self) -> Range<usize> {
        self.usable..self.area
    }

    /// The stack for signal handlers; empty if it is not part of this memory.
    pub const fn signal_stack(&self) -> Range<usize> {
        self.signal..self.end
    }

    /// All of it.
    pub const fn whole(&self) -> Range<usize> {
        self.red..self.end
    }

    /// How the zones were made.
    pub const fn guard(&self) -> Guard {
        self.guard
    }

    /// The red and the yellow zone together.
    pub(crate) const fn zones(&self) -> Range<usize> {
        self.red..self.usable
    }

    pub(crate) const fn thread_area(&self) -> Range<usize> {
        self.area..self.top
    }

    pub(crate) const fn signal_guard(&self) -> Range<usize> {
        self.top..self.signal
    }

    /// All of `memory` as the usable part.
    #[cfg(stand_in)]
    pub(crate) const fn without_zones(memory: Range<usize>) -> Self {
        let Range { start: red, end } = memory;
        let guard = Guard::Mprotect;
        Self { red, yellow: red, usable: red, area: end, top: end, signal: end, end, guard }
    }

    /// The same up to `top`, with the last `bytes` before that, or a few more, as the thread area.
    pub(crate) const fn with_thread_area(self, top: usize, bytes: usize) -> Self {
        Self { area: (top - bytes) & !15, top, signal: top, end: top, ..self }
    }

    /// The same parts, beginning at `address` and guarded by `guard`.
    pub(crate) fn at(&self, address: usize, guard: Guard) -> Self {
        let parts =
            [self.red, self.yellow, self.usable, self.area, self.top, self.signal, self.end];
        let [red, yellow, usable, area, top, signal, end] =
            parts.map(|part| part - self.red + address);
        Self { red, yellow, usable, area, top, signal, end, guard }
    }

    /// The same zones at the low end of `memory`, with the rest usable, if that is `least` bytes.
    pub(crate) fn within(&self, memory: Range<usize>, least: usize) -> Option<Self> {
        let left = memory.len().checked_sub(self.zones().len()).filter(|left| *left >= least)?;
        let top = self.usable + left;
        Some(
            Self { area: top, top, signal: top, end: top, ..*self }
                .at(memory.start, Guard::Mprotect),
        )
    }
}

impl fmt::Debug for StackLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StackLayout")
            .field("red_zone", &format_args!("{:#x?}", self.red_zone()))
            .field("yellow_zone", &format_args!("{:#x?}", self.yellow_zone()))
            .field("usable", &format_args!("{:#x?}", self.usable()))
            .field("signal_stack", &format_args!("{:#x?}", self.signal_stack()))
            .field("guard", &self.guard)
            .finish()
    }
}
