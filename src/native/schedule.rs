//! Where and how urgently a thread runs. A new thread gets this before it passes the gate.
//!
//! It mirrors what `create_thread` in glibc's `nptl/pthread_create.c` does for a thread that starts stopped.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_int;

use linux_raw_sys::general::{
    __NR_prctl, __NR_sched_getaffinity, __NR_sched_setaffinity, __NR_sched_setscheduler,
    __NR_setpriority, PRIO_PROCESS, SCHED_BATCH, SCHED_FIFO, SCHED_IDLE, SCHED_NORMAL, SCHED_RR,
};

use linux_raw_sys::prctl::PR_GET_SECCOMP;

use super::failure::Failure;
use crate::raw::{Errno, Step, syscall};

/// A scheduling policy, as in `sched(7)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Policy {
    /// `SCHED_OTHER`: time-sharing, weighted by the nice value.
    Normal,
    /// `SCHED_BATCH`: the same, for work that need not wake quickly.
    Batch,
    /// `SCHED_IDLE`: only what others leave.
    Idle,
    /// `SCHED_FIFO`, with a priority from 1 to 99. Needs `CAP_SYS_NICE` or `RLIMIT_RTPRIO`.
    Fifo(i32),
    /// `SCHED_RR`: the same, taking turns with threads of equal priority.
    RoundRobin(i32),
}

#[derive(Debug, Default)]
pub(crate) struct Schedule {
    pub(crate) affinity: Option<CpuSet>,
    pub(crate) policy: Option<Policy>,
    pub(crate) nice: Option<i32>,
}

impl Schedule {
    pub(crate) fn is_inherited(&self) -> bool {
        self.affinity.is_none() && self.policy.is_none() && self.nice.is_none()
    }

    pub(crate) fn check(&self) -> Result<(), Failure> {
        let bad = |option, why: String| Err(Failure::bad_option(option, why));
        match self.affinity.as_ref().map(|cpus| (cpus.too_high, cpus.iter().next())) {
            Some((Some(cpu), _)) => return bad("affinity", format!("there is no CPU {cpu}")),
            Some((_, None)) => return bad("affinity", "the set of CPUs is empty".to_owned()),
            _ => {}
        }
        if let Some(Policy::Fifo(priority) | Policy::RoundRobin(priority)) = self.policy
            && !(1..=99).contains(&priority)
        {
            return bad("policy", format!("priority {priority} is not from 1 to 99"));
        }
        match self.nice {
            // The kernel would take the nearest value, in silence.
            Some(nice @ (..-20 | 20..)) => bad("nice", format!("{nice} is not from -20 to 19")),
            _ => Ok(()),
        }
    }

    /// Sets it for the thread `tid`, or with 0 for the caller. It does not allocate.
    pub(super) fn apply(&self, tid: u32) -> Result<(), Unscheduled> {
        if let Some(cpus) = &self.affinity {
            set_affinity(tid, cpus)?;
        }
        if let Some(policy) = self.policy {
            set_policy(tid, policy)?;
        }
        self.nice.map_or(Ok(()), |nice| set_nice(tid, nice))
    }

    /// The same for a thread that runs, whose CPUs a failure must leave as they were.
    pub(crate) fn change(&self, tid: u32) -> Result<(), Failure> {
        let mut before = NO_CPUS;
        let can_go_back = self.affinity.is_some() && read_affinity(tid, &mut before).is_ok();
        let applied = self.apply(tid);
        if applied.is_err() && can_go_back {
            let _ = give_affinity(tid, &before);
        }
        Ok(applied?)
    }
}

/// A schedule that the child applies to itself, while its creator waits for the outcome.
///
/// A sandbox often lets a thread schedule only itself. Elsewhere the creator does it, so that it never
/// waits for a thread that has just been given a low priority or a busy CPU.
pub(super) struct SelfSchedule<'a> {
    schedule: &'a Schedule,
    outcome: Cell<Result<(), Unscheduled>>,
}

impl<'a> SelfSchedule<'a> {
    /// `None` unless there is something to set and the caller is under a seccomp filter.
    pub(super) fn if_sandboxed(schedule: &'a Schedule) -> Option<Self> {
        // SAFETY: the call only returns a number.
        let is_sandboxed = || unsafe { syscall(__NR_prctl, [PR_GET_SECCOMP as usize]) } != Ok(0);
        (!schedule.is_inherited() && is_sandboxed())
            .then(|| Self { schedule, outcome: Cell::new(Ok(())) })
    }

    /// Child.
    pub(super) fn run(&self) {
        self.outcome.set(self.schedule.apply(0));
    }

    /// Creator, once the child is at the gate.
    pub(super) fn outcome(&self) -> Result<(), Unscheduled> {
        self.outcome.get()
    }
}

