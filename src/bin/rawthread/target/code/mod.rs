//! The code of traced programs: which file an address is in, who called it, and what it is named.
//!
//! ```text
//! address --mapped--> Code --module--> symbol, unwind rule      while the thread is stopped
//!                          --names---> function, file, line     when the report is written
//! ```

mod calls;
mod mapped;
mod module;
mod names;
mod rules;
mod symbols;
mod unwind;

pub use mapped::Modules;
