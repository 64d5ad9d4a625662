//! Where things lie in a thread area, checked against live ones.
//!
//! glibc tells debuggers the offsets of a few fields (`*` below). We count the others from those,
//! and hold them against the calling thread's control block.
//!
//! ```text
//! header | list* | tid* | robust list | cleanup | cancelhandling* | first key block | key blocks*
//!        | keys used | report_events* | user stack | lock | setxid_futex | joinid or joinstate
//!        | schedparam* | nextevent* | exception | stack block | priorities | resolver | tail
//! ```
//!
//! glibc's `nptl_db/structs.def` lists what it tells debuggers, and `nptl/descr.h` has the rest.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::control_block::{
    ControlBlock, Field, Key, KeyBlock, KeyBlocks, Resolver, RobustList, StackBlock, header,
};
use super::library::Library;
use super::list::{Node, ThreadList};
use super::versions::{Marker, Rules, Version};
use crate::host::RECORD_SIZE;
use crate::host::refusal::{LibcRefusal, check};
use crate::raw::{Guard, arch};

// `joinstate`, which the kernel clears in the end.
pub(super) const ENDING: u32 = 1;
pub(super) const JOINABLE: u32 = 2;
pub(super) const DETACHED: u32 = 3;
/// From a mutex's list node back to its lock word.
pub(super) const ROBUST_FUTEX_OFFSET: isize = -32;

pub(super) struct Layout {
    pub(super) fields: Fields,
    /// What a thread area covers. This and the next two are seen from the thread pointer.
    pub(super) extent: Range<isize>,
    pub(super) control_block: isize,
    /// `__resp`, one of libc's own thread-locals.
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
    pub(super) tid_word: Field<u32>,
    /// The control block itself, once the thread is detached. Only where there is no `joinstate`.
    pub(super) join_id: Field<usize>,
    pub(super) stack_block: Field<StackBlock>,
    pub(super) priorities: Field<*mut c_void>,
    pub(super) resolver: Field<Resolver>,
}

impl Layout {
    pub(super) fn find(
        library: &Library,
        version: Version,
        threads: &ThreadList,
    ) -> Result<Self, LibcRefusal> {
        let size = library.size(c"_thread_db_sizeof_pthread")?;
        let (mut static_tls, mut alignment) = (0, 0);
        type StaticInfo = extern "C" fn(&mut usize, &mut usize);
        // SAFETY: that is its type.
        unsafe { library.get::<StaticInfo>(c"_dl_get_tls_static_info") }?(
            &mut static_tls,
            &mut alignment,
        );
        let extent = header::extent(size, static_tls);
        let control_block = header::control_block_offset(size);
        check(from_thread_pointer(ControlBlock::current().0) == control_block, "thread pointer")?;

        // SAFETY: a plain address; for a thread-local, that of the calling thread's copy.
        let resolver_pointer = from_thread_pointer(unsafe { library.get(c"__resp") }?);
        let fits = header::static_tls(&extent).contains(&resolver_pointer);
        check(fits && alignment.is_power_of_two(), "thread-local storage")?;

        let fields = Fields::find(library, version, size, threads)?;
        Ok(Self { fields, extent, control_block, resolver_pointer, alignment })
    }
}

impl Fields {
    /// Whether this is 2.43 or later, or has its way of joining.
    pub(super) fn has_join_state(&self) -> bool {
        self.tid_word.0 != self.tid.0
    }

    /// What the [`user_stack`](Self::user_stack) byte holds for a stack that glibc mapped and guarded so.
    pub(super) fn glibcs_stack(&self, guard: Guard) -> u8 {
        if guard == Guard::Region { 0 } else { self.user_stack.1 - 1 }
    }

    fn find(
        library: &Library,
        version: Version,
        size: usize,
        threads: &ThreadList,
    ) -> Result<Self, LibcRefusal> {
        let published = Published::read(library)?;
        let rules = Rules::of(version);
        check(
            header::RECORD_AT.is_none_or(|at| at + RECORD_SIZE <= published.list),
            "control block header",
        )?;
        let marker = find_marker(&published, threads)?.unwrap_or(rules.marker);
        let mut fields = Self::count(&published, rules, marker)?;
        check(fields.resolver.end() <= size, "control block")?;
        fields.tid_word = fields.find_tid_word()?;
        fields.check_on_this_thread(library)?;
        Ok(fields)
    }

