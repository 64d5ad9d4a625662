//! Where things lie in a control block, checked against live ones.
//!
//! glibc tells debuggers the offsets of a few fields (`*` below). We count the others from those,
//! and hold them against the calling thread's descriptor.
//!
//! ```text
//! header | list* | tid* | robust list | cleanup | cancelhandling* | first key block | key blocks*
//!        | keys used | report_events* | user stack | lock | setxid_futex | joinid or joinstate
//!        | schedparam* | nextevent* | exception | stack block | priorities | resolver | tail
//! ```

use std::ffi::c_void;
use std::mem::offset_of;
use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{__NR_get_robust_list, __NR_prctl};
use linux_raw_sys::prctl::PR_GET_TID_ADDRESS;

use super::descriptor::{Descriptor, Field, Resolver, RobustList, StackBlock, header};
use super::keys::{Key, KeyBlock, KeyBlocks};
use super::library::{Library, Version};
use super::list::{Node, ThreadList};
use super::{Refusal, check, own_stack};
use crate::raw::{self, arch, syscall};

/// `joinstate` of a thread that runs and has not been detached.
pub(super) const JOINABLE: u32 = 2;
/// From a mutex's list node back to its lock word.
pub(super) const ROBUST_FUTEX_OFFSET: isize = -32;
/// The most TLS that libc itself may have. It has about 150 bytes.
pub(super) const MOST_LIBC_TLS: usize = 1024;

pub(super) struct Layout {
    pub(super) fields: Fields,
    /// What a control block covers. This and the next three are seen from the thread pointer.
    pub(super) extent: Range<isize>,
    pub(super) descriptor: isize,
    /// libc's own thread-locals: `errno`, the locale, malloc's cache.
    pub(super) libc_tls: Range<isize>,
    /// `__resp`, among those.
    pub(super) resolver_pointer: isize,
    /// Of the thread pointer.
    pub(super) alignment: usize,
}

pub(super) struct Fields {
    pub(super) list: Field<Node>,
    pub(super) tid: Field<u32>,
    pub(super) robust_list: Field<RobustList>,
    pub(super) cancel_handling: Field<u32>,
    pub(super) first_key_block: Field<KeyBlock>,
    pub(super) key_blocks: Field<KeyBlocks>,
    pub(super) keys_used: Field<bool>,
    /// The byte, and its value, that say "this stack is not glibc's to reuse".
    pub(super) user_stack: (Field<u8>, u8),
    pub(super) setxid_futex: Field<u32>,
    /// The word that the kernel clears: `tid`, or from 2.43 `joinstate`.
    pub(super) join_word: Field<u32>,
    pub(super) stack_block: Field<StackBlock>,
    pub(super) priorities: Field<*mut c_void>,
    pub(super) resolver: Field<Resolver>,
}

impl Layout {
    pub(super) fn find(
        library: &Library,
        version: Version,
        threads: &ThreadList,
    ) -> Result<Self, Refusal> {
        let size = library.size(c"_thread_db_sizeof_pthread")?;
        let (mut static_tls, mut alignment) = (0, 0);
        type StaticInfo = extern "C" fn(&mut usize, &mut usize);
        // SAFETY: that is its type.
        unsafe { library.get::<StaticInfo>(c"_dl_get_tls_static_info") }?(
            &mut static_tls,
            &mut alignment,
        );
        let extent = header::extent(size, static_tls);
        let descriptor = header::descriptor_offset(size);
        check(from_thread_pointer(Descriptor::current().0) == descriptor, "thread pointer")?;

        // SAFETY: a plain address; for a thread-local, that of the calling thread's copy.
        let resolver_pointer = from_thread_pointer(unsafe { library.get(c"__resp") }?);
        let libc_tls = library.own_tls()?;
        let libc_tls = from_thread_pointer(libc_tls.start)..from_thread_pointer(libc_tls.end);
        let fits = libc_tls.len() <= MOST_LIBC_TLS
            && libc_tls.contains(&resolver_pointer)
            && contains(&header::static_tls(&extent), &libc_tls);
        check(fits && alignment.is_power_of_two(), "thread-local storage")?;

        let fields = Fields::find(library, version, size, threads)?;
        Ok(Self { fields, extent, descriptor, libc_tls, resolver_pointer, alignment })
    }
}

impl Fields {
    fn find(
        library: &Library,
        version: Version,
        size: usize,
        threads: &ThreadList,
    ) -> Result<Self, Refusal> {
        let list = Field::at(library.offset(c"_thread_db_pthread_list", size_of::<Node>())?);
        let tid = Field::at(library.offset(c"_thread_db_pthread_tid", 4)?);
        let cancel_handling = Field::at(library.offset(c"_thread_db_pthread_cancelhandling", 4)?);
        let key_blocks = library.offset(c"_thread_db_pthread_specific", size_of::<KeyBlocks>())?;
        let report_events = library.offset(c"_thread_db_pthread_report_events", 1)?;
        let schedparam = library.offset(c"_thread_db_pthread_schedparam_sched_priority", 4)?;
        let next_event = library.offset(c"_thread_db_pthread_nextevent", 8)?;
        library.offset(c"_thread_db___pthread_keys", Key::MOST * size_of::<Key>())?;

        // The 32-byte exception header before it is aligned to 16.
        let stack_block = Field::at((next_event + 8).next_multiple_of(16) + 32);
        let priorities = Field::at(stack_block.end());
        let resolver = Field::at(priorities.end());
        check(resolver.end() <= size && report_events < schedparam, "thread descriptor")?;
        // SAFETY: the field is inside our own descriptor. No other thread writes it.
        check(unsafe { Descriptor::current().get(tid) } == raw::tid(), "tid field")?;

        let middle = Middle::find(report_events, version, list, threads)?;
        let fields = Self {
            list,
            tid,
            robust_list: Field::at(tid.0 + 8),
            cancel_handling,
            first_key_block: Field::at(cancel_handling.0 + 8),
            key_blocks: Field::at(key_blocks),
            keys_used: Field::at(report_events - 1),
            user_stack: middle.user_stack,
            setxid_futex: middle.setxid_futex,
            join_word: find_join_word(tid, Field::at(middle.setxid_futex.end()), version)?,
            stack_block,
            priorities,
            resolver,
        };
        // Two words lie between the two, or three in some builds of 2.34.
        let gap = schedparam.wrapping_sub(fields.setxid_futex.0);
        check(gap == 20 || (gap == 28 && version == Version(34)), "setxid futex")?;
        fields.check_on_this_thread(library)?;
        Ok(fields)
    }

