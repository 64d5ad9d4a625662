//! The code of traced programs: which file an address is in, who called it, and what it is named.
//!
//! A module is a program or library. When an address in one is first asked for, all that we need of it
//! is copied: its file may be deleted, cut short or overwritten a moment later. No file stays open or
//! mapped. Every file is untrusted, so a separate one is used only if it proves that it belongs.
//!
//! ```text
//! address --maps--> image --file--> module --walk--> backtrace
//!                                     \--debug_files, dwarf, symbols--> function, file, line
//! ```

mod debug_files;
mod dwarf;
mod file;
mod image;
mod maps;
mod module;
mod modules;
mod names;
mod reader;
mod symbols;
mod walk;

pub use file::{Elf, ElfFile};
pub use modules::Modules;
