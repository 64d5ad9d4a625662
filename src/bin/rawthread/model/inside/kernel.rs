//! Puts the kernel's events into words: what it made, how large, and in which function.

use rawthread::raw::page_size;
use serde::{Deserialize, Serialize};

use crate::event::{KernelAct, KernelEvent};

/// One kind of thing that the kernel made or did in a step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KernelWork {
    pub what: String,
    pub count: u64,
    /// Of all of them together.
    pub bytes: Option<u64>,
    /// The function that asked for it, and then that function's callers.
    pub functions: Vec<String>,
    pub about: Option<String>,
}

const TASK: &str = "task_struct";
const STACK: &str = "kernel stack";
const PAGE: &str = "page";
const PAGE_TABLE: &str = "page table";

/// A part of the name of the function that allocates, and what it makes. Caches of one size are
/// often merged under the name of the first, and older kernels give no name at all.
const OBJECTS: [(&str, &str); 9] = [
    ("dup_task_struct", TASK),
    ("alloc_pid", "pid"),
    ("vm_area_alloc", "vm_area_struct"),
    ("vm_area_dup", "vm_area_struct"),
    ("mas_", "maple_node"),
    ("anon_vma", "anon_vma"),
    ("copy_semundo", "sem_undo_list"),
    ("futex_hash_allocate", "futex hash table"),
    ("ptlock_alloc", "page table's lock"),
];

fn about(what: &str) -> Option<&'static str> {
    Some(match what {
        TASK => {
            "The thread, to the kernel: its registers, its state and pointers to all that it shares."
        }
        STACK => "Its system calls and interrupts run on this. It is never swapped out.",
        "pid" => "Its id, in each namespace that can see it.",
        "vm_area_struct" => {
            "One range of addresses with one protection. No memory is behind it yet."
        }
        "maple_node" => "A node of the tree in which the process's mappings are looked up.",
        "anon_vma" => "Leads from a page back to the mappings that have it.",
        "sem_undo_list" => "Once: CLONE_SYSVSEM needs a list to share.",
        "futex hash table" => "Once: the process gets a table of its own for sleeping threads.",
        PAGE => "Memory is given at the first touch, filled with zeroes or copied.",
        PAGE_TABLE => "The processor finds pages through these, and one covers few stacks.",
        _ => return None,
    })
}

impl KernelWork {
    /// `None` for what is only a part of other work. `place` names an address of the thread's.
    pub(super) fn of(event: &KernelEvent, place: impl Fn(u64) -> Option<String>) -> Option<Self> {
        let is_under = |part: &str| event.callers.iter().any(|name| name.contains(part));
        let mut functions: Vec<_> =
            event.callers.iter().filter(|name| !is_plumbing(name)).cloned().collect();
        functions.dedup();
        let site = functions.first().map_or("", String::as_str);
        let is_in_fork =
            ["dup_task_struct", "alloc_thread_stack_node", "copy_process"].contains(&site);
        let is_for_stack = is_under("vmalloc") && is_under("copy_process") && !is_under("futex");
        let work = |what: &str, bytes, about: Option<&str>| {
            let functions = functions.iter().take(5).cloned().collect();
            Some(Self {
                what: what.into(),
                count: 1,
                bytes,
                functions,
                about: about.map(Into::into),
            })
        };
        let made = |what: &str, bytes| work(what, Some(bytes), about(what));
        let known = OBJECTS.iter().find(|(function, _)| site.contains(function)).map(|it| it.1);
        match event.act {
            // Our own observing, and the allocator's refills, whose objects are counted one by one.
            _ if ["ptrace_", "perf_event_", "allocate_slab", "new_slab", "_sheaf"]
                .into_iter()
                .any(is_under) =>
            {
                None
            }
            KernelAct::Call(_) => None,
            // vmalloc may take its pages in bulk, which no event shows. But it first makes a list
            // with a pointer to each.
            KernelAct::Memory { asked, .. }
                if is_for_stack && is_in_fork && !is_under("get_vm_area") =>
            {
                made(STACK, asked / 8 * page_size() as u64)
            }
            KernelAct::Pages { bytes }
                if ["pte_alloc", "pmd_alloc", "pud_alloc"].into_iter().any(is_under) =>
            {
                made(PAGE_TABLE, bytes)
            }
            _ if is_for_stack => None,
            KernelAct::Pages { bytes } => made(if is_in_fork { STACK } else { PAGE }, bytes),
            KernelAct::Object { bytes, .. } if is_in_fork => made(TASK, bytes),
            KernelAct::Object { ref cache, bytes } => {
                made(known.or(cache.as_deref()).unwrap_or("object"), bytes)
            }
            KernelAct::Memory { bytes, .. } => {
                made(known.filter(|&it| it != TASK).unwrap_or("object"), bytes)
            }
            KernelAct::PageFault { address } => {
                let (what, about) = match place(address) {
                    Some(place) => (format!("page fault in {place}"), None),
                    None => (
                        "page fault elsewhere".into(),
                        Some("In code, data or heap that is not yet in the page tables."),
                    ),
                };
                Some(Self { functions: Vec::new(), ..work(&what, None, about)? })
            }
            KernelAct::Queued { cpu, from } => {
                let whose = if cpu == from {
                    "the creator's own".to_owned()
                } else {
                    format!("from CPU {from}")
                };
                let about =
                    "The scheduler picks a CPU for the child, and puts it in that CPU's queue.";
                work(&format!("queued on CPU {cpu}, {whose}"), None, Some(about))
            }
            KernelAct::Exit => {
                let about = "The thread still stands on its kernel stack, so others free that and its task_struct.";
                work("exit", None, Some(about))
            }
        }
    }

