//! One call in a backtrace, by name. It needs neither the process nor its files any more.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Innermost first.
pub type Frames = Arc<[Frame]>;

/// An inlined function has a frame of its own. Whatever is not known is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub function: Option<Arc<str>>,
    pub file: Option<Arc<str>>,
    pub line: Option<u32>,
    /// The path of the program or library. `None` for generated code, Java and Python.
    pub module: Option<Arc<str>>,
    /// As the module's file counts addresses; without a module, as the process does.
    /// In Java it is the index of the bytecode, and in Python 0.
    pub address: u64,
    /// `None` for native code.
    pub language: Option<Language>,
}

/// A language whose frames are read from its runtime's own records, and not from unwind tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    Java,
    Python,
}
