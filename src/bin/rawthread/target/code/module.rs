//! Our copy of a program or library: its unwind tables, its symbols and its debug information.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io, mem};

use object::{Object, ObjectSection};
use rawthread::inspect::unwind::{Section, Site, Table};

use super::debug_files::{Found, Search, either_view};
use super::dwarf::{Copied, Dwarf, Sections};
use super::file::{Elf, ElfFile, section};
use super::image::Image;
use super::maps::Origin;
use super::names;
use super::symbols::{Extent, Symbol, Symbols};
use crate::event::{Frame, Memory, Span, Tid};

/// Go's functions that call on another stack. What lies above them there is left over.
const GO_SWITCHES: [&str; 4] =
    ["runtime.systemstack", "runtime.mcall", "runtime.mstart", "runtime.morestack"];

pub struct Module {
    /// As the process that mapped it knows it.
    pub path: Arc<str>,
    pub is_go: bool,
    /// Sentences on what could not be read.
    pub warnings: Vec<String>,
    /// The bytes of debug information that are held.
    pub debug_size: u64,
    table: Table,
    /// The best first.
    symbols: Vec<Symbols>,
    debug: Debug,
    /// A thread that has it mapped, through which to find `.dwo` files.
    tid: Tid,
    /// Each address that has been given out, and its frames once they are known.
    named: HashMap<u64, Option<Vec<Frame>>>,
}

enum Debug {
    Copied(Copied),
    Parsed(Box<Dwarf>),
    None,
    /// It took too much room, and no process had the module mapped.
    Dropped,
}

/// What a module's own file has.
#[derive(Default)]
struct Own {
    is_go: bool,
    table: Option<Table>,
    exports: Option<Symbols>,
    debug: Found,
}

/// Opens the very file that the thread `tid` has mapped at `span`.
pub fn open(tid: Tid, span: &Span, origin: &Origin, image: &Image) -> io::Result<ElfFile> {
    let process = PathBuf::from(format!("/proc/{tid}"));
    // These two lead to a file even once it is deleted. The first needs privilege.
    let mapped = process.join(format!("map_files/{:x}-{:x}", span.start, span.end));
    let program = process.join("exe");
    let is_program = fs::read_link(&program).is_ok_and(|path| {
        path.as_os_str().as_encoded_bytes().starts_with(origin.path.as_os_str().as_encoded_bytes())
    });
    let places = [mapped].into_iter().chain(is_program.then_some(program));
    let mut failure = None;
    for place in places.chain(either_view(tid, &origin.path)) {
        // An overlay file system may give a file another inode than the mapping has.
        let is_same = |file: &ElfFile| {
            file.version.inode == origin.inode
                || (image.build_id.is_some() || !origin.is_deleted)
                    && file.bytes(0, image.head.len() as u64).is_ok_and(|head| head == image.head)
        };
        match ElfFile::open(&place) {
            Ok(file) if is_same(&file) => return Ok(file),
            Ok(_) => failure = Some(io::Error::other("it has been replaced")),
            Err(error) if origin.is_deleted && error.kind() == io::ErrorKind::NotFound => {
                failure = Some(io::Error::other("it has been deleted"));
            }
            Err(error) => failure = Some(error),
        }
    }
    Err(failure.unwrap_or_else(|| io::ErrorKind::NotFound.into()))
}

impl Module {
    /// What `file` does not give is taken from the image.
    pub fn read(
        tid: Tid,
        origin: &Origin,
        image: &Image,
        file: io::Result<ElfFile>,
        memory: &impl Memory,
    ) -> Self {
        let path: Arc<str> = origin.path.to_string_lossy().into();
        let (own, failure) = match file.and_then(|file| file.read(Own::read)) {
            Ok(own) => (own, None),
            // The vDSO has no file.
            Err(error) => (Own::default(), origin.path.is_absolute().then_some(error)),
        };
        let mut warnings = Vec::new();
        let reject =
            &mut |file: &Path, error| warnings.push(unused(&file.to_string_lossy(), &error));
        let search =
            Search { tid, module: &origin.path, build_id: image.build_id.as_deref(), reject };
        let (debug, mut symbols) = search.complete(own.debug);
        if let Some(error) = failure.filter(|_| !debug.main.has_units()) {
            warnings.push(unreadable(&path, &error));
        }
        symbols.extend(own.exports.or_else(|| image.exports(memory)));
        Self {
            path,
            is_go: own.is_go,
            warnings,
            debug_size: debug.unpacked_size(),
            table: own.table.or_else(|| image.table(memory)).unwrap_or_default(),
            symbols,
            debug: if debug.main.has_units() { Debug::Copied(debug) } else { Debug::None },
            tid,
            named: HashMap::new(),
        }
    }