    /// Counts the unpublished offsets from the published ones.
    fn count(published: &Published, rules: &Rules, marker: Marker) -> Result<Self, LibcRefusal> {
        let &Published { list, tid, cancel_handling, key_blocks, report_events, .. } = published;
        let setxid_futex = Field::at(report_events + marker.setxid_futex);
        let gap = published.schedparam.wrapping_sub(setxid_futex.0);
        check(rules.futex_to_schedparam.contains(&gap), "setxid futex")?;
        // The 32-byte exception header before it is aligned to 16.
        let stack_block = Field::at((published.next_event + 8).next_multiple_of(16) + 32);
        let priorities = Field::at(stack_block.end());
        Ok(Self {
            list: Field::at(list),
            tid: Field::at(tid),
            robust_list: Field::at(tid + 8),
            cancel_handling: Field::at(cancel_handling),
            first_key_block: Field::at(cancel_handling + 8),
            key_blocks: Field::at(key_blocks),
            keys_used: Field::at(report_events - 1),
            user_stack: (Field::at(report_events + marker.offset), marker.user_stack),
            setxid_futex,
            tid_word: Field::at(if rules.has_join_state { setxid_futex.end() } else { tid }),
            join_id: Field::at(published.schedparam - 16),
            stack_block,
            priorities,
            resolver: Field::at(priorities.end()),
        })
    }

    /// The tid word that the rules give, unless `joinstate` was backported. Without that, the same place
    /// holds 0 or the low half of a pointer.
    fn find_tid_word(&self) -> Result<Field<u32>, LibcRefusal> {
        let join_state = Field::at(self.setxid_futex.end());
        // SAFETY: the word is in our own control block. Others change it only atomically.
        let state = unsafe { AtomicU32::from_ptr(ControlBlock::current().address(join_state)) };
        let is_state = (ENDING..=DETACHED).contains(&state.load(Relaxed));
        check(is_state || !self.has_join_state(), "join state")?;
        Ok(if is_state { join_state } else { self.tid })
    }

    fn check_on_this_thread(&self, library: &Library) -> Result<(), LibcRefusal> {
        let own = ControlBlock::current();
        // SAFETY: these fields are inside our own control block, and no other thread writes them.
        let (robust, key_blocks, stack) = unsafe {
            (own.get(self.robust_list), own.get(self.key_blocks), own.get(self.stack_block))
        };
        // SAFETY: as above.
        let points_at_itself = |&field| unsafe { own.get(field) } == own.0;
        check(header::SELF_POINTERS.iter().all(points_at_itself), "control block header")?;

        check(robust.head.futex_offset == ROBUST_FUTEX_OFFSET, "robust list")?;

        let in_order = self.first_key_block.end() == self.key_blocks.0
            && self.key_blocks.end() == self.keys_used.0;
        check(in_order && key_blocks[0] == own.address(self.first_key_block), "key storage")?;

        // The main thread has no area, and keeps its stack's end in the size.
        let holds = |address: usize| address.wrapping_sub(stack.start) < stack.size;
        let is_plausible = match stack.start {
            // SAFETY: the variable is a pointer, constant once the program runs.
            0 => stack.size == *unsafe { library.get::<&usize>(c"__libc_stack_end") }?,
            _ => holds(own.0) || holds(arch::stack_pointer()),
        };
        check(is_plausible, "record of the stack")
    }
}

/// The offsets that glibc tells debuggers.
#[derive(Debug, PartialEq)]
struct Published {
    list: usize,
    tid: usize,
    cancel_handling: usize,
    key_blocks: usize,
    report_events: usize,
    schedparam: usize,
    next_event: usize,
}

impl Published {
    fn read(library: &Library) -> Result<Self, LibcRefusal> {
        library.offset(c"_thread_db___pthread_keys", Key::MOST * size_of::<Key>())?;
        Ok(Self {
            list: library.offset(c"_thread_db_pthread_list", size_of::<Node>())?,
            tid: library.offset(c"_thread_db_pthread_tid", 4)?,
            cancel_handling: library.offset(c"_thread_db_pthread_cancelhandling", 4)?,
            key_blocks: library.offset(c"_thread_db_pthread_specific", size_of::<KeyBlocks>())?,
            report_events: library.offset(c"_thread_db_pthread_report_events", 1)?,
            schedparam: library.offset(c"_thread_db_pthread_schedparam_sched_priority", 4)?,
            next_event: library.offset(c"_thread_db_pthread_nextevent", 8)?,
        })
    }
}

/// Distributions backport, so this asks a thread that runs on a stack of its own, if there is one.
/// As a rule that is the main thread.
fn find_marker(published: &Published, threads: &ThreadList) -> Result<Option<Marker>, LibcRefusal> {
    let threads = threads.lock();
    let Some(witness) = threads.first().map(|node| ControlBlock(node as usize - published.list))
    else {
        return Ok(None);
    };
    let fits = |marker: Marker| {
        let byte = Field::<u8>::at(published.report_events + marker.offset);
        // SAFETY: the lock keeps the thread listed, and the marker never changes.
        marker.user_stack == unsafe { witness.get(byte) }
    };
    check(fits(Marker::FLAG) != fits(Marker::MODE), "user-stack marker")?;
    Ok(Some(if fits(Marker::FLAG) { Marker::FLAG } else { Marker::MODE }))
}

