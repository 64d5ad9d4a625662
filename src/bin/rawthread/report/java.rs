//! What `explain java` adds to a step: where in the JVM it is taken, and where in rawthread.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::event::{Frames, Whereabouts};
use crate::model::StepKind;

#[derive(Serialize, Deserialize)]
pub struct InJava {
    /// The whole stack at the step's first call.
    pub frames: Frames,
    /// The state of the child's `OSThread` then, from the clone to the end of the handshake.
    pub state: Option<Arc<str>>,
    /// The same step in this library. Unlike the rest, it does not come from the run.
    pub in_rawthread: Option<Arc<str>>,
}

impl InJava {
    /// `None` if there is nothing to say.
    pub fn of(kind: Option<StepKind>, place: Option<Whereabouts>) -> Option<Box<Self>> {
        let (kind, place) = (kind?, place.as_ref());
        let has_state = kind.is_handshake() || kind == StepKind::Clone;
        let in_rawthread = in_rawthread(kind).map(Arc::from);
        (place.is_some() || in_rawthread.is_some()).then(|| {
            Box::new(Self {
                frames: place.map(|it| it.frames.clone()).unwrap_or_default(),
                state: place.filter(|_| has_state).and_then(|it| it.state).map(Arc::from),
                in_rawthread,
            })
        })
    }
}

fn in_rawthread(kind: StepKind) -> Option<&'static str> {
    use StepKind::*;
    Some(match kind {
        MapStack | ReuseStack => {
            "Builder::create takes a cached stack, or maps one (native/stack.rs)"
        }
        GuardStack => "the creator closes the yellow and red zones here (raw/guard.rs)",
        BuildControlBlock => "the same fields, without pthread_create (host/glibc/area.rs)",
        BlockSignals | RestoreSignals => "the same, round the clone (native/create.rs)",
        Clone => "one plain clone (raw/clone.rs)",
        RegisterRseq | RegisterRobustList => {
            "the same, as the child enters libc (host/glibc/area.rs)"
        }
        UnblockSignals => "the same, before the closure (native/run.rs)",
        FindStack => "not needed: it made the stack, so it knows where that is",
        LearnTid => "not needed: clone has written the tid",
        SetHotSpotSignals => "one handler for overflows, on a signal stack (overflow/handler.rs)",
        AwaitInitialized => "Builder::create waits here, and spawn does not (raw/handshake.rs)",
        AnnounceInitialized | AwaitStart => "Handshake::arrive, at the gate (raw/handshake.rs)",
        Start => "Initialized::start opens the gate (raw/handshake.rs)",
        CreateGuardZones => "done by the creator, so that a failure is an error from spawn",
        SetName => "Builder::name (runtime/life.rs)",
        Run => "the closure",
        RemoveGuardZones => "not needed: the zones go to the cache with the stack",
        ShutOutSignals | Exit => "the same, in exit (native/run.rs)",
        TrimStack => "the same, for nearly all of it (native/tidy.rs)",
        ClearTidWord => {
            "join sleeps on this word, where Java's waits on a monitor (native/join.rs)"
        }
        _ => return None,
    })
}
