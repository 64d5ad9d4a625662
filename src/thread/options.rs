//! What a builder has been told, and whether it makes sense.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::supplied::SuppliedStack;
use crate::native::{Failure, LEAST_STACK, Residence, Schedule, Shape};
use crate::process::environment;
use crate::raw::{CloneFlags, Guard, SignalSet, StackSizes, page_size};
use crate::runtime::Traits;

/// Added to each stack for the frames below which the closure starts.
const ENTRY_FRAMES: usize = 4 << 10;
/// More than a process can map without asking the kernel for high addresses.
const ADDRESS_SPACE: usize = 1 << 48;

#[derive(Debug, Default)]
pub(super) struct Options {
    pub(super) traits: Traits,
    pub(super) stack_size: Option<usize>,
    pub(super) yellow_zone: Option<usize>,
    pub(super) red_zone: Option<usize>,
    pub(super) guard: Guard,
    pub(super) prefault_stack: bool,
    pub(super) lock_stack: bool,
    pub(super) supplied_stack: Option<Box<SuppliedStack>>,
    pub(super) schedule: Schedule,
    pub(super) signal_mask: Option<SignalSet>,
    bad_signal: Option<i32>,
    pub(super) own_working_directory: bool,
    pub(super) own_descriptor_table: bool,
}

impl Options {
    pub(super) fn set_signal_mask(&mut self, signals: impl IntoIterator<Item = i32>) {
        let mut mask = SignalSet::EMPTY;
        self.bad_signal = signals.into_iter().find(|&signal| {
            mask = mask.with(signal);
            !mask.contains(signal)
        });
        self.signal_mask = Some(mask);
    }

    /// Finds what is wrong without asking the kernel, and works out the stack.
    pub(super) fn check(&self) -> Result<Shape, Failure> {
        if self.traits.name.as_ref().is_some_and(|name| name.contains('\0')) {
            return Err(Failure::bad_option("name", "it contains a NUL byte"));
        }
        if let Some(signal) = self.bad_signal {
            return Err(Failure::bad_option(
                "signal_mask",
                format!("{signal} is not from 1 to 64"),
            ));
        }
        self.schedule.check()?;
        let default = || if self.supplied_stack.is_some() { 0 } else { default_stack_size() };
        let usable = possible("stack_size", self.stack_size.unwrap_or_else(default))?;
        let usable = (usable.max(LEAST_STACK) + ENTRY_FRAMES).next_multiple_of(page_size());
        Ok(Shape { sizes: self.with_zones(usable)?, guard: self.guard })
    }

    pub(super) fn residence(&self) -> Residence {
        match (self.lock_stack, self.prefault_stack) {
            (true, _) => Residence::Locked,
            (false, true) => Residence::Prefaulted,
            (false, false) => Residence::OnDemand,
        }
    }

    pub(super) fn clone_flags(&self) -> CloneFlags {
        let mut flags = CloneFlags::USABLE;
        flags.set(CloneFlags::FS, !self.own_working_directory);
        flags.set(CloneFlags::FILES, !self.own_descriptor_table);
        flags
    }

    /// An option that is set, and that only a new thread can be given.
    pub(super) fn for_new_threads_only(&self) -> Option<&'static str> {
        let options = [
            ("name", self.traits.name.is_some()),
            ("stack_size", self.stack_size.is_some()),
            ("guard", self.guard != Guard::Mprotect),
            ("prefault_stack", self.prefault_stack),
            ("lock_stack", self.lock_stack),
            ("stack", self.supplied_stack.is_some()),
            ("signal_mask", self.signal_mask.is_some()),
            ("reset_float_state", self.traits.reset_float_state),
            ("own_working_directory", self.own_working_directory),
            ("own_descriptor_table", self.own_descriptor_table),
        ];
        options.into_iter().find(|(_, is_set)| *is_set).map(|(option, _)| option)
    }

    pub(super) fn with_zones(&self, usable: usize) -> Result<StackSizes, Failure> {
        let mut sizes = StackSizes::new(usable);
        if let Some(bytes) = self.yellow_zone {
            sizes = sizes.yellow_zone(possible("yellow_zone", bytes)?);
        }
        if let Some(bytes) = self.red_zone {
            sizes = sizes.red_zone(possible("red_zone", bytes)?);
        }
        Ok(sizes)
    }
}

fn possible(option: &str, bytes: usize) -> Result<usize, Failure> {
    let why = || format!("{bytes} bytes are more than the address space");
    (bytes < ADDRESS_SPACE).then_some(bytes).ok_or_else(|| Failure::bad_option(option, why()))
}

/// Like std, we read the variable once, and ignore a value that is no size.
fn default_stack_size() -> usize {
    static SIZE: AtomicUsize = AtomicUsize::new(0);
    if SIZE.load(Relaxed) == 0 {
        let parse =
            |text: String| parse_size::Config::new().with_binary().parse_size(text.trim()).ok();
        let size =
            environment::setting("RUST_MIN_STACK").and_then(|it| parse(it.into_string().ok()?));
        SIZE.store(size.map_or(2 << 20, |size| size.max(1) as usize), Relaxed);
    }
    SIZE.load(Relaxed)
}
