//! Records what the kernel does for the subject's threads, from its tracepoints.
//!
//! Each event is opened for one thread of ours. Events that a child inherits would be allocated
//! inside the very `clone` that we watch, so the child is held until it has its own.

use std::io;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::ptrace;
use nix::sys::wait::WaitStatus;
use nix::unistd::Pid;
use perf_event::data::Record;
use perf_event::events::{self, Software};
use perf_event::{Builder, Clock, SampleFlag, Sampler};
use rawthread::raw::page_size;
use syscalls::Sysno;

use super::subject::{Subject, new_child, resume};
use super::tracepoint::{Kallsyms, Tracefs, Tracepoint};
use crate::event::{Both, KernelAct, KernelEvent, Watched};
use crate::model::BOUNDARY;
use crate::target::stopped::Stopped;

#[derive(Clone, Copy)]
enum Source {
    Call,
    Object,
    Memory,
    Pages,
    Queued,
    Exit,
}

const TRACEPOINTS: [(Source, &str); 6] = [
    (Source::Call, "raw_syscalls/sys_enter"),
    (Source::Object, "kmem/kmem_cache_alloc"),
    (Source::Memory, "kmem/kmalloc"),
    (Source::Pages, "kmem/mm_page_alloc"),
    (Source::Queued, "sched/sched_wakeup_new"),
    (Source::Exit, "sched/sched_process_exit"),
];

/// For each event of a thread. A record takes some 250 bytes.
const BUFFER: usize = 256 << 10;

pub struct Kernel {
    tracepoints: Vec<(Source, Tracepoint)>,
    functions: Kallsyms,
    /// The events of the last thread. Closing a tracepoint's last event takes tens of milliseconds.
    kept: Vec<Sampler>,
}

impl Kernel {
    pub fn open() -> Result<Self> {
        let tracefs = Tracefs::open()?;
        let find = |&(source, name)| {
            Ok((
                source,
                tracefs
                    .tracepoint(name)
                    .with_context(|| format!("cannot read the tracepoint {name}"))?,
            ))
        };
        let tracepoints = TRACEPOINTS.iter().map(find).collect::<Result<_>>()?;
        Ok(Self { tracepoints, functions: Kallsyms::read()?, kept: Vec::new() })
    }

    /// Runs `subject` to its end, and gives each of its spawns.
    pub fn watch(&mut self, subject: Subject) -> Result<Vec<Watched>> {
        subject.pass_boundaries(1)?;
        subject.hold_children()?;
        let mut creator = self.listen(subject.pid)?;
        let mut children = Vec::new();
        loop {
            match resume(subject.pid, ptrace::cont)? {
                WaitStatus::PtraceEvent(..) => {
                    let child = new_child(subject.pid)?;
                    let pointer = Stopped(child).registers().map(|it| it.thread_pointer);
                    children.push((self.listen(child)?, pointer));
                    ptrace::detach(child, None)?;
                }
                WaitStatus::Exited(_, 0) => break,
                _ => bail!("the watched process failed"),
            }
        }
        let spawns = spawns(self.read(&mut creator)?).into_iter().zip(children);
        let watched = spawns.map(|(creator, (mut child, thread_pointer))| {
            Ok(Watched { events: Both { creator, child: self.read(&mut child)? }, thread_pointer })
        });
        let watched = watched.collect();
        self.kept = creator;
        watched
    }

    /// The same for the creator alone, so that nothing holds a child back. Gives its output too.
    pub fn watch_creator(&self, mut subject: Subject) -> Result<(Vec<Vec<KernelEvent>>, String)> {
        subject.pass_boundaries(1)?;
        let mut creator = self.listen(subject.pid)?;
        let end = resume(subject.pid, ptrace::cont)?;
        ensure!(matches!(end, WaitStatus::Exited(_, 0)), "the watched process failed");
        Ok((spawns(self.read(&mut creator)?), io::read_to_string(&mut subject.output)?))
    }

