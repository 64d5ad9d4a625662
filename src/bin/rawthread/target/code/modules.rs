//! Which modules each process has mapped, and where.
//!
//! A process's list of mappings is long if it has many threads, so we keep it. But a library may be
//! loaded, or another put in its place, without our seeing a call. So the list is read again for an
//! address that it lacks, and each use of a module begins with a look at whether it is still there.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;
use std::{fs, io};

use nix::unistd::Pid;

use super::debug_files::either_view;
use super::file::Version;
use super::image::{Image, head_at};
use super::maps::{self, Mapping, Origin};
use super::module::{self, Module};
use crate::event::{Code, Frame, Memory, Span, Task, Tid};
use crate::target::stopped::Stopped;

/// Beyond this many bytes of debug information, that of modules which no process has mapped is freed.
const DEBUG_ROOM: u64 = 256 << 20;

#[derive(Default)]
pub struct Modules {
    /// Each file is read once, however many processes map it. A [`Code`] has the index.
    pub(super) loaded: Vec<Module>,
    by_key: HashMap<Key, usize>,
    processes: HashMap<Tid, Process>,
    warnings: BTreeSet<String>,
    /// Counts the stops at which we have looked at a process. What was true earlier may not be.
    visit: u64,
}

/// A file's path, its version if it could be opened, and its first page.
type Key = (PathBuf, Option<Version>, Vec<u8>);

#[derive(Default)]
struct Process {
    /// In the order of their addresses.
    segments: Vec<Segment>,
    /// The visit in which they were read.
    read_in: u64,
    /// Addresses that were not code then, with what lay there. Each costs one reading of the list.
    misses: HashSet<(u64, [u8; 1])>,
}

struct Segment {
    mapping: Mapping,
    /// Found when an address in it is first asked for.
    content: Option<Content>,
}

struct Content {
    place: Place,
    stamp: Stamp,
    /// The visit in which it was last seen to be there.
    seen_in: u64,
}

/// What an address of code is part of.
#[derive(Clone, Copy)]
pub(super) enum Place {
    /// The index of the module, and what was added to its addresses.
    Module(usize, u64),
    Generated,
}

/// Changes when another module is mapped in the same place.
#[derive(PartialEq)]
struct Stamp {
    head: Vec<u8>,
    /// If no build id in the head speaks for the rest: the mapping's path, and the file that is there.
    file: Option<(Option<PathBuf>, Option<Version>)>,
}

impl Modules {
    pub fn code_at(&mut self, task: Task, address: u64) -> Code {
        self.begin_visit();
        self.code_in_visit(task, address)
    }

    /// Where the process has the function or exported variable `name`, in a module whose file's name
    /// is wanted. Each call that finds nothing reads the list of mappings.
    pub fn address_of(
        &mut self,
        task: Task,
        is_wanted: impl Fn(&str) -> bool,
        name: &str,
    ) -> Option<u64> {
        let find = |modules: &mut Self| {
            let start = |Segment { mapping, .. }: &Segment| {
                let file = mapping.origin.as_ref()?.path.file_name()?.to_str()?;
                is_wanted(file).then_some(mapping.span.start)
            };
            let starts: Vec<_> =
                modules.processes.get(&task.pid)?.segments.iter().filter_map(start).collect();
            starts.into_iter().find_map(|start| match modules.place(task, start)? {
                Place::Module(module, bias) => {
                    Some(modules.loaded[module].address_of(name)?.wrapping_add(bias))
                }
                Place::Generated => None,
            })
        };
        self.begin_visit();
        find(self).or_else(|| {
            let mappings = maps::read(task.tid).ok()?;
            self.processes.entry(task.pid).or_default().update(mappings, self.visit);
            find(self)
        })
    }

    /// The module that exports the variable `name`, and its address in process `pid`. This is quick:
    /// it looks only at the modules in which an address has been asked for.
    pub fn variable(&self, pid: Tid, name: &str) -> Option<(usize, u64)> {
        self.processes.get(&pid)?.segments.iter().find_map(|segment| {
            let Place::Module(module, bias) = segment.content.as_ref()?.place else { return None };
            Some((module, self.loaded[module].variable(name)?.wrapping_add(bias)))
        })
    }

    /// Says that process `pid` runs another program, or is gone.
    pub fn forget(&mut self, pid: Tid) {
        self.processes.remove(&pid);
    }

