//! The creator's hold on a thread at the gate.

use std::mem;

use super::identity::Thread;
use super::launch::Pending;
use super::native::Native;

/// A thread that has not been started. Dropped, it is stillborn: it exits, and then its closure is
/// dropped here.
pub(super) struct Gated {
    native: Option<Native>,
    launch: Option<Pending>,
}

impl Gated {
    pub(super) fn new(native: Native, launch: Pending) -> Self {
        Self { native: Some(native), launch: Some(launch) }
    }

    pub(super) fn thread(&self) -> &Thread {
        self.native.as_ref().expect("only `start` and `drop` take it").thread()
    }

    pub(super) fn native(&mut self) -> &mut Native {
        self.native.as_mut().expect("only `start` and `drop` take it")
    }

    /// Opens the gate, and so gives the launch to the child.
    pub(super) fn start(mut self) -> Native {
        mem::forget(self.launch.take());
        let handshake = &self.thread().inner().handshake;
        if !handshake.is_started() {
            handshake.start();
        }
        self.native.take().expect("only `start` and `drop` take it")
    }
}

impl Drop for Gated {
    fn drop(&mut self) {
        if let Some(native) = self.native.take() {
            native.cancel();
        }
    }
}
