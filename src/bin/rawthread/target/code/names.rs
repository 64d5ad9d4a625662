//! Function names, files and lines, from a module's debug information or from its symbols.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fs::File;
use std::iter;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use addr2line::{Loader, demangle_auto};
use object::Object;
use object::read::elf::ElfFile64;

use super::module::{Module, with_elf};
use super::symbols::{Symbol, Symbols};
use crate::report::{Frame, Text};

/// Where distributions put the debug information that they strip from their packages.
const DEBUG_FOLDER: &str = "/usr/lib/debug";

pub struct Names {
    dwarf: Option<Loader>,
    /// Those of a separate debug file.
    symbols: Symbols,
}

impl Names {
    pub fn open(module: &Module) -> Self {
        let own = PathBuf::from(format!("/proc/self/fd/{}", module.file.as_raw_fd()));
        let path = with_elf(&module.file, |elf| match elf.has_debug_symbols() {
            true => Some(own.clone()),
            false => separate_file(elf, &module.path),
        });
        let separate =
            path.as_ref().filter(|&path| *path != own).and_then(|it| File::open(it).ok());
        Self {
            dwarf: path.and_then(|path| Loader::new(path).ok()),
            symbols: separate
                .and_then(|it| with_elf(&it, |elf| Some(Symbols::read(elf))))
                .unwrap_or_default(),
        }
    }

    /// Innermost first, and at least one.
    pub fn frames(&self, module: &Module, address: u64) -> Vec<Frame> {
        let path = Some(module.path.to_string_lossy().into());
        let bare = Frame { module: path, address, ..Frame::default() };
        let mut found = self.dwarf.as_ref().and_then(|dwarf| dwarf.find_frames(address).ok());
        let frames = iter::from_fn(|| found.as_mut()?.next().ok()?).map(|frame| Frame {
            function: frame.function.and_then(|name| Some(demangle(&name.raw_name().ok()?))),
            file: frame.location.as_ref().and_then(|place| place.file).map(Into::into),
            line: frame.location.and_then(|place| place.line),
            ..bare.clone()
        });
        let mut frames: Vec<_> = frames.collect();
        let mut outermost = frames.pop().unwrap_or(bare);
        // The symbol is what a caller would write: `pthread_create`, not `__pthread_create_2_1`.
        let symbol = module.symbols.find(address).or_else(|| self.symbols.find(address));
        // A dot marks a compiler's copy of a C function, such as `spawn.constprop.0`.
        let is_plain = |symbol: &Symbol| outermost.function.is_none() || !symbol.name.contains('.');
        if let Some(symbol) = symbol.filter(is_plain) {
            outermost.function = Some(demangle(symbol.name));
        }
        frames.push(outermost);
        frames
    }
}

/// A C function named `f` would come out as `float`, so only a name that was mangled is touched.
fn demangle(name: &str) -> Text {
    let is_mangled = name.starts_with("_Z") || name.starts_with("_R");
    if is_mangled { demangle_auto(Cow::from(name), None).into() } else { name.into() }
}

/// The file that holds what was stripped from `elf`, by its build id or by the name that it gives.
fn separate_file(elf: &ElfFile64, path: &Path) -> Option<PathBuf> {
    let id = elf.build_id().ok()?;
    let by_id = id.and_then(<[u8]>::split_first).map(|(first, rest)| {
        let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
        PathBuf::from(format!("{DEBUG_FOLDER}/.build-id/{first:02x}/{rest}.debug"))
    });
    let folder = path.parent()?;
    let mirrored = Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").ok()?);
    let by_name = elf.gnu_debuglink().ok()?.map(|(name, _)| {
        [folder, &folder.join(".debug"), &mirrored].map(|it| it.join(OsStr::from_bytes(name)))
    });
    let belongs = |path: &PathBuf| {
        let same_build = |other: &ElfFile64| Some(other.build_id().ok()? == id);
        File::open(path).is_ok_and(|file| with_elf(&file, same_build) == Some(true))
    };
    by_id.into_iter().chain(by_name.into_iter().flatten()).find(belongs)
}
