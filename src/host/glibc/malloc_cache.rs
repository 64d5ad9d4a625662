//! Gives back what malloc has cached for a thread that ends.
//!
//! malloc keeps some freed pieces for each thread, in lists by size: the tcache. They count as in
//! use, and one such piece stops a heap from shrinking below it. A pthread frees them as it ends,
//! in a function that glibc does not export, so we do the same from outside.
//!
//! ```text
//! libc's thread-local `tcache` ──▶ header: count[bins] | first piece[bins]
//!                                                        └─▶ piece: next (masked) | mark
//! ```

use std::ffi::c_void;
use std::ops::Range;
use std::{iter, slice};

use super::library::Library;
use crate::process::loader::object_at;
use crate::raw::futex::is_readable;
use crate::raw::{arch, page_size};

type Malloc = unsafe extern "C" fn(usize) -> *mut Piece;
type Free = unsafe extern "C" fn(*mut c_void);

/// Freeing this much makes malloc merge its small free pieces, and see whether the heap can shrink.
const LARGE: usize = 64 << 10;
/// Any thread frees up to this many of its creator's pieces, such as its closure. They are no sign
/// that it has used the heap.
const FEW: usize = 3;

#[repr(C)]
struct Header<const BINS: usize> {
    counts: [u16; BINS],
    first: [usize; BINS],
}

/// The start of a cached piece.
#[repr(C)]
struct Piece {
    next: usize,
    /// Says "cached", to catch a second `free`.
    mark: usize,
}

impl Piece {
    /// # Safety
    ///
    /// `piece` is in the calling thread's cache.
    unsafe fn next(piece: *mut Self) -> *mut Self {
        // SAFETY: a cached piece is still allocated. malloc masks the link with its own address.
        (unsafe { (*piece).next } ^ (piece as usize >> 12)) as *mut Self
    }
}

/// One form of the header.
#[derive(Clone, Copy)]
struct Shape {
    bins: usize,
    /// What a bin's count gains when a piece is taken out.
    step: i16,
    /// A header with no pieces and no room for any. With it, `free` goes straight to the heap.
    closed: fn() -> usize,
}

const SHAPES: [Shape; 2] = [
    // Up to 2.41, a count is of pieces.
    Shape {
        bins: 64,
        step: -1,
        closed: || {
            static CLOSED: Header<64> = Header { counts: [u16::MAX; 64], first: [0; 64] };
            &raw const CLOSED as usize
        },
    },
    // From 2.42 it is of free places, and there are bins for large pieces.
    Shape {
        bins: 76,
        step: 1,
        closed: || {
            static CLOSED: Header<76> = Header { counts: [0; 76], first: [0; 76] };
            &raw const CLOSED as usize
        },
    },
];

impl Shape {
    fn size(self) -> usize {
        self.bins * (size_of::<u16>() + size_of::<usize>())
    }

    fn first_pieces(self, header: usize) -> *mut *mut Piece {
        (header + self.bins * size_of::<u16>()) as *mut _
    }

    /// A bit for each bin that has a piece. Most have none, so they are passed over in groups.
    ///
    /// # Safety
    ///
    /// `header` is that of the calling thread's cache.
    unsafe fn filled_bins(self, header: usize) -> u128 {
        // SAFETY: the header has that many first pieces, and malloc is not running.
        let first =
            unsafe { slice::from_raw_parts(self.first_pieces(header).cast::<usize>(), self.bins) };
        let groups = first
            .chunks(16)
            .enumerate()
            .filter(|(_, group)| group.iter().fold(0, |any, it| any | it) != 0);
        let bins = groups.flat_map(|(index, group)| (16 * index..).zip(group));
        bins.fold(0, |filled, (bin, &first)| filled | u128::from(first != 0) << bin)
    }