    /// One sampler for each tracepoint, and last the one for page faults.
    fn listen(&self, tid: Pid) -> Result<Vec<Sampler>> {
        let tracepoints =
            self.tracepoints.iter().map(|(_, it)| Builder::new(events::Tracepoint::with_id(it.id)));
        let open = |mut event: Builder| {
            let fields = SampleFlag::TIME | SampleFlag::ADDR | SampleFlag::CPU;
            event.sample(fields | SampleFlag::CALLCHAIN | SampleFlag::RAW).sample_period(1);
            event.observe_pid(tid.as_raw()).include_kernel().exclude_callchain_user(true);
            event.clockid(Clock::MONOTONIC).enabled(true).build()?.sampled(BUFFER)
        };
        let all = tracepoints.chain([Builder::new(Software::PAGE_FAULTS)]).map(open);
        all.collect::<Result<_, _>>().context("perf_event_open failed")
    }

    /// One thread's events, in order.
    fn read(&self, samplers: &mut [Sampler]) -> Result<Vec<KernelEvent>> {
        /// Above this, an entry of a call chain says whose addresses follow.
        const MARKERS: u64 = -4095_i64 as u64;
        let mut events = Vec::new();
        for (index, sampler) in samplers.iter_mut().enumerate() {
            let (happened, mut recorded) = (sampler.read()?, 0);
            while let Some(record) = sampler.next_record() {
                let Record::Sample(sample) = record.parse_record()? else { continue };
                recorded += 1;
                let act = match self.tracepoints.get(index) {
                    Some((source, it)) => {
                        act(*source, it, sample.raw().unwrap_or_default(), sample.cpu())
                    }
                    None => sample.addr().map(|address| KernelAct::PageFault { address }),
                };
                let chain =
                    sample.callchain().unwrap_or_default().iter().filter(|&&it| it < MARKERS);
                // A return address may be the first of the next function.
                let callers = chain.filter_map(|&it| Some(self.functions.name(it - 1)?.to_owned()));
                let at = sample.time().unwrap_or(0);
                events.extend(act.map(|act| KernelEvent { at, act, callers: callers.collect() }));
            }
            ensure!(recorded >= happened, "the kernel had more to say than its buffer holds");
        }
        events.sort_by_key(|event| event.at);
        Ok(events)
    }
}

/// `None` for the work of an interrupt, which only happened to meet the thread.
fn act(
    source: Source,
    tracepoint: &Tracepoint,
    record: &[u8],
    cpu: Option<u32>,
) -> Option<KernelAct> {
    const IN_INTERRUPT: u64 = 0x08 | 0x10 | 0x40;
    let number = |field| tracepoint.number(record, field);
    number("common_flags").filter(|flags| flags & IN_INTERRUPT == 0)?;
    Some(match source {
        Source::Call => KernelAct::Call(Sysno::new(number("id")? as usize)?.name()),
        Source::Object => KernelAct::Object {
            cache: tracepoint.string(record, "name"),
            bytes: number("bytes_alloc")?,
        },
        Source::Memory => {
            KernelAct::Memory { asked: number("bytes_req")?, bytes: number("bytes_alloc")? }
        }
        Source::Pages => {
            // An attempt that failed has no page frame.
            number("pfn").filter(|&frame| frame != u64::MAX)?;
            KernelAct::Pages { bytes: (page_size() as u64) << number("order")? }
        }
        Source::Queued => KernelAct::Queued { cpu: number("target_cpu")?, from: cpu?.into() },
        Source::Exit => KernelAct::Exit,
    })
}

/// What lies between the two boundaries of each spawn. The first boundary has passed.
fn spawns(events: Vec<KernelEvent>) -> Vec<Vec<KernelEvent>> {
    let (mut spawns, mut stretch, mut is_inside) = (Vec::new(), Vec::new(), true);
    for event in events {
        if matches!(event.act, KernelAct::Call(name) if name == BOUNDARY.name()) {
            spawns.extend(Some(std::mem::take(&mut stretch)).filter(|_| is_inside));
            is_inside = !is_inside;
        } else {
            stretch.push(event);
        }
    }
    spawns
}