/// What the kernel refused. It is put into words later, since a child with blocked signals may not allocate.
#[derive(Clone, Copy)]
pub(super) enum Unscheduled {
    Affinity(Errno),
    Cpu(usize),
    Policy(Policy, Errno),
    Nice(i32, Errno),
}

impl From<Unscheduled> for Failure {
    fn from(refused: Unscheduled) -> Self {
        let failure = |step: Step, errno| Failure::from(step.failed(errno));
        match refused {
            Unscheduled::Affinity(errno) => failure(Step::SetAffinity, errno),
            Unscheduled::Cpu(cpu) => failure(Step::SetAffinity, Errno::INVAL)
                .because(format!("CPU {cpu} does not exist, is offline or is outside the cpuset")),
            Unscheduled::Policy(policy, errno) => failure(Step::SetPolicy, errno).because(format!(
                "{policy:?} may need CAP_SYS_NICE, RLIMIT_RTPRIO or a cgroup with real-time budget"
            )),
            Unscheduled::Nice(nice, errno) => failure(Step::SetNice, errno)
                .because(format!("lowering it to {nice} needs CAP_SYS_NICE or RLIMIT_NICE")),
        }
    }
}

fn set_affinity(tid: u32, wanted: &CpuSet) -> Result<(), Unscheduled> {
    // The kernel drops the CPUs that it cannot give, and fails only if that is all of them.
    let mut granted = NO_CPUS;
    match give_affinity(tid, &wanted.mask).and_then(|()| read_affinity(tid, &mut granted)) {
        Err(Errno::INVAL) if wanted.iter().next().is_some() => {}
        answer => answer.map_err(Unscheduled::Affinity)?,
    }
    wanted.iter().find(|&cpu| !has(&granted, cpu)).map_or(Ok(()), |cpu| Err(Unscheduled::Cpu(cpu)))
}

fn set_policy(tid: u32, policy: Policy) -> Result<(), Unscheduled> {
    let (number, priority): (u32, c_int) = match policy {
        Policy::Normal => (SCHED_NORMAL, 0),
        Policy::Batch => (SCHED_BATCH, 0),
        Policy::Idle => (SCHED_IDLE, 0),
        Policy::Fifo(priority) => (SCHED_FIFO, priority),
        Policy::RoundRobin(priority) => (SCHED_RR, priority),
    };
    let arguments = [tid as usize, number as usize, &raw const priority as usize];
    // SAFETY: a `sched_param` is one `int`, which the kernel only reads.
    let answer = unsafe { syscall(__NR_sched_setscheduler, arguments) };
    answer.map(drop).map_err(|errno| Unscheduled::Policy(policy, errno))
}

fn set_nice(tid: u32, nice: i32) -> Result<(), Unscheduled> {
    // SAFETY: the call touches no memory. On Linux it sets one thread's value.
    unsafe { syscall(__NR_setpriority, [PRIO_PROCESS as usize, tid as usize, nice as usize]) }
        .map(drop)
        .map_err(|errno| Unscheduled::Nice(nice, errno))
}

/// The kernel's CPU mask, as wide as any kernel's.
type Mask = [u64; 8192 / 64];
const NO_CPUS: Mask = [0; 8192 / 64];

fn read_affinity(tid: u32, mask: &mut Mask) -> Result<(), Errno> {
    let arguments = [tid as usize, size_of::<Mask>(), mask.as_mut_ptr() as usize];
    // SAFETY: the mask is of the size given.
    unsafe { syscall(__NR_sched_getaffinity, arguments) }.map(drop)
}

fn give_affinity(tid: u32, mask: &Mask) -> Result<(), Errno> {
    let arguments = [tid as usize, size_of::<Mask>(), mask.as_ptr() as usize];
    // SAFETY: the mask is of the size given, and the kernel only reads it.
    unsafe { syscall(__NR_sched_setaffinity, arguments) }.map(drop)
}

fn has(mask: &Mask, cpu: usize) -> bool {
    mask[cpu / 64] & 1 << (cpu % 64) != 0
}

/// The CPUs that a caller has asked for.
pub(crate) struct CpuSet {
    mask: Box<Mask>,
    too_high: Option<usize>,
}

impl CpuSet {
    /// Stops at the first number that is too high, so an endless range ends.
    pub(crate) fn of(cpus: impl IntoIterator<Item = usize>) -> Self {
        let mut mask = Box::new(NO_CPUS);
        let mut add = |cpu: usize| mask.get_mut(cpu / 64).map(|word| *word |= 1 << (cpu % 64));
        let too_high = cpus.into_iter().find(|&cpu| add(cpu).is_none());
        Self { mask, too_high }
    }

    fn iter(&self) -> impl Iterator<Item = usize> {
        let words = (0..self.mask.len()).filter(|&word| self.mask[word] != 0);
        words.flat_map(|word| 64 * word..64 * (word + 1)).filter(|&cpu| has(&self.mask, cpu))
    }
}

impl std::fmt::Debug for CpuSet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}
