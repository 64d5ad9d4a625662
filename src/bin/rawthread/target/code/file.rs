//! An ELF file that anyone may have written, and may be writing still.
//!
//! It is read and never mapped, since a mapped file that is cut short ends its reader with `SIGBUS`.

use std::borrow::Cow;
use std::cell::Cell;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use object::read::elf::ElfFile64;
use object::{
    CompressedData, CompressedFileRange, LittleEndian, Object, ObjectSection, ReadCache, ReadRef,
};

/// The most bytes that we take from one file, once unpacked. Its headers may claim any number.
const MOST_BYTES: u64 = 4 << 30;

pub type Elf<'a, R = &'a ElfFile> = ElfFile64<'a, LittleEndian, R>;

pub struct ElfFile {
    pub version: Version,
    file: Arc<File>,
    /// The small parts that `object` asks for.
    parts: ReadCache<Arc<File>>,
    bytes_left: Cell<u64>,
}

/// Tells a file from any other, and from what it held earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Version {
    device: u64,
    pub inode: u64,
    size: u64,
    /// Unlike the time of the last write, a program cannot set this.
    changed: (i64, i64),
}

/// A copy of a section, as the file has it. Unpacking takes far longer than copying.
pub struct Packed {
    place: CompressedFileRange,
    bytes: Vec<u8>,
}

impl Version {
    pub fn of(about: &Metadata) -> Self {
        let changed = (about.ctime(), about.ctime_nsec());
        Self { device: about.dev(), inode: about.ino(), size: about.len(), changed }
    }
}

impl ElfFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        // Opening a device may have effects, and opening a pipe would wait. So would a lease.
        if !fs::metadata(path)?.is_file() {
            return Err(io::Error::new(ErrorKind::InvalidInput, "it is not a regular file"));
        }
        let file = Arc::new(File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?);
        Ok(Self {
            version: Version::of(&file.metadata()?),
            parts: ReadCache::new(Arc::clone(&file)),
            file,
            bytes_left: Cell::new(MOST_BYTES),
        })
    }

    /// Lets `read` copy what it needs. That is thrown away if the file has changed meanwhile.
    pub fn read<T>(&self, read: impl FnOnce(&Elf) -> io::Result<T>) -> io::Result<T> {
        let copied = read(&Elf::parse(self).map_err(damaged)?)?;
        match Version::of(&self.file.metadata()?) == self.version {
            true => Ok(copied),
            false => Err(io::Error::other("it changed while it was read")),
        }
    }

    /// The sum that a debug link has of its file.
    pub fn checksum(&self) -> io::Result<u32> {
        const PIECE: u64 = 1 << 20;
        let (mut sum, size) = (crc32fast::Hasher::new(), self.version.size);
        if size > MOST_BYTES {
            return Err(too_large());
        }
        for start in (0..size).step_by(PIECE as usize) {
            sum.update(&self.bytes(start, PIECE.min(size - start))?);
        }
        Ok(sum.finalize())
    }

    pub fn bytes(&self, offset: u64, size: u64) -> io::Result<Vec<u8>> {
        if offset.saturating_add(size) > self.version.size {
            return Err(io::Error::new(ErrorKind::UnexpectedEof, "it is cut short"));
        }
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(size as usize).map_err(|_| ErrorKind::OutOfMemory)?;
        (&*self.file).seek(SeekFrom::Start(offset))?;
        (&*self.file).take(size).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn spend(&self, bytes: u64) -> io::Result<()> {
        self.bytes_left.set(self.bytes_left.get().checked_sub(bytes).ok_or_else(too_large)?);
        Ok(())
    }
}

impl<'a> ReadRef<'a> for &'a ElfFile {
    fn len(self) -> Result<u64, ()> {
        Ok(self.version.size)
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        self.spend(size).map_err(drop)?;
        self.parts.read_bytes_at(offset, size)
    }

    fn read_bytes_at_until(self, range: Range<u64>, delimiter: u8) -> Result<&'a [u8], ()> {
        self.parts.read_bytes_at_until(range, delimiter)
    }
}

impl Packed {
    /// `None` if there is no such section.
    pub fn copy(elf: &Elf, name: &str) -> io::Result<Option<Self>> {
        let Some(section) = elf.section_by_name(name) else { return Ok(None) };
        let (file, place) = (elf.data(), section.compressed_file_range().map_err(damaged)?);
        file.spend(place.uncompressed_size.max(place.compressed_size))?;
        let bytes = file.bytes(place.offset, place.compressed_size)?;
        Ok((!bytes.is_empty()).then_some(Self { place, bytes }))
    }

    pub fn unpacked_size(&self) -> u64 {
        self.place.uncompressed_size
    }

    pub fn unpack(self) -> io::Result<Vec<u8>> {
        let CompressedFileRange { format, uncompressed_size, .. } = self.place;
        match (CompressedData { format, data: &self.bytes, uncompressed_size }).decompress() {
            Ok(Cow::Owned(unpacked)) => Ok(unpacked),
            Ok(Cow::Borrowed(_)) => Ok(self.bytes),
            Err(error) => Err(damaged(error)),
        }
    }
}

/// The section `name`, unpacked. It is empty if there is none.
pub fn section(elf: &Elf, name: &str) -> io::Result<Vec<u8>> {
    Packed::copy(elf, name)?.map_or(Ok(Vec::new()), Packed::unpack)
}

pub fn damaged(error: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("it is damaged: {}", error.to_string()))
}

fn too_large() -> io::Error {
    io::Error::new(ErrorKind::FileTooLarge, format!("it holds over {} GiB", MOST_BYTES >> 30))
}