    /// Adds it to `all`, or to its like among them.
    pub(super) fn add_to(self, all: &mut Vec<Self>) {
        let is_like = |it: &&mut Self| {
            it.what == self.what
                && (it.about.is_some() || it.functions.first() == self.functions.first())
        };
        match all.iter_mut().find(is_like) {
            Some(like) => {
                like.count += self.count;
                like.bytes = like.bytes.zip(self.bytes).map(|(one, other)| one + other);
            }
            None => all.push(self),
        }
    }
}

/// A clone that has made no kernel stack has found one.
pub(super) fn note_reused_stack(step: &mut Vec<KernelWork>) {
    let find = |what| step.iter().position(|work| work.what == what);
    if let (Some(task), None) = (find(TASK), find(STACK)) {
        let about = Some("Each CPU keeps the kernel stacks of two threads that have ended.".into());
        let what = "kernel stack, reused".into();
        step.insert(
            task + 1,
            KernelWork { what, count: 1, bytes: None, functions: Vec::new(), about },
        );
    }
}

/// The allocators, the tracing and the way in, which say nothing of why.
fn is_plumbing(function: &str) -> bool {
    const PARTS: [&str; 20] = [
        "perf_trace",
        "traceiter",
        "kmalloc",
        "kvmalloc",
        "vmalloc",
        "kmem_cache",
        "slab_",
        "alloc_pages",
        "frozen_pages",
        "alloc_zeroed",
        "folio_alloc",
        "alloc_folio",
        "free_pages",
        "get_vm_area",
        "vmap_area",
        "syscall",
        "sys_call",
        "SYSCALL",
        "el0",
        "asm_",
    ];
    PARTS.iter().any(|part| function.contains(part))
}

/// The objects that `clone` makes for most of `spawns`, and the size of one mapping's record.
pub fn kept_by_each(spawns: &[Vec<KernelEvent>]) -> (Vec<(String, u64)>, Option<u64>) {
    let (mut in_clone, mut mapping) = (Vec::new(), None);
    for event in spawns.iter().flatten() {
        let Some(work) = KernelWork::of(event, |_| None) else { continue };
        if work.what == "vm_area_struct" {
            mapping = work.bytes;
        } else if event.callers.iter().any(|it| it == "copy_process") {
            work.add_to(&mut in_clone);
        }
    }
    // Each CPU keeps two kernel stacks of ended threads, so the first few need none.
    let is_usual = |work: &KernelWork| work.what == STACK || work.count > spawns.len() as u64 / 2;
    let (mut kept, mut others) = (Vec::new(), 0);
    for KernelWork { what, count, bytes, about, .. } in in_clone.into_iter().filter(is_usual) {
        let each = bytes.unwrap_or(0) / count.min(spawns.len() as u64);
        if about.is_some() { kept.push((what, each)) } else { others += each }
    }
    kept.extend((others > 0).then(|| ("other objects".to_owned(), others)));
    (kept, mapping)
}

/// The median time from each new thread's entry in a CPU's queue to its own of the times `began`.
pub fn median_wait(spawns: &[Vec<KernelEvent>], began: &[u64]) -> Option<u64> {
    let queued =
        spawns.iter().flatten().filter(|event| matches!(event.act, KernelAct::Queued { .. }));
    let mut waits: Vec<_> =
        queued.zip(began).filter_map(|(event, began)| began.checked_sub(event.at)).collect();
    waits.sort();
    waits.get(waits.len() / 2).copied()
}
