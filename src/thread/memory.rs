//! Memory that a caller can supply as a stack.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ptr::NonNull;

use memmap2::MmapMut;

/// Memory that a thread can run on, given to [`Builder::stack_memory`](crate::Builder::stack_memory).
///
/// ```
/// use std::ptr::NonNull;
/// use rawthread::{Builder, stack::StackMemory};
///
/// struct Arena(Vec<u64>);
///
/// // SAFETY: the vector owns its buffer, any bytes are valid in it, and `self` is the only way to it.
/// unsafe impl StackMemory for Arena {
///     fn bytes(&mut self) -> NonNull<[u8]> {
///         let length = size_of_val(&*self.0);
///         NonNull::slice_from_raw_parts(NonNull::from(&mut *self.0).cast(), length)
///     }
/// }
///
/// let worker = Builder::new().stack_memory(Arena(vec![0; 1 << 17])).spawn(|| 6 * 7)?;
/// let (result, arena) = worker.join_with_stack_memory::<Arena>();
/// assert_eq!((result.unwrap(), arena.unwrap().0.len()), (42, 1 << 17));
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// If its thread is detached, the value is dropped after that thread has gone, inside whichever spawn,
/// detach or end of a thread comes next. So its `Drop` must take no lock that is held across one of
/// those, and a panic in it ends the process.
///
/// # Safety
///
/// The bytes can be read and written, and may be left with any content. From the call of
/// [`bytes`](Self::bytes) until the value is next moved, used or dropped, nothing else reads, writes,
/// frees or remaps them. If the value is leaked, that is for ever.
pub unsafe trait StackMemory: Send + 'static {
    /// Where the memory is. It needs no alignment: the whole pages inside it are used.
    fn bytes(&mut self) -> NonNull<[u8]>;
}

/// Types that own a slice of bytes, or have the only borrow of it for ever.
macro_rules! slices {
    ($($owner:ty),*) => {$(
        // SAFETY: the slice can be reached only through the value, and any content is valid in it.
        unsafe impl StackMemory for $owner {
            fn bytes(&mut self) -> NonNull<[u8]> {
                let slice = NonNull::from(&mut self[..]);
                NonNull::slice_from_raw_parts(slice.cast(), slice.len())
            }
        }
    )*};
}

slices!(MmapMut, Vec<u8>, Box<[u8]>, Box<[MaybeUninit<u8>]>, &'static mut [u8]);
