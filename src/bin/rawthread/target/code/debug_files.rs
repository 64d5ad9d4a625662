//! Finds the debug information of a module, in the places where gdb would.
//!
//! | Where | It belongs if |
//! |---|---|
//! | The module's own file | |
//! | A file named by the build id, or by the debug link | It has that build id. Without one, the link's checksum |
//! | The file that `dwz` shares among modules | It has the build id that its link gives |
//! | `MODULE.dwp`, or a `.dwo` file | It has a unit with the right id |
//! | `.gnu_debugdata`: packed symbols, as Fedora leaves in a stripped file | |

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::Object;
use xz4rust::XzReader;

use super::dwarf::{Copied, Sections};
use super::file::{Elf, ElfFile, damaged, section};
use super::symbols::{Extent, Symbols};
use crate::event::Tid;

/// Where distributions put the debug information that they strip from their packages.
const DEBUG_FOLDER: &str = "/usr/lib/debug";

/// What a file has, and what it says of others.
#[derive(Default)]
pub struct Found {
    pub sections: Sections,
    /// More than the exported ones.
    pub symbols: Option<Symbols>,
    /// The name of the debug file, and its checksum.
    link: Option<(PathBuf, u32)>,
    /// The path of `dwz`'s file, and its build id.
    shared_link: Option<(PathBuf, Vec<u8>)>,
    /// Why a part is missing. The rest is still of use.
    failure: Option<io::Error>,
}

impl Found {
    pub fn in_file(elf: &Elf) -> Self {
        let path = |bytes| PathBuf::from(OsStr::from_bytes(bytes));
        let (link, shared_link) = (elf.gnu_debuglink(), elf.gnu_debugaltlink());
        let mut failure = None;
        let mut note = |error| failure = Some(error);
        Self {
            sections: Sections::copy(elf).map_err(&mut note).unwrap_or_default(),
            symbols: Symbols::read(elf, elf.elf_symbol_table(), Extent::Full)
                .or_else(|| packed_symbols(elf).map_err(&mut note).ok()?),
            link: link.unwrap_or(None).map(|(name, checksum)| (path(name), checksum)),
            shared_link: shared_link.unwrap_or(None).map(|(name, id)| (path(name), id.to_vec())),
            failure,
        }
    }
}

fn packed_symbols(elf: &Elf) -> io::Result<Option<Symbols>> {
    const MOST_BYTES: u64 = 256 << 20;
    let (packed, mut bytes) = (section(elf, ".gnu_debugdata")?, Vec::new());
    if packed.is_empty() {
        return Ok(None);
    }
    XzReader::new(io::Cursor::new(packed))
        .take(MOST_BYTES)
        .read_to_end(&mut bytes)
        .map_err(damaged)?;
    let inner = Elf::<&[u8]>::parse(&bytes).map_err(damaged)?;
    Ok(Symbols::read(&inner, inner.elf_symbol_table(), Extent::Partial))
}

/// `path` as the thread `tid` sees it, which may be in a container, and as we do.
pub fn either_view(tid: Tid, path: &Path) -> [PathBuf; 2] {
    let theirs = match path.strip_prefix("/") {
        Ok(relative) => Path::new(&format!("/proc/{tid}/root")).join(relative),
        Err(_) => Path::new(&format!("/proc/{tid}/cwd")).join(path),
    };
    [theirs, path.to_owned()]
}

/// The search for the files of one module, which the thread `tid` has mapped.
pub struct Search<'a> {
    pub tid: Tid,
    pub module: &'a Path,
    pub build_id: Option<&'a [u8]>,
    /// Takes a file that is there and cannot be used, and the reason.
    pub reject: &'a mut dyn FnMut(&Path, io::Error),
}

impl Search<'_> {
    /// Adds to what the module's `own` file has.
    pub fn complete(mut self, own: Found) -> (Copied, Vec<Symbols>) {
        let separate = if own.sections.has_units() { None } else { self.separate(&own) };
        if let Some(error) = own.failure {
            (self.reject)(self.module, error);
        }
        let mut symbols = Vec::from_iter(own.symbols);
        let (holder, main, shared_link) = match separate {
            Some((path, found)) => {
                symbols.extend(found.symbols);
                (path, found.sections, found.shared_link)
            }
            None => (self.module.to_owned(), own.sections, own.shared_link),
        };
        if !main.has_units() {
            return (Copied::default(), symbols);
        }
        let shared = shared_link.and_then(|(path, id)| {
            // A relative path counts from where the file really is, not from a link to it.
            let real = holder.canonicalize().unwrap_or_else(|_| holder.clone());
            let paths = by_build_id(&id).into_iter().chain(real.parent().map(|it| it.join(path)));
            self.first(paths, |elf| has_build_id(elf, &id).and_then(|()| Sections::copy(elf)))
        });
        let packages = [self.module, &holder].map(|path| {
            let mut package = path.as_os_str().to_owned();
            package.push(".dwp");
            package.into()
        });
        let package = self.first(packages.into_iter(), Sections::copy_split);
        (Copied { main, shared: shared.map(|it| it.1), package: package.map(|it| it.1) }, symbols)
    }

    fn separate(&mut self, own: &Found) -> Option<(PathBuf, Found)> {
        let (folder, build_id) = (self.module.parent()?, self.build_id);
        let mirrored = Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
        let folders = [folder.to_owned(), folder.join(".debug"), mirrored];
        let linked =
            own.link.iter().flat_map(|(name, _)| folders.iter().map(move |it| it.join(name)));
        // The link may have the module's own name.
        let module = self.module;
        let paths =
            build_id.and_then(by_build_id).into_iter().chain(linked.filter(|it| it != module));
        self.first(paths, |elf| {
            match (build_id, &own.link) {
                (Some(id), _) => has_build_id(elf, id)?,
                (None, Some((_, checksum))) if elf.data().checksum()? == *checksum => {}
                (None, _) => return Err(of_another_build()),
            }
            let mut found = Found::in_file(elf);
            found.failure.take().map_or(Ok(found), Err)
        })
    }

    /// What `read` makes of the first of `paths` that it accepts. Only if there is none is it worth
    /// telling why one was not.
    fn first<T>(
        &mut self,
        paths: impl Iterator<Item = PathBuf>,
        read: impl Fn(&Elf) -> io::Result<T>,
    ) -> Option<(PathBuf, T)> {
        let mut rejected = None;
        for path in paths {
            for view in either_view(self.tid, &path) {
                match ElfFile::open(&view).and_then(|file| file.read(&read)) {
                    Ok(found) => return Some((path, found)),
                    // A folder that we may not search says nothing of whether the file is there.
                    Err(_) if !view.exists() => {}
                    Err(error) => _ = rejected.get_or_insert((path.clone(), error)),
                }
            }
        }
        let (path, error) = rejected?;
        (self.reject)(&path, error);
        None
    }
}

fn by_build_id(id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = id.split_first()?;
    let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
    Some(format!("{DEBUG_FOLDER}/.build-id/{first:02x}/{rest}.debug").into())
}

fn has_build_id(elf: &Elf, id: &[u8]) -> io::Result<()> {
    (elf.build_id().map_err(damaged)? == Some(id)).then_some(()).ok_or_else(of_another_build)
}

fn of_another_build() -> io::Error {
    io::Error::other("it is of another build")
}