    pub fn symbol(&self, address: u64) -> Option<Symbol<'_>> {
        self.symbols.iter().find_map(|symbols| symbols.find(address))
    }

    /// Where the module defines the function or exported variable `name`. Its exports come first.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        self.symbols.iter().rev().find_map(|symbols| symbols.address_of(name))
    }

    /// The address of a variable that it exports.
    pub fn variable(&self, name: &str) -> Option<u64> {
        self.symbols.iter().find_map(|symbols| symbols.variable(name))
    }

    /// How to unwind from `address`, in a process that has added `bias` to the module's addresses.
    pub fn site(&mut self, address: u64, bias: u64) -> Site {
        let changes_stacks = |it: Symbol| GO_SWITCHES.contains(&it.name.trim_end_matches(".abi0"));
        if self.is_go && self.symbol(address).is_some_and(changes_stacks) {
            return Site::Outermost;
        }
        self.table.site(address).unwrap_or_else(|| {
            let function = self.symbol(address).map(|symbol| symbol.address.wrapping_add(bias));
            if self.is_go { Site::Chained } else { Site::Undescribed { function } }
        })
    }

    /// Says that the frames of `address` may be asked for, however much later.
    pub fn expect(&mut self, address: u64) {
        self.named.entry(address).or_default();
    }

    /// Innermost first, and at least one.
    pub fn frames(&mut self, address: u64) -> Vec<Frame> {
        if let Some(Some(frames)) = self.named.get(&address) {
            return frames.clone();
        }
        let tid = self.tid;
        let split_files = |path: &Path| {
            let read = |view: &PathBuf| ElfFile::open(view).ok()?.read(Sections::copy_split).ok();
            either_view(tid, path).iter().filter_map(read).collect()
        };
        let sources = self.dwarf().map(|dwarf| dwarf.sources(address, split_files));
        let bare = Frame { module: Some(self.path.clone()), address, ..Frame::default() };
        let symbol = self.symbol(address).map(|symbol| symbol.name);
        let frames = names::frames(bare, sources.unwrap_or_default(), symbol);
        self.named.insert(address, Some(frames.clone()));
        frames
    }

    fn dwarf(&mut self) -> Option<&Dwarf> {
        if let Debug::Copied(copied) = &mut self.debug {
            self.debug = match mem::take(copied).parse() {
                Ok(dwarf) => Debug::Parsed(Box::new(dwarf)),
                Err(error) => {
                    self.warnings.push(unused(&self.path, &error));
                    Debug::None
                }
            };
        }
        if let Debug::Parsed(dwarf) = &self.debug { Some(dwarf) } else { None }
    }

    /// Names all addresses that have been given out, and frees what it takes to name others.
    pub fn drop_debug(&mut self) {
        for address in Vec::from_iter(self.named.keys().copied()) {
            self.frames(address);
        }
        (self.debug, self.debug_size, self.table) = (Debug::Dropped, 0, Table::default());
    }

    pub fn is_dropped(&self) -> bool {
        matches!(self.debug, Debug::Dropped)
    }
}

impl Own {
    fn read(elf: &Elf) -> io::Result<Self> {
        let loaded = |name| {
            let address = elf.section_by_name(name).map_or(0, |section| section.address());
            section(elf, name).map(|bytes| Section { address, bytes })
        };
        let (eh_frame, debug_frame) = (loaded(".eh_frame")?, section(elf, ".debug_frame")?);
        let has_table = !eh_frame.bytes.is_empty() || !debug_frame.is_empty();
        let table = Table::new(loaded(".eh_frame_hdr")?, eh_frame, debug_frame);
        Ok(Self {
            is_go: [".gopclntab", ".go.buildinfo"]
                .iter()
                .any(|it| elf.section_by_name(it).is_some()),
            table: has_table.then_some(table),
            exports: Symbols::read(elf, elf.elf_dynamic_symbol_table(), Extent::Partial),
            debug: Found::in_file(elf),
        })
    }
}

pub fn unreadable(path: &str, error: &io::Error) -> String {
    format!("Names and lines are missing for {path}: {}.", reason(error))
}

fn unused(path: &str, error: &io::Error) -> String {
    format!("The debug information of {path} is not used: {}.", reason(error))
}

/// The end of a sentence.
fn reason(error: &io::Error) -> String {
    match error.raw_os_error() {
        Some(libc::EMFILE) => "rawthread is out of file descriptors (raise `ulimit -n`)".to_owned(),
        Some(libc::EACCES | libc::EPERM) => "this user may not read it".to_owned(),
        _ => error.to_string(),
    }
}
