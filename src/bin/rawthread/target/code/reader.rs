//! A section's bytes, as `gimli` reads them.
//!
//! `addr2line` calls itself once for each level of inlining, and a file may claim a million levels. It has
//! no limit to set, but it gives up when a read fails. So reads fail once the stack is too deep.

#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ops::Deref;
use std::sync::Arc;

use gimli::{EndianReader, Error, LittleEndian, ReaderOffsetId, Result};
use nix::sys::resource::{Resource, getrlimit};

/// Room for thousands of levels, where compilers make about a hundred at most.
const MOST_STACK: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub struct Reader {
    inner: EndianReader<LittleEndian, Shared>,
    /// The address that the stack may not grow below.
    floor: usize,
}

/// Unlike an `Arc<[u8]>`, it is made without a second copy, which may be of a gigabyte.
#[derive(Clone, Debug)]
struct Shared(Arc<Vec<u8>>);

impl Deref for Shared {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

// SAFETY: the vector is never changed, so its bytes stay where they are for as long as any clone lives.
unsafe impl gimli::StableDeref for Shared {}
// SAFETY: as above.
unsafe impl gimli::CloneStableDeref for Shared {}

fn stack_address() -> usize {
    let local = 0_u8;
    (&raw const local).addr()
}

impl Reader {
    pub fn new(bytes: Vec<u8>) -> Self {
        let inner = EndianReader::new(Shared(Arc::new(bytes)), LittleEndian);
        let room =
            getrlimit(Resource::RLIMIT_STACK).map_or(MOST_STACK, |it| MOST_STACK.min(it.0 / 2));
        Self { inner, floor: stack_address().saturating_sub(room as usize) }
    }

    pub fn bytes(&self) -> &[u8] {
        self.inner.bytes()
    }
}

impl gimli::Reader for Reader {
    type Endian = LittleEndian;
    type Offset = usize;

    fn read_slice(&mut self, buffer: &mut [u8]) -> Result<()> {
        if stack_address() < self.floor {
            return Err(Error::StackFull);
        }
        self.inner.read_slice(buffer)
    }

    fn split(&mut self, length: usize) -> Result<Self> {
        Ok(Self { inner: self.inner.split(length)?, floor: self.floor })
    }

    fn endian(&self) -> LittleEndian {
        LittleEndian
    }

    fn len(&self) -> usize {
        self.inner.len()
    }

    fn empty(&mut self) {
        self.inner.empty();
    }

    fn truncate(&mut self, length: usize) -> Result<()> {
        self.inner.truncate(length)
    }

    fn offset_from(&self, base: &Self) -> usize {
        self.inner.offset_from(&base.inner)
    }

    fn offset_id(&self) -> ReaderOffsetId {
        self.inner.offset_id()
    }

    fn lookup_offset_id(&self, id: ReaderOffsetId) -> Option<usize> {
        self.inner.lookup_offset_id(id)
    }

    fn find(&self, byte: u8) -> Result<usize> {
        self.inner.find(byte)
    }

    fn skip(&mut self, length: usize) -> Result<()> {
        self.inner.skip(length)
    }

    fn to_slice(&self) -> Result<Cow<'_, [u8]>> {
        self.inner.to_slice()
    }

    fn to_string(&self) -> Result<Cow<'_, str>> {
        self.inner.to_string()
    }

    fn to_string_lossy(&self) -> Result<Cow<'_, str>> {
        self.inner.to_string_lossy()
    }
}
