//! Changing where and how urgently a running thread runs.

use std::io;

use super::error::SpawnError;
use crate::native::{CpuSet, Failure, Policy, Schedule};
use crate::raw::{Errno, Step};
use crate::runtime::api::Thread;
use crate::runtime::is_current;

impl Thread {
    /// Does what [`Builder::affinity`](crate::Builder::affinity) does, for a thread that exists.
    ///
    /// Unlike a system call on its [`tid`](Self::tid), this can never reach another thread: the
    /// thread cannot exit during the call. Once it has ended, the error is of kind
    /// [`NotFound`](io::ErrorKind::NotFound). Any error holds a [`SpawnError`], and leaves the thread
    /// as it was.
    ///
    /// ```
    /// use rawthread::Policy;
    ///
    /// let worker = rawthread::spawn(|| while !rawthread::interrupted() { rawthread::park() });
    /// let thread = worker.thread().clone();
    /// # // SAFETY: it has no preconditions.
    /// # let cpu = unsafe { libc::sched_getcpu() } as usize;
    /// thread.set_affinity([cpu])?;
    /// thread.set_policy(Policy::Batch)?;
    /// thread.set_nice(19)?;
    ///
    /// thread.interrupt();
    /// worker.join().unwrap();
    /// assert_eq!(thread.set_nice(19).unwrap_err().kind(), std::io::ErrorKind::NotFound);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn set_affinity(&self, cpus: impl IntoIterator<Item = usize>) -> io::Result<()> {
        let affinity = Some(CpuSet::of(cpus));
        self.change(Step::SetAffinity, &Schedule { affinity, ..Schedule::default() })
    }

    /// The same as [`set_affinity`](Self::set_affinity), for [`Builder::nice`](crate::Builder::nice).
    pub fn set_nice(&self, nice: i32) -> io::Result<()> {
        self.change(Step::SetNice, &Schedule { nice: Some(nice), ..Schedule::default() })
    }

    /// The same as [`set_affinity`](Self::set_affinity), for [`Builder::policy`](crate::Builder::policy).
    pub fn set_policy(&self, policy: Policy) -> io::Result<()> {
        self.change(Step::SetPolicy, &Schedule { policy: Some(policy), ..Schedule::default() })
    }

    fn change(&self, step: Step, schedule: &Schedule) -> io::Result<()> {
        let ended = || {
            let failure = Failure::from(step.failed(Errno::from_code(libc::ESRCH)));
            Err(failure.because("the thread has ended".to_owned()))
        };
        let changed = schedule.check().and_then(|()| {
            // A sandbox may let a thread schedule only itself, as tid 0.
            if is_current(self) {
                return schedule.change(0);
            }
            self.with_tid(|tid| schedule.change(tid)).unwrap_or_else(ended)
        });
        changed.map_err(|failure| SpawnError::new(failure, None).into())
    }
}