    /// The function's name as the linker knows it. This is quick: it reads no debug information.
    pub fn symbol(&self, code: Code) -> Option<&str> {
        Some(self.loaded[code.module?].symbol(code.address)?.name)
    }

    pub fn is_go(&self, code: Code) -> bool {
        code.module.is_some_and(|module| self.loaded[module].is_go)
    }

    /// The frames of one instruction, innermost first: more than one where functions were inlined.
    pub fn frames(&mut self, Code { module, address }: Code) -> Vec<Frame> {
        let Some(module) = module else { return vec![Frame { address, ..Frame::default() }] };
        self.loaded[module].frames(address)
    }

    /// Sentences on the files that could not be read.
    pub fn warnings(&self) -> Vec<String> {
        const MOST: usize = 10;
        let of_modules = self.loaded.iter().flat_map(|module| &module.warnings);
        let all: BTreeSet<_> = self.warnings.iter().chain(of_modules).collect();
        let more = all
            .len()
            .checked_sub(MOST + 1)
            .map(|more| format!("There are {} more warnings like these.", more + 1));
        all.into_iter().take(MOST).cloned().chain(more).collect()
    }

    pub(super) fn begin_visit(&mut self) {
        self.visit += 1;
    }

    pub(super) fn code_in_visit(&mut self, task: Task, address: u64) -> Code {
        let Some(Place::Module(module, bias)) = self.place(task, address) else {
            return Code { module: None, address };
        };
        let address = address.wrapping_sub(bias);
        self.loaded[module].expect(address);
        Code { module: Some(module), address }
    }

    pub(super) fn is_known_code(&self, pid: Tid, address: u64) -> bool {
        self.processes.get(&pid).is_some_and(|process| process.index_of(address).is_some())
    }

    /// `None` if there is no code at `address`.
    pub(super) fn place(&mut self, task: Task, address: u64) -> Option<Place> {
        let (visit, process) = (self.visit, self.processes.entry(task.pid).or_default());
        if let Some(place) = process.known_place(task, address, visit) {
            return Some(place);
        }
        let miss = match process.index_of(address) {
            Some(_) => None,
            None => Some((address, memory_of(task).bytes(address)?)),
        };
        if miss.is_some_and(|miss| process.misses.contains(&miss)) {
            return None;
        }
        let place = self.find_place(task, address);
        self.processes.get_mut(&task.pid)?.misses.extend(miss.filter(|_| place.is_none()));
        place
    }

    fn find_place(&mut self, task: Task, address: u64) -> Option<Place> {
        let process = self.processes.get_mut(&task.pid)?;
        if process.read_in != self.visit {
            match maps::read(task.tid) {
                Ok(mappings) => process.update(mappings, self.visit),
                Err(error) => {
                    // Otherwise the process is gone, or closed to us, and that is told elsewhere.
                    if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) {
                        self.warnings.insert(module::unreadable("some code", &error));
                    }
                    return None;
                }
            }
        }
        let index = process.index_of(address)?;
        let Mapping { span, origin } = process.segments[index].mapping.clone();
        let Some(origin) = origin else { return Some(Place::Generated) };
        let head = head_at(origin.head, &memory_of(task));
        let content = match &process.segments[index].content {
            // The file has been emptied under the program. Our copy is of the code that ran.
            Some(old) if head.is_empty() => {
                Content { stamp: Stamp { head, file: None }, seen_in: self.visit, ..*old }
            }
            _ if process.is_overwritten(task, &span, &origin, &head) => {
                let cause = io::Error::other("it was overwritten while it was loaded");
                self.warnings.insert(module::unreadable(&origin.path.to_string_lossy(), &cause));
                return Some(Place::Generated);
            }
            _ => self.load(task, &span, &origin, head),
        };
        Some(self.processes.get_mut(&task.pid)?.segments[index].content.insert(content).place)
    }

    fn load(&mut self, task: Task, span: &Span, origin: &Origin, head: Vec<u8>) -> Content {
        let image = Image::new(head.clone(), span.start, origin);
        let needs_file = image.as_ref().is_some_and(|image| image.build_id.is_none());
        let stamp = Stamp { head, file: needs_file.then(|| file_at(task.tid, span, origin)) };
        let Some(image) = image else {
            // A runtime may generate code in a file that it has deleted, or in shared memory.
            if !origin.is_deleted && is_alive(task) {
                let cause = io::Error::other("it has been overwritten, or is not 64-bit ELF");
                self.warnings.insert(module::unreadable(&origin.path.to_string_lossy(), &cause));
            }
            return Content { place: Place::Generated, stamp, seen_in: self.visit };
        };
        let file = module::open(task.tid, span, origin, &image);
        let key =
            (origin.path.clone(), file.as_ref().ok().map(|it| it.version), image.head.clone());
        let known = self.by_key.get(&key).copied().filter(|&it| !self.loaded[it].is_dropped());
        let index = known.unwrap_or_else(|| {
            self.make_room();
            self.loaded.push(Module::read(task.tid, origin, &image, file, &memory_of(task)));
            self.by_key.insert(key, self.loaded.len() - 1);
            self.loaded.len() - 1
        });
        Content { place: Place::Module(index, image.bias), stamp, seen_in: self.visit }
    }

    /// A build or a test suite runs one large program after another.
    fn make_room(&mut self) {
        if self.loaded.iter().map(|module| module.debug_size).sum::<u64>() <= DEBUG_ROOM {
            return;
        }
        let segments = self.processes.values().flat_map(|process| &process.segments);
        let module_of = |segment: &Segment| match segment.content.as_ref()?.place {
            Place::Module(module, _) => Some(module),
            Place::Generated => None,
        };
        let mapped: HashSet<_> = segments.filter_map(module_of).collect();
        for (index, module) in self.loaded.iter_mut().enumerate() {
            if module.debug_size > 0 && !mapped.contains(&index) {
                module.drop_debug();
            }
        }
    }
}

