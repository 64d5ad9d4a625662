//! The four ways to make a thread.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::{io, mem, ptr};

use anyhow::{Context, Result};
use memmap2::MmapMut;
use rawthread::raw::{CloneFlags, Guard, Stack, StackLayout, StackSizes, bare};

use super::attributes::{Attributes, Cpus};
use crate::report::Kind;

/// For the stacks that this program maps.
const DEFAULT_STACK: usize = 2 << 20;

/// When a thread of rawthread's is let through its gate. The other kinds give no choice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    AtOnce,
    Later,
}

pub struct Maker<'a> {
    kind: Kind,
    attributes: &'a Attributes,
    own_stack: Option<MmapMut>,
    /// A bare thread has no cache but its caller.
    bare_stack: Option<Stack>,
    /// Its size, once a thread with zones has been made.
    pub red_zone: Option<u64>,
    /// Whether the threads never end, and so are neither joined nor given each other's stacks.
    pub leaves_running: bool,
}

impl Drop for Maker<'_> {
    fn drop(&mut self) {
        if self.leaves_running {
            mem::forget(self.own_stack.take());
        }
    }
}

impl<'a> Maker<'a> {
    pub fn new(kind: Kind, attributes: &'a Attributes) -> Result<Self> {
        attributes.check(kind)?;
        Ok(Self {
            kind,
            attributes,
            own_stack: None,
            bare_stack: None,
            red_zone: None,
            leaves_running: false,
        })
    }

    /// Does what is the program's work, and no part of making the thread.
    pub fn prepare(&mut self) -> Result<()> {
        if self.leaves_running {
            mem::forget(self.own_stack.take());
        }
        if self.attributes.own_stack && self.own_stack.is_none() {
            let memory = MmapMut::map_anon(self.attributes.stack_size.unwrap_or(DEFAULT_STACK));
            self.own_stack = Some(memory.context("cannot map a stack")?);
        }
        Ok(())
    }

    fn joins(&self) -> bool {
        !self.attributes.detached && !self.leaves_running
    }

    /// Makes a thread, and joins or detaches it.
    ///
    /// # Safety
    ///
    /// `body` keeps to the rules for bare threads: it uses no thread-local, and so no libc.
    pub unsafe fn make(&mut self, body: fn(), start: Start) -> Result<()> {
        match self.kind {
            Kind::Pthread => self.pthread(body),
            Kind::Std => self.std(body),
            Kind::Rawthread => self.rawthread(body, start),
            // SAFETY: as the caller promises.
            Kind::Bare => unsafe { self.bare(body) },
            Kind::Java => anyhow::bail!("only a JVM can make one"),
        }
    }

    fn pthread(&mut self, body: fn()) -> Result<()> {
        extern "C" fn start(body: *mut c_void) -> *mut c_void {
            call(body);
            ptr::null_mut()
        }
        const TOO_SMALL: &str = "the stack is smaller than PTHREAD_STACK_MIN";
        let Attributes { stack_size, guard_size, detached, affinity, .. } = self.attributes;
        // SAFETY: the attributes are initialised before use and destroyed once. The thread is joined
        // at most once, and our own stack is not used again before it is gone.
        unsafe {
            let (mut thread, mut all) = mem::zeroed();
            check(libc::pthread_attr_init(&mut all))?;
            if let Some(stack) = &mut self.own_stack {
                let (start, size) = (stack.as_mut_ptr().cast(), stack.len());
                check(libc::pthread_attr_setstack(&mut all, start, size)).context(TOO_SMALL)?;
            } else if let Some(size) = stack_size {
                check(libc::pthread_attr_setstacksize(&mut all, *size)).context(TOO_SMALL)?;
            }
            if let Some(size) = guard_size {
                check(libc::pthread_attr_setguardsize(&mut all, *size))?;
            }
            if let Some(cpus) = affinity {
                set_affinity(&mut all, cpus)?;
            }
            if *detached {
                check(libc::pthread_attr_setdetachstate(&mut all, libc::PTHREAD_CREATE_DETACHED))?;
            }
            let created = libc::pthread_create(&mut thread, &all, start, body as *mut c_void);
            libc::pthread_attr_destroy(&mut all);
            check(created).context("pthread_create failed")?;
            Ok(check(if self.joins() { libc::pthread_join(thread, ptr::null_mut()) } else { 0 })?)
        }
    }

