//! Which modules each process has mapped, and where.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rangemap::RangeMap;

use super::module::Module;
use super::names::Names;
use super::unwind::{Layout, Walk};
use crate::event::{Backtrace, Code, Registers, Span, Task, Tid};
use crate::report::Frame;
use crate::target::stopped::Stopped;

#[derive(Default)]
pub struct Modules {
    /// Each file is read once, however many processes map it.
    loaded: Vec<Module>,
    by_file: HashMap<FileId, usize>,
    processes: HashMap<Tid, RangeMap<u64, Segment>>,
    /// Thousands of threads may come from one place, and share its backtrace.
    backtraces: HashSet<Backtrace>,
    names: HashMap<usize, Names>,
    /// The time spent loading, which is no part of the call that led to it.
    pub delay: Duration,
}

/// The device, the inode, and the second and nanosecond of the last change.
type FileId = (u64, u64, i64, i64);

/// An executable mapping of a file.
#[derive(Clone, PartialEq, Eq)]
struct Segment {
    span: Span,
    offset: u64,
    path: PathBuf,
    /// The module, and how far its addresses were moved. Found when an address is first asked for.
    loaded: Option<Option<(usize, u64)>>,
}

/// The modules as one process sees them.
struct View<'a>(&'a mut Modules, Task);

impl Modules {
    pub fn code_at(&mut self, task: Task, address: u64) -> Code {
        let segments = self.processes.entry(task.pid).or_insert_with(|| segments(task.tid));
        let loaded = segments.get(&address).and_then(|segment| segment.loaded);
        let loaded = loaded.unwrap_or_else(|| self.load_segment(task, address));
        let (module, bias) = loaded.unzip();
        Code { module, address: address.wrapping_sub(bias.unwrap_or(0)) }
    }

    fn load_segment(&mut self, task: Task, address: u64) -> Option<(usize, u64)> {
        let segment = self.processes.get(&task.pid)?.get(&address)?.clone();
        let loaded = self.load(task.tid, &segment).and_then(|module| {
            let in_file = self.loaded[module].address_of(segment.offset)?;
            Some((module, segment.span.start.wrapping_sub(in_file)))
        });
        let segments = self.processes.get_mut(&task.pid)?;
        segments.insert(segment.span.clone(), Segment { loaded: Some(loaded), ..segment });
        loaded
    }

    /// The path may lie in a container, or be that of a program that has since been replaced.
    fn load(&mut self, tid: Tid, Segment { span, path, .. }: &Segment) -> Option<usize> {
        let process = PathBuf::from(format!("/proc/{tid}"));
        let is_program = fs::read_link(process.join("exe")).is_ok_and(|program| program == *path);
        let places = [
            process.join(format!("map_files/{:x}-{:x}", span.start, span.end)),
            if is_program {
                "exe".into()
            } else {
                PathBuf::from("root").join(path.strip_prefix("/").ok()?)
            },
        ];
        let file = places.iter().find_map(|place| File::open(process.join(place)).ok())?;
        let about = file.metadata().ok()?;
        let id = (about.dev(), about.ino(), about.mtime(), about.mtime_nsec());
        if !self.by_file.contains_key(&id) {
            let start = Instant::now();
            self.loaded.push(Module::read(file, path)?);
            self.delay += start.elapsed();
            self.by_file.insert(id, self.loaded.len() - 1);
        }
        self.by_file.get(&id).copied()
    }

    pub fn forget(&mut self, pid: Tid) {
        self.processes.remove(&pid);
    }

    pub fn backtrace(&mut self, task: Task, from: &Registers, memory: &Stopped) -> Backtrace {
        let frames = Walk::new(&mut View(self, task), memory).frames(from);
        if !self.backtraces.contains(&frames[..]) {
            self.backtraces.insert(frames[..].into());
        }
        self.backtraces.get(&frames[..]).cloned().unwrap_or_default()
    }

    pub fn recent_callees(&mut self, task: Task, from: &Registers, memory: &Stopped) -> Vec<Code> {
        Walk::new(&mut View(self, task), memory).recent_callees(from)
    }

    pub fn symbol(&self, code: Code) -> Option<&str> {
        Some(self.loaded[code.module?].symbols.find(code.address)?.name)
    }

    pub fn is_go(&self, code: Code) -> bool {
        code.module.is_some_and(|module| self.loaded[module].is_go)
    }

    /// The frames of one instruction: more than one where functions were inlined.
    pub fn frames(&mut self, Code { module, address }: Code) -> Vec<Frame> {
        let Some(index) = module else { return vec![Frame { address, ..Frame::default() }] };
        let module = &self.loaded[index];
        self.names.entry(index).or_insert_with(|| Names::open(module)).frames(module, address)
    }
}

impl Layout for View<'_> {
    fn find(&mut self, address: u64) -> (Code, Option<&mut Module>) {
        let code = self.0.code_at(self.1, address);
        (code, code.module.map(|module| &mut self.0.loaded[module]))
    }
}

/// Reading this takes time in proportion to the number of threads, so it is kept.
fn segments(tid: Tid) -> RangeMap<u64, Segment> {
    let maps = fs::read(format!("/proc/{tid}/maps")).unwrap_or_default();
    let hex = |text: &[u8]| u64::from_str_radix(str::from_utf8(text).ok()?, 16).ok();
    let segment = |line: &[u8]| {
        let fields: Vec<_> = line.splitn(6, |&byte| byte == b' ').collect();
        let [span, [_, _, b'x', _], offset, _device, _inode, path] = fields[..] else {
            return None;
        };
        let mut ends = span.split(|&byte| byte == b'-').map(hex);
        let span = ends.next()??..ends.next()??;
        let path = PathBuf::from(OsStr::from_bytes(path.trim_ascii_start()));
        let segment = Segment { span: span.clone(), offset: hex(offset)?, path, loaded: None };
        segment.path.is_absolute().then_some((span, segment))
    };
    maps.split(|&byte| byte == b'\n').filter_map(segment).collect()
}