impl Process {
    fn index_of(&self, address: u64) -> Option<usize> {
        let after = self.segments.partition_point(|it| it.mapping.span.start <= address);
        after.checked_sub(1).filter(|&index| self.segments[index].mapping.span.contains(&address))
    }

    /// What `address` was found to be part of, if that is still there.
    fn known_place(&mut self, task: Task, address: u64, visit: u64) -> Option<Place> {
        let index = self.index_of(address)?;
        let Segment { mapping, content } = &mut self.segments[index];
        let Some(origin) = &mapping.origin else { return Some(Place::Generated) };
        let content = content.as_mut()?;
        if content.seen_in != visit {
            let file =
                content.stamp.file.as_ref().map(|_| file_at(task.tid, &mapping.span, origin));
            if content.stamp != (Stamp { head: head_at(origin.head, &memory_of(task)), file }) {
                return None;
            }
            content.seen_in = visit;
        }
        Some(content.place)
    }

    /// A library that `cp` overwrites shows the new file from then on, while its callers are still in
    /// the old code. The pages that the loader had changed are lost too, and under glibc we can see that.
    fn is_overwritten(&self, task: Task, span: &Span, origin: &Origin, head: &[u8]) -> bool {
        let is_glibc = |origin: &Origin| origin.path.ends_with("libc.so.6");
        let mut origins = self.segments.iter().filter_map(|it| it.mapping.origin.as_ref());
        // We may look at glibc itself while it is being loaded.
        !is_glibc(origin)
            && origin.path.is_absolute()
            && origins.any(is_glibc)
            && Image::new(head.to_vec(), span.start, origin)
                .is_some_and(|image| image.is_unrelocated(&memory_of(task)))
    }

    fn update(&mut self, mappings: Vec<Mapping>, visit: u64) {
        let segment = |mapping: Mapping| {
            let old = self.index_of(mapping.span.start).map(|index| &mut self.segments[index]);
            let content =
                old.filter(|old| old.mapping == mapping).and_then(|old| old.content.take());
            Segment { mapping, content }
        };
        self.segments = mappings.into_iter().map(segment).collect();
        self.read_in = visit;
    }
}

fn file_at(tid: Tid, span: &Span, origin: &Origin) -> (Option<PathBuf>, Option<Version>) {
    let path = fs::read_link(format!("/proc/{tid}/map_files/{:x}-{:x}", span.start, span.end));
    let file = either_view(tid, &origin.path).into_iter().find_map(|view| view.metadata().ok());
    (path.ok(), file.as_ref().map(Version::of))
}

/// A process that is killed as we look at it has no memory left, and no program.
fn is_alive(task: Task) -> bool {
    fs::read_link(format!("/proc/{}/exe", task.tid)).is_ok()
}

fn memory_of(task: Task) -> Stopped {
    Stopped(Pid::from_raw(task.tid))
}