    /// The shape of the header at `address`, which may be any number, if the allocation there has
    /// a header's size.
    fn at(address: usize) -> Option<Self> {
        // Most of libc's thread-locals are null, or point into libc.
        if address == 0 || !address.is_multiple_of(16) || object_at(address).is_some() {
            return None;
        }
        // The size lies before the allocation and includes itself, above three bits of flags.
        let before = address - 8;
        // SAFETY: the kernel could read it. A neighbour's `free` may change a flag, but not the size.
        let size =
            is_readable(before).then(|| unsafe { (before as *const usize).read_volatile() })?;
        // malloc rounds up and adds a remainder too small to use, and 2.43 rounds twice.
        let fits = |shape: &Self| (shape.size() + 8..=shape.size() + 48).contains(&(size & !7));
        let shape = SHAPES.into_iter().find(fits)?;
        let last = before + shape.size();
        (last / page_size() == before / page_size() || is_readable(last)).then_some(shape)
    }

    /// Whether `header` follows a `malloc` of the smallest size as the thread's cache must. If the
    /// cache is turned off, whether it is all zeroes.
    ///
    /// # Safety
    ///
    /// [`at`](Self::at) found this shape at `header`, and a piece of that size has just been freed.
    unsafe fn behaves(self, header: usize, malloc: Malloc, free: Free) -> bool {
        // SAFETY: the header is readable. The piece is read only once malloc has returned it.
        unsafe {
            let count = || (header as *const u16).read_volatile();
            let first = || self.first_pieces(header).read_volatile();
            let (counted, expected) = (count(), first());
            if expected.is_null() {
                return (0..self.size())
                    .all(|at| ((header + at) as *const u8).read_volatile() == 0);
            }
            let piece = malloc(1);
            let (recounted, second) = (count(), first());
            free(piece.cast());
            piece == expected
                && recounted == counted.wrapping_add_signed(self.step)
                && first() == piece
                && Piece::next(piece) == second
        }
    }
}

/// Where a thread's cache is, and how to empty it.
pub(super) struct MallocCache {
    /// The thread-local that points to the header, seen from the thread pointer.
    pointer: isize,
    /// All of libc's thread-locals, seen from there too.
    words: Range<isize>,
    /// Its value in a new thread: null, or from 2.43 a constant header.
    initial: usize,
    shape: Shape,
    /// These two are libc's own, even where the program has replaced malloc.
    malloc: Malloc,
    free: Free,
}

impl MallocCache {
    /// Looks among the calling thread's libc thread-locals, and writes nothing. Finds none if
    /// there is no cache, as under valgrind, or if it is not one that we know.
    pub(super) fn find(library: &Library) -> Option<Self> {
        // SAFETY: these are their types.
        let (malloc, free): (Malloc, Free) =
            unsafe { (library.get(c"malloc").ok()?, library.get(c"free").ok()?) };
        let tls = library.source.own_tls().ok()?;
        let words = (tls.start.next_multiple_of(8)..tls.end - 7).step_by(8);
        // SAFETY: each piece is freed once, and not used.
        let is_recycled = || unsafe {
            let piece = malloc(1);
            free(piece.cast());
            let again = malloc(1);
            free(again.cast());
            piece == again
        };
        // A memory checker holds freed pieces back, and would object to our looking around. malloc
        // does so only if the bin was full, which it is not twice in a row.
        if !is_recycled() && !is_recycled() {
            return None;
        }
        let mut found = words.filter_map(|word| {
            // SAFETY: the word is among our own thread-locals.
            let header = unsafe { (word as *const usize).read() };
            let shape = Shape::at(header)?;
            // SAFETY: `is_recycled` has just freed a piece.
            unsafe { shape.behaves(header, malloc, free) }.then_some((word, shape))
        });
        let (Some((word, shape)), None) = (found.next(), found.next()) else { return None };
        let image =
            library.source.tls_image().ok()?.get(word - tls.start..).and_then(<[u8]>::first_chunk);
        let initial = image.map_or(0, |bytes| usize::from_ne_bytes(*bytes));
        // SAFETY: glibc has set the thread pointer.
        let offset =
            |address: usize| address.wrapping_sub(unsafe { arch::thread_pointer() }) as isize;
        let words = offset(tls.start.next_multiple_of(8))..offset(tls.end - 7);
        Some(Self { pointer: offset(word), words, initial, shape, malloc, free })
    }