    fn std(&self, body: fn()) -> Result<()> {
        let size = self.attributes.stack_size;
        let builder =
            size.into_iter().fold(std::thread::Builder::new(), |it, size| it.stack_size(size));
        let thread = builder.spawn(body)?;
        if self.joins() { thread.join().ok().context(PANICKED) } else { Ok(()) }
    }

    fn rawthread(&mut self, body: fn(), start: Start) -> Result<()> {
        let Attributes { stack_size, guard_size, affinity, .. } = self.attributes;
        let mut builder = rawthread::Builder::new();
        if let Some(stack) = self.own_stack.take() {
            builder = builder.stack(stack);
        } else if let Some(size) = stack_size {
            builder = builder.stack_size(*size);
        }
        if let Some(size) = guard_size {
            builder = builder.red_zone(*size);
        }
        if let Some(Cpus(cpus)) = affinity {
            builder = builder.affinity(cpus.iter().copied());
        }
        let thread = match start {
            Start::AtOnce => builder.spawn(body)?,
            Start::Later => builder.create(body)?.start(),
        };
        self.red_zone = thread.thread().stack_layout().map(red_zone);
        if self.joins() {
            let (result, stack) = thread.join_with_stack();
            self.own_stack = stack;
            result.ok().context(PANICKED)?;
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`Self::make`].
    unsafe fn bare(&mut self, body: fn()) -> Result<()> {
        let sizes = StackSizes::new(self.attributes.stack_size.unwrap_or(DEFAULT_STACK));
        let sizes = self.attributes.guard_size.into_iter().fold(sizes, StackSizes::red_zone);
        let stack =
            self.bare_stack.take().map_or_else(|| Stack::map(sizes, Guard::Mprotect), Ok)?;
        self.red_zone = Some(red_zone(stack.layout()));
        // SAFETY: `call` only runs `body`, for which the caller answers.
        let thread = unsafe { bare::create(stack, CloneFlags::USABLE, call, body as *mut c_void) }?;
        let thread = thread.start();
        if self.joins() {
            self.bare_stack = Some(thread.join().1)
        } else {
            mem::forget(thread)
        }
        Ok(())
    }
}

const PANICKED: &str = "the thread panicked";

fn red_zone(layout: StackLayout) -> u64 {
    layout.red_zone().len() as u64
}

fn check(errno: i32) -> io::Result<()> {
    if errno == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(errno)) }
}

/// # Safety
///
/// `attributes` is initialised.
#[cfg(target_env = "gnu")]
unsafe fn set_affinity(attributes: &mut libc::pthread_attr_t, Cpus(cpus): &Cpus) -> Result<()> {
    // SAFETY: zeroes are the empty set, each of `Cpus` fits in one, and glibc copies it.
    unsafe {
        let mut set = mem::zeroed();
        cpus.iter().for_each(|&cpu| libc::CPU_SET(cpu, &mut set));
        Ok(check(libc::pthread_attr_setaffinity_np(attributes, size_of_val(&set), &set))?)
    }
}

/// # Safety
///
/// As for glibc's, which has a use for it.
#[cfg(not(target_env = "gnu"))]
unsafe fn set_affinity(_: &mut libc::pthread_attr_t, _: &Cpus) -> Result<()> {
    anyhow::bail!("musl has no attribute for affinity")
}

fn call(body: *mut c_void) -> usize {
    // SAFETY: both callers, above, made the pointer from a `fn()`.
    let body = unsafe { mem::transmute::<*mut c_void, fn()>(body) };
    body();
    0
}