    fn check_on_this_thread(&self, library: &Library) -> Result<(), Refusal> {
        let own = Descriptor::current();
        // SAFETY: these fields are inside our own descriptor, and no other thread writes them.
        let (robust, key_blocks, stack) = unsafe {
            (own.get(self.robust_list), own.get(self.key_blocks), own.get(self.stack_block))
        };
        // SAFETY: as above.
        let points_at_itself = |&field| unsafe { own.get(field) } == own.0;
        check(header::SELF_POINTERS.iter().all(points_at_itself), "descriptor header")?;

        let head = own.0 + self.robust_list.0 + offset_of!(RobustList, head);
        let registered = registered_robust_list().is_none_or(|registered| registered == head);
        check(registered && robust.head.futex_offset == ROBUST_FUTEX_OFFSET, "robust list")?;

        let in_order = self.first_key_block.end() == self.key_blocks.0
            && self.key_blocks.end() == self.keys_used.0;
        check(in_order && key_blocks[0] == own.address(self.first_key_block), "key storage")?;

        // The main thread has no block, and keeps its stack's end in the size.
        let top = match stack.start {
            // SAFETY: the variable is a pointer, constant once the program runs.
            0 => Some(*unsafe { library.get::<&usize>(c"__libc_stack_end") }?),
            _ => own_stack().ok().map(|stack| stack.end),
        };
        check(top == stack.start.checked_add(stack.size), "record of the stack")
    }
}

/// The fields after `report_events`, which moved when 2.42 made the user-stack flag an enum.
struct Middle {
    user_stack: (Field<u8>, u8),
    setxid_futex: Field<u32>,
}

impl Middle {
    fn find(
        report_events: usize,
        version: Version,
        list: Field<Node>,
        threads: &ThreadList,
    ) -> Result<Self, Refusal> {
        let shape = |marker: usize, value: u8, futex: usize| Self {
            user_stack: (Field::at(report_events + marker), value),
            setxid_futex: Field::at(report_events + futex),
        };
        let (flag, mode) = (shape(1, 1, 11), shape(3, 2, 19));
        // Distributions backport, so ask a thread that has such a stack: as a rule, the main one.
        let threads = threads.lock();
        let Some(witness) = threads.first().map(|node| Descriptor(node as usize - list.0)) else {
            return Ok(if version < Version(42) { flag } else { mode });
        };
        // SAFETY: the lock keeps the thread listed, and the marker never changes.
        let fits = |shape: &Self| unsafe { witness.get(shape.user_stack.0) } == shape.user_stack.1;
        check(fits(&flag) != fits(&mode), "user-stack marker")?;
        Ok(if fits(&flag) { flag } else { mode })
    }
}

fn find_join_word(
    tid: Field<u32>,
    join_state: Field<u32>,
    version: Version,
) -> Result<Field<u32>, Refusal> {
    let own = Descriptor::current();
    let mut word = std::ptr::null_mut::<u32>();
    // SAFETY: the kernel stores one pointer, or, if built without this request, nothing.
    let _ = unsafe { syscall(__NR_prctl, [PR_GET_TID_ADDRESS as usize, &raw mut word as usize]) };
    let is = |field| word == own.address(field);
    check(word.is_null() || is(tid) || is(join_state), "join word")?;
    // After fork the kernel has `tid`, whatever the version.
    if version < Version(43) && !is(join_state) {
        return Ok(tid);
    }
    // SAFETY: the word is in our own descriptor. Others change it only atomically.
    let state = unsafe { AtomicU32::from_ptr(own.address(join_state)) };
    // Exiting, joinable or detached.
    check((1..=3).contains(&state.load(Relaxed)), "join state")?;
    Ok(join_state)
}

/// The calling thread's robust list, if the kernel will say.
fn registered_robust_list() -> Option<usize> {
    let (mut head, mut size) = (0usize, 0usize);
    // SAFETY: the kernel stores one word in each.
    unsafe { syscall(__NR_get_robust_list, [0, &raw mut head as usize, &raw mut size as usize]) }
        .ok()?;
    (head != 0).then_some(head)
}

pub(super) fn contains(outer: &Range<isize>, inner: &Range<isize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

fn from_thread_pointer(address: usize) -> isize {
    // SAFETY: glibc has set the thread pointer.
    address.wrapping_sub(unsafe { arch::thread_pointer() }) as isize
}
