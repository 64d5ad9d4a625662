//! The frames of an instruction, from what the debug information and the symbols say of it.

use std::fmt::{self, Write};
use std::sync::Arc;

use super::dwarf::Source;
use crate::event::Frame;

/// Innermost first, and at least one. `bare` has the module and the address.
pub fn frames(bare: Frame, sources: Vec<Source>, symbol: Option<&str>) -> Vec<Frame> {
    let frame = |Source { function, file, line }| Frame {
        function: function.as_deref().map(demangle),
        file: file.map(Into::into),
        line,
        ..bare.clone()
    };
    let mut frames: Vec<_> = sources.into_iter().map(frame).collect();
    let mut outermost = frames.pop().unwrap_or(bare);
    // The symbol is what a caller would write: `pthread_create`, not `__pthread_create_2_1`. But a dot
    // marks a compiler's copy of a C function, such as `spawn.constprop.0`.
    if let Some(symbol) = symbol.filter(|it| outermost.function.is_none() || !it.contains('.')) {
        outermost.function = Some(demangle(symbol));
    }
    frames.push(outermost);
    frames
}

fn demangle(name: &str) -> Arc<str> {
    let mut text = Bounded::default();
    let is_done = match rustc_demangle::try_demangle(name) {
        // A C function named `f` would come out as `float`.
        _ if !name.starts_with("_Z") && !name.starts_with("_R") => false,
        Ok(rust) => write!(text, "{rust:#}").is_ok(),
        Err(_) => cpp_demangle::Symbol::new(name)
            .is_ok_and(|cpp| cpp.structured_demangle(&mut text, &Default::default()).is_ok()),
    };
    if is_done { text.0.into() } else { name.into() }
}

/// A mangled name can refer to its own parts, and so a short one can stand for terabytes.
#[derive(Default)]
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        const LONGEST: usize = 64 << 10;
        self.0.push_str(text);
        if self.0.len() <= LONGEST { Ok(()) } else { Err(fmt::Error) }
    }
}
