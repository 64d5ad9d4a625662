//! What `explain --inside` says of a whole thread. What it says of each step is the model's
//! [`Inside`](crate::model::inside::Inside).

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::inside::Convention;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct InsideThread {
    pub convention: Option<Convention>,
    /// Of the first thread of each kind.
    pub idle: Option<Idle>,
    /// The recording that the kernel's work was taken from, if it is not of this run.
    pub kernel_from: Option<String>,
}

/// What was found of many threads that sleep, in a process without a tracer.
#[derive(Serialize, Deserialize)]
pub struct Idle {
    pub threads: u64,
    /// For each of them.
    pub memory: Vec<Cost>,
    /// The median time from the request for a thread to the start of its function.
    pub start_ns: Option<u64>,
    /// That from its entry in a CPU's queue, which only the kernel's events show.
    pub wait_ns: Option<u64>,
    /// How many began on another CPU than their creator's.
    pub elsewhere: u64,
    pub sharing: Vec<Sharing>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Cost {
    pub what: String,
    pub bytes: u64,
    /// Whether only the kernel's events show it.
    pub from_events: bool,
}

/// Whether a thread and its creator have the very same structure in the kernel.
#[derive(Serialize, Deserialize)]
pub struct Sharing {
    pub flag: String,
    pub structure: String,
    pub about: String,
    pub with_creator: Option<bool>,
    /// The control: the same question of another process.
    pub with_parent_process: Option<bool>,
}

/// Where a report that the command carries was made.
#[derive(Serialize, Deserialize)]
pub struct Recorded {
    /// The processor.
    pub on: String,
    /// If so, the report has no times.
    pub emulated: bool,
    pub date: String,
}

impl fmt::Display for Recorded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let times = if self.emulated { ", so without times" } else { "" };
        write!(f, "Recorded on {}: {}{times}", self.date, self.on)
    }
}
