//! Functions, files and lines from copies of a module's DWARF sections. `addr2line` reads them.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{io, iter};

use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{DwarfPackage, SectionId};

use super::file::{Elf, Packed, damaged};
use super::reader::Reader;

/// Those that say where code came from. The others are about variables, types and macros.
const NEEDED: [SectionId; 11] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugCuIndex,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

/// A package's index has a place in each of these too, and is refused if one is missing.
const INDEXED: [SectionId; 4] =
    [SectionId::DebugLoc, SectionId::DebugLocLists, SectionId::DebugMacinfo, SectionId::DebugMacro];

/// The needed sections of one file.
#[derive(Default)]
pub struct Sections(HashMap<SectionId, Packed>);

impl Sections {
    /// From a program, a library or a debug file.
    pub fn copy(elf: &Elf) -> io::Result<Self> {
        Self::copy_all(elf, NEEDED.into_iter().map(|id| (id, id.name())))
    }

    /// From a `.dwo` or `.dwp` file.
    pub fn copy_split(elf: &Elf) -> io::Result<Self> {
        let ids = NEEDED.into_iter().chain(INDEXED);
        Self::copy_all(elf, ids.filter_map(|id| Some((id, id.dwo_name()?))))
    }

    fn copy_all(
        elf: &Elf,
        names: impl Iterator<Item = (SectionId, &'static str)>,
    ) -> io::Result<Self> {
        let mut sections = HashMap::new();
        for (id, name) in names {
            sections.extend(Packed::copy(elf, name)?.map(|packed| (id, packed)));
        }
        Ok(Self(sections))
    }

    pub fn has_units(&self) -> bool {
        self.0.contains_key(&SectionId::DebugInfo)
    }

    pub fn unpacked_size(&self) -> u64 {
        self.0.values().map(Packed::unpacked_size).sum()
    }

    fn take(&mut self, id: SectionId) -> Result<Reader, Error> {
        let bytes = self.0.remove(&id).map(Packed::unpack).transpose().map_err(Error)?;
        Ok(Reader::new(bytes.unwrap_or_default()))
    }
}

/// What `gimli`'s loaders can return for an error of theirs or of ours.
struct Error(io::Error);

impl From<gimli::Error> for Error {
    fn from(error: gimli::Error) -> Self {
        Self(damaged(error))
    }
}

/// All the DWARF of a module, but for `.dwo` files.
#[derive(Default)]
pub struct Copied {
    pub main: Sections,
    /// What `dwz` has moved to a file that several modules share.
    pub shared: Option<Sections>,
    /// A `.dwp` file.
    pub package: Option<Sections>,
}

pub struct Dwarf {
    context: Context<Reader>,
    package: Option<DwarfPackage<Reader>>,
}

/// One function that an instruction is part of, and the place in its source.
pub struct Source {
    /// As the linker knows it.
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

impl Copied {
    pub fn unpacked_size(&self) -> u64 {
        let all = iter::once(&self.main).chain(&self.shared).chain(&self.package);
        all.map(Sections::unpacked_size).sum()
    }

    pub fn parse(self) -> io::Result<Dwarf> {
        let Self { mut main, shared, package } = self;
        let parse = || {
            let mut dwarf = gimli::Dwarf::load(|id| main.take(id))?;
            if let Some(mut shared) = shared {
                dwarf.load_sup(|id| shared.take(id))?;
            }
            dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
            let empty = Reader::new(Vec::new());
            let package =
                package.and_then(|mut it| DwarfPackage::load(|id| it.take(id), empty).ok());
            Ok(Dwarf { context: Context::from_dwarf(dwarf)?, package })
        };
        parse().map_err(|Error(error)| error)
    }
}

impl Dwarf {
    /// Innermost first. `split_files` gives what may be the `.dwo` file at a path.
    pub fn sources(
        &self,
        address: u64,
        mut split_files: impl FnMut(&Path) -> Vec<Sections>,
    ) -> Vec<Source> {
        let mut lookup = self.context.find_frames(address);
        let mut frames = loop {
            match lookup {
                LookupResult::Output(Ok(frames)) => break frames,
                LookupResult::Output(Err(_)) => return Vec::new(),
                LookupResult::Load { load, continuation } => {
                    let unit = self.split_unit(&load, &mut split_files);
                    lookup = continuation.resume(unit.map(Arc::new));
                }
            }
        };
        let sources = iter::from_fn(|| frames.next().ok()?).map(|frame| Source {
            function: frame.function.and_then(|name| Some(name.raw_name().ok()?.into_owned())),
            file: frame.location.as_ref().and_then(|place| place.file).map(str::to_owned),
            line: frame.location.and_then(|place| place.line),
        });
        sources.collect()
    }

    /// The part of a unit that the compiler has left out of the module. Its id is a hash of what it holds.
    fn split_unit(
        &self,
        load: &SplitDwarfLoad<Reader>,
        split_files: impl FnOnce(&Path) -> Vec<Sections>,
    ) -> Option<gimli::Dwarf<Reader>> {
        let packaged =
            self.package.as_ref().and_then(|it| it.find_cu(load.dwo_id, &load.parent).ok()?);
        let parts = load.comp_dir.iter().chain(&load.path);
        let path: PathBuf = parts.map(|part| OsStr::from_bytes(part.bytes())).collect();
        packaged.or_else(|| {
            split_files(&path).into_iter().find_map(|mut sections| {
                let mut dwarf = gimli::Dwarf::load(|id| sections.take(id)).ok()?;
                let unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
                dwarf.make_dwo(&load.parent);
                (unit.dwo_id == Some(load.dwo_id)).then_some(dwarf)
            })
        })
    }
}