pub(super) fn contains(outer: &Range<isize>, inner: &Range<isize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

fn from_thread_pointer(address: usize) -> isize {
    // SAFETY: glibc has set the thread pointer.
    address.wrapping_sub(unsafe { arch::thread_pointer() }) as isize
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `struct pthread` from its list to its resolver, as glibc 2.`minor` declares it: each
    /// member's name, size and alignment. Before 2.36, there is a spare word for a clock.
    fn members(minor: u32) -> Vec<(&'static str, usize, usize)> {
        let all = [
            (true, "list", 16, 8),
            (true, "tid", 4, 4),
            (minor < 36, "pid_ununsed", 4, 4),
            (true, "robust_prev", 8, 8),
            (true, "robust_head", 24, 8),
            (true, "cleanup, cleanup_jmp_buf", 16, 8),
            (true, "cancelhandling", 4, 4),
            (true, "flags", 4, 4),
            (true, "specific_1stblock", 512, 8),
            (true, "specific", 256, 8),
            (true, "specific_used", 1, 1),
            (true, "report_events", 1, 1),
            (minor < 42, "user_stack", 1, 1),
            (minor >= 42, "stack_mode", 4, 4),
            (true, "stopped_start", 1, 1),
            (true, "setup_failed, lock", 8, 4),
            (true, "setxid_futex", 4, 4),
            (minor < 36, "cpuclock_offset_ununsed", 8, 8),
            (minor < 43, "joinid", 8, 8),
            (minor >= 43, "joinstate", 4, 4),
            (true, "result", 8, 8),
            (true, "schedparam", 4, 4),
            (true, "schedpolicy", 4, 4),
            (true, "start_routine, arg", 16, 8),
            (true, "eventbuf", 24, 8),
            (true, "nextevent", 8, 8),
            (true, "exc", 32, 16),
            (true, "stackblock", 32, 8),
            (true, "tpp", 8, 8),
            (true, "res", 568, 8),
        ];
        all.into_iter().filter(|member| member.0).map(|(_, a, b, c)| (a, b, c)).collect()
    }

    /// Where a C compiler puts the member `wanted`, after the control block's header.
    fn offset(minor: u32, x86_64: bool, wanted: &str) -> Option<usize> {
        let mut end: usize = if x86_64 { 704 } else { 192 };
        members(minor).into_iter().find_map(|(name, size, alignment)| {
            let start = end.next_multiple_of(alignment);
            end = start + size;
            (name == wanted).then_some(start)
        })
    }

    fn published(minor: u32, x86_64: bool) -> Published {
        let at = |name| offset(minor, x86_64, name).unwrap();
        Published {
            list: at("list"),
            tid: at("tid"),
            cancel_handling: at("cancelhandling"),
            key_blocks: at("specific"),
            report_events: at("report_events"),
            schedparam: at("schedparam"),
            next_event: at("nextevent"),
        }
    }

    #[test]
    fn the_rules_find_every_field_in_every_version() {
        for minor in Version::OLDEST.0..=Version::NEWEST.0 {
            for x86_64 in [true, false] {
                let rules = Rules::of(Version(minor));
                let fields = Fields::count(&published(minor, x86_64), rules, rules.marker)
                    .unwrap_or_else(|refusal| panic!("2.{minor}: {refusal:?}"));
                for (counted, names) in [
                    (fields.robust_list.0, &["robust_prev"][..]),
                    (fields.first_key_block.0, &["specific_1stblock"]),
                    (fields.keys_used.0, &["specific_used"]),
                    (fields.user_stack.0.0, &["stack_mode", "user_stack"]),
                    (fields.setxid_futex.0, &["setxid_futex"]),
                    (fields.tid_word.0, &["joinstate", "tid"]),
                    (fields.join_id.0.max(fields.setxid_futex.end()), &["joinid", "joinstate"]),
                    (fields.stack_block.0, &["stackblock"]),
                    (fields.priorities.0, &["tpp"]),
                    (fields.resolver.0, &["res"]),
                ] {
                    let declared = names.iter().find_map(|name| offset(minor, x86_64, name));
                    assert_eq!(Some(counted), declared, "2.{minor}, x86_64: {x86_64}, {names:?}");
                }
            }
        }
    }

    #[test]
    fn a_control_block_that_breaks_its_versions_rules_is_refused() {
        let rules = Rules::of(Version(36));
        for other in [35, 42] {
            assert!(
                Fields::count(&published(other, true), rules, rules.marker).is_err(),
                "{other}"
            );
        }
    }

    /// Keeps `members` true to each glibc that the tests run on.
    #[test]
    fn the_running_glibc_is_as_declared() {
        let Ok((library, Version(minor))) = Library::open() else { return };
        let declared = published(minor, cfg!(target_arch = "x86_64"));
        assert_eq!(Published::read(&library).unwrap(), declared);
    }
}