    /// Frees the calling thread's cache and its pieces, except those at the heap's
    /// [low end](Self::low_end_of_heap). A later `malloc` or `free` would fill the cache again, so
    /// this comes after the last of those.
    ///
    /// # Safety
    ///
    /// The thread is not inside malloc, and no handler that allocates can run on it.
    pub(super) unsafe fn release(&self) {
        // SAFETY: `find` saw that this word is malloc's pointer. Only its own thread uses it, the
        // header and the pieces, and only our own calls see the closed header, in which a large
        // `malloc` finds nothing.
        unsafe {
            let pointer = arch::thread_pointer().wrapping_add_signed(self.pointer) as *mut usize;
            let header = pointer.read();
            // From 2.43, "turned off" is a second constant header, which overlaps the first.
            if header.abs_diff(self.initial) < self.shape.size() {
                return;
            }
            let low_end = self.low_end_of_heap(header);
            pointer.write((self.shape.closed)());
            let (mut filled, mut freed) = (self.shape.filled_bins(header), 0);
            while filled != 0 {
                freed += self.free_bin(header, filled.trailing_zeros() as usize, &low_end);
                filled &= filled - 1;
            }
            let keeps_header = low_end.contains(&header);
            if !keeps_header {
                (self.free)(header as *mut c_void);
            }
            // Small pieces stay unmerged, and so hold the heap's top, until a large one is freed.
            if !keeps_header || freed > FEW {
                (self.free)((self.malloc)(LARGE).cast());
            }
            pointer.write(if keeps_header { header } else { self.initial });
        }
    }

    /// The first bytes of the thread's arena, or an empty range if `header` is not among them. A heap
    /// shrinks from its top, so pieces down here cost nothing. We hand them on to the next thread,
    /// which is much faster than freeing them.
    ///
    /// # Safety
    ///
    /// `header` is that of the calling thread's cache.
    unsafe fn low_end_of_heap(&self, header: usize) -> Range<usize> {
        const LOW_END: usize = 16 << 10;
        // SAFETY: glibc has set the thread pointer.
        let own = unsafe { arch::thread_pointer() };
        // SAFETY: each word is among our own thread-locals.
        let read = |at| unsafe { (own.wrapping_add_signed(at) as *const usize).read() };
        let mut words = self.words.clone().step_by(8).map(read);
        // One of them points to the arena, which is right at the start of its first heap.
        let arena = words.find(|&word| {
            word != header && word % (1 << 20) < 128 && header.wrapping_sub(word) < LOW_END
        });
        arena.map_or(0..0, |arena| arena..arena + LOW_END)
    }

    /// Empties one bin, unless all its pieces are in `harmless`. Returns how many it freed.
    ///
    /// # Safety
    ///
    /// `header` is that of the calling thread's cache, and malloc sees the closed one in its place.
    unsafe fn free_bin(&self, header: usize, bin: usize, harmless: &Range<usize>) -> usize {
        // SAFETY: the bin is in the header, and a piece is freed only after its link has been read.
        unsafe {
            let first = self.shape.first_pieces(header).add(bin);
            let listed = |piece: *mut Piece| (!piece.is_null()).then_some(piece);
            let pieces =
                || iter::successors(listed(first.read()), |&piece| listed(Piece::next(piece)));
            if pieces().all(|piece| harmless.contains(&piece.addr())) {
                return 0;
            }
            let (count, mut freed) = ((header as *mut u16).add(bin), 0);
            while let Some(piece) = listed(first.read()) {
                first.write(Piece::next(piece));
                count.write(count.read().wrapping_add_signed(self.shape.step));
                (*piece).mark = 0;
                (self.free)(piece.cast());
                freed += 1;
            }
            freed
        }
    }
}
