//! Names for code addresses.

use std::collections::HashMap;
use std::path::Path;

use super::report::Frame;

/// Threads have most of their frames in common, so each address is looked up once.
#[derive(Default)]
pub(super) struct Symbols(HashMap<usize, Vec<Frame>>);

impl Symbols {
    /// One frame for each function at `address`, inlined ones first.
    pub(super) fn frames_at(&mut self, address: usize) -> &[Frame] {
        self.0.entry(address).or_insert_with(|| look_up(address))
    }
}

fn look_up(address: usize) -> Vec<Frame> {
    let mut frames = Vec::new();
    // `resolve` takes a return address, and looks just before it.
    backtrace::resolve(address.wrapping_add(1) as *mut _, |symbol| {
        frames.extend(symbol.name().map(|name| Frame {
            address,
            function: Some(format!("{name:#}")),
            file: symbol.filename().map(Path::to_owned),
            line: symbol.lineno(),
        }));
    });
    if frames.is_empty() {
        frames.push(Frame { address, function: None, file: None, line: None });
    }
    frames
}
