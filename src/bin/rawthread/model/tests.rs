//! The model on made-up facts, without a process.

use std::time::Duration;

use syscalls::Sysno;

use super::StepKind::{self, *};
use super::{BOUNDARY, Fate, Keep, Lane, Life, Maker, Part, Recorder};
use crate::event::*;

const PID: Tid = 100;
const MAIN: Serial = 0;
const CHILD: Serial = 1;

// The layout of a glibc thread with 1 MiB of stack.
const BASE: u64 = 0x7f00_0000_0000;
const END: u64 = BASE + (1 << 20) + 4096;
const TOP: u64 = END - 4224;
const THREAD_POINTER: u64 = if cfg!(target_arch = "x86_64") { END - 2368 } else { TOP + 1856 };
const TID_WORD: u64 = if cfg!(target_arch = "x86_64") { END - 1648 } else { TOP + 0xd0 };

const READ_WRITE: Protection = Protection::PROT_READ.union(Protection::PROT_WRITE);

/// Plays facts to a recorder, a microsecond apart.
struct Tape {
    recorder: Recorder,
    now: Duration,
}

impl Tape {
    fn new(keep: Keep) -> Self {
        let mut tape = Self { recorder: Recorder::new(keep), now: Duration::ZERO };
        let main = Birth { task: Task { pid: PID, tid: PID }, ..Birth::default() };
        tape.tell(MAIN, What::Began(Box::new(main)));
        tape
    }

    fn tell(&mut self, thread: Serial, what: What) {
        self.now += Duration::from_micros(1);
        self.recorder.learn(Fact { at: self.now, thread, what });
    }

    fn make_call(&self, thread: Serial, op: Op, outcome: Outcome) -> Call {
        let (tid, took) = (PID + thread as Tid, Some(Duration::ZERO));
        Call { at: self.now, tid, op, outcome: Some(outcome), took }
    }

    fn answered(&mut self, thread: Serial, op: Op, outcome: Outcome) {
        self.tell(thread, What::Called { call: self.make_call(thread, op, outcome), about: None });
    }

    /// A call of the main thread's that awaits or frees `child`.
    fn late(&mut self, child: Serial, op: Op) {
        self.tell(MAIN, What::Called { call: self.make_call(MAIN, op, Ok(0)), about: Some(child) });
    }

    fn call(&mut self, thread: Serial, op: Op) {
        self.answered(thread, op, Ok(0));
    }

    fn map_stack(&mut self, protection: Protection) {
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_ANONYMOUS | MapFlags::MAP_STACK;
        self.answered(
            MAIN,
            Op::Map { address: 0, length: END - BASE, protection, flags },
            Ok(BASE),
        );
    }

    fn map_guarded_stack(&mut self) {
        self.map_stack(Protection::empty());
        self.call(MAIN, Op::Protect(BASE + 4096..END, READ_WRITE));
    }

    /// A thread of glibc's. All have the same stack.
    fn birth(&self, child: Serial, call: Sysno) -> Birth {
        let (tid, mut map) = (PID + child as Tid, MemoryMap::default());
        map.add(Part::Guard, BASE..BASE + 4096);
        map.add(Part::Stack, BASE + 4096..TOP);
        (map.stack_mapping, map.stack_top) = (Some(BASE..END), Some(TOP));
        (map.tid_word, map.join_word) = (Some(TID_WORD), Some(TID_WORD));
        Birth {
            task: Task { pid: PID, tid },
            creator: Some(MAIN),
            clone: Some(self.make_call(MAIN, Op::Clone(request(call)), Ok(tid as u64))),
            is_watched: true,
            origin: Origin { maker: Some(Maker::Glibc), ..Origin::default() },
            libc: Some(Libc::Glibc),
            map,
            reuses_stack: child > CHILD,
            ..Birth::default()
        }
    }

    fn begin(&mut self, child: Serial) {
        self.tell(child, What::Began(Box::new(self.birth(child, Sysno::clone3))));
    }

    /// What glibc does on either side of a clone.
    fn start(&mut self, child: Serial) {
        self.call(MAIN, mask(MaskChange::SIG_BLOCK, u64::MAX));
        self.begin(child);
        self.call(MAIN, mask(MaskChange::SIG_SETMASK, 0));
        self.call(child, other(Sysno::set_robust_list));
        self.call(child, mask(MaskChange::SIG_SETMASK, 0));
    }

    fn exit(&mut self, child: Serial) {
        self.call(child, mask(MaskChange::SIG_BLOCK, u64::MAX));
        self.call(child, other(Sysno::exit));
        self.tell(child, What::Ended { by_itself: true });
    }

    fn threads<const N: usize>(self) -> [Life; N] {
        self.recorder.finish(self.now).threads.collect::<Vec<_>>().try_into().unwrap()
    }
}

fn request(call: Sysno) -> CloneRequest {
    CloneRequest {
        call,
        flags: CloneFlags::from_bits_retain(rawthread::raw::CloneFlags::USABLE.bits().into()),
        stack_bottom: (call == Sysno::clone3).then_some(BASE),
        stack_top: TOP,
        parent_tid: TID_WORD,
        child_tid: TID_WORD,
        tls: THREAD_POINTER,
    }
}

fn other(call: Sysno) -> Op {
    Op::Other(call, [0; 6])
}

fn mask(change: MaskChange, set: u64) -> Op {
    Op::Mask(change, Some(Signals(set)))
}

fn futex(word: u64, command: FutexCommand, value: u32) -> Op {
    Op::Futex(Futex { word, command, private: word != TID_WORD, value, has_timeout: false })
}

fn has(thread: &Life, kind: StepKind) -> bool {
    thread.steps.iter().any(|step| step.kind == kind)
}

fn kinds(thread: &Life, lane: Lane) -> Vec<StepKind> {
    thread.steps.iter().filter(|step| step.lane == lane).map(|step| step.kind).collect()
}

#[test]
fn a_pthread_has_its_steps() {
    let mut tape = Tape::new(Keep::Recognised);
    tape.map_guarded_stack();
    tape.start(CHILD);
    tape.late(CHILD, futex(TID_WORD, FutexCommand::FUTEX_WAIT, 101));
    tape.call(CHILD, other(Sysno::write));
    tape.exit(CHILD);
    tape.late(CHILD, Op::Unmap(BASE..END));

    let [thread] = tape.threads();
    assert_eq!(
        kinds(&thread, Lane::Creator),
        [
            MapStack,
            GuardStack,
            BuildControlBlock,
            BlockSignals,
            Clone,
            RestoreSignals,
            Join,
            FreeStack
        ]
    );
    assert_eq!(
        kinds(&thread, Lane::Child),
        [RegisterRobustList, UnblockSignals, Run, ShutOutSignals, Exit, ClearTidWord]
    );
    assert_eq!(thread.fate, Some(Fate::Joined));
}

#[test]
fn a_guard_is_one_step_however_it_was_made() {
    let (guard, region) = (BASE..BASE + 4096, Advice::MADV_GUARD_INSTALL);
    for kernel_has_regions in [true, false] {
        let mut tape = Tape::new(Keep::Recognised);
        tape.map_stack(READ_WRITE);
        if kernel_has_regions {
            tape.call(MAIN, Op::Advise(guard.clone(), region));
        } else {
            tape.answered(MAIN, Op::Advise(guard.clone(), region), Err(libc::EINVAL));
            tape.call(MAIN, Op::Protect(guard.clone(), Protection::empty()));
        }
        tape.start(CHILD);
        let [thread] = tape.threads();
        assert_eq!(thread.steps[1].kind, GuardStack);
        assert_eq!(thread.steps[1].calls.len(), if kernel_has_regions { 1 } else { 2 });
    }
}

#[test]
fn an_earlier_use_of_the_same_addresses_is_no_step() {
    let mut tape = Tape::new(Keep::Recognised);
    let (protection, flags) = (Protection::empty(), MapFlags::MAP_ANONYMOUS);
    tape.answered(MAIN, Op::Map { address: 0, length: 8192, protection, flags }, Ok(BASE));
    tape.call(MAIN, Op::Protect(BASE..BASE + 8192, READ_WRITE));
    tape.call(MAIN, Op::Unmap(BASE..BASE + 8192));
    tape.map_guarded_stack();
    tape.start(CHILD);
    let [thread] = tape.threads();
    let calls = thread.steps.iter().flat_map(|step| &step.calls);
    let spans: Vec<_> = calls.filter_map(Call::span).collect();
    assert_eq!(spans, [BASE..END, BASE + 4096..END]);
}

#[test]
fn a_refused_clone3_and_its_repeat_are_one_step() {
    let mut tape = Tape::new(Keep::Recognised);
    tape.map_guarded_stack();
    tape.answered(MAIN, Op::Clone(request(Sysno::clone3)), Err(libc::ENOSYS));
    tape.tell(CHILD, What::Began(Box::new(tape.birth(CHILD, Sysno::clone))));
    let [thread] = tape.threads();
    let clone = thread.steps.iter().find(|step| step.kind == Clone).unwrap();
    assert_eq!(
        clone.calls.iter().map(|call| call.op.name()).collect::<Vec<_>>(),
        ["clone3", "clone"]
    );
}

#[test]
fn a_cached_stack_gets_its_own_join() {
    let mut tape = Tape::new(Keep::Recognised);
    tape.map_guarded_stack();
    tape.start(CHILD);
    tape.exit(CHILD);
    tape.start(CHILD + 1);
    tape.late(CHILD + 1, futex(TID_WORD, FutexCommand::FUTEX_WAIT, 102));
    let [first, second] = tape.threads();
    assert_eq!([MapStack, ReuseStack, Join].map(|step| has(&first, step)), [true, false, false]);
    assert_eq!([MapStack, ReuseStack, Join].map(|step| has(&second, step)), [false, true, true]);
    assert!(first.ended.is_some() && second.ended.is_none());
}

#[test]
fn hotspots_handshake_and_zones_are_recognised() {
    use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGUSR2};
    const MUTEX: u64 = 0x1b78;
    const CONDITION: u64 = 0x1bc0;
    let (wait, wake) = (FutexCommand::FUTEX_WAIT_BITSET, FutexCommand::FUTEX_WAKE);
    let mut tape = Tape::new(Keep::Recognised);
    tape.map_stack(READ_WRITE);
    tape.start(CHILD);
    tape.call(MAIN, futex(CONDITION, wait, 0));
    let faults = Signals::of(&[SIGILL, SIGBUS, SIGFPE, SIGSEGV, SIGUSR2]);
    tape.call(CHILD, mask(MaskChange::SIG_UNBLOCK, faults.0));
    tape.call(CHILD, futex(MUTEX, FutexCommand::FUTEX_WAIT, 2));
    tape.call(CHILD, futex(CONDITION, wake, i32::MAX as u32));
    tape.call(CHILD, futex(CONDITION + 4, wait, 0));
    tape.call(MAIN, futex(MUTEX, wake, 1));
    tape.call(MAIN, futex(CONDITION + 4, wake, 1));
    tape.call(CHILD, Op::Protect(BASE + 4096..BASE + 16384, Protection::empty()));

    let [thread] = tape.threads();
    let steps: Vec<_> = thread.steps.iter().map(|step| step.kind).collect();
    assert!(steps.ends_with(&[
        AwaitInitialized,
        SetHotSpotSignals,
        AnnounceInitialized,
        AwaitStart,
        Start,
        CreateGuardZones,
        Run
    ]));
    assert!(thread.is_hotspot);
    assert_eq!(thread.map.guard_size(), Some(16384));
    assert_eq!(thread.map.find(Part::Stack), Some(&(BASE + 16384..TOP)));
}

#[test]
fn a_programs_own_lock_is_no_handshake() {
    let mut tape = Tape::new(Keep::Recognised);
    tape.map_guarded_stack();
    tape.start(CHILD);
    tape.call(CHILD, futex(0x1000, FutexCommand::FUTEX_WAIT_BITSET, 0));
    tape.call(MAIN, futex(0x1000, FutexCommand::FUTEX_WAKE, 1));
    let [thread] = tape.threads();
    assert!(!has(&thread, AwaitStart) && !has(&thread, Start));
}

#[test]
fn unrelated_calls_are_counted_and_not_kept() {
    let state_after = |rounds: u64| {
        let mut tape = Tape::new(Keep::Recognised);
        tape.map_guarded_stack();
        tape.start(CHILD);
        for tid in (0..rounds).flat_map(|_| [MAIN, CHILD]) {
            let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_ANONYMOUS;
            let map = Op::Map { address: 0, length: 4096, protection: READ_WRITE, flags };
            let address = tape.now.as_micros() as u64 * 8192;
            tape.call(tid, other(Sysno::write));
            tape.call(tid, futex(address, FutexCommand::FUTEX_WAKE, 1));
            tape.answered(tid, map, Ok(address));
            tape.call(tid, Op::Unmap(address..address + 4096));
        }
        let entries = format!("{:?}", tape.recorder).matches(',').count();
        tape.exit(CHILD);
        let [thread] = tape.threads();
        assert_eq!(thread.steps.iter().map(|step| step.omitted).sum::<u64>(), 4 * rounds);
        assert!(has(&thread, Exit));
        entries
    };
    assert_eq!(state_after(100), state_after(2000));
}

#[test]
fn between_boundaries_an_unknown_call_is_shown_as_such() {
    let mut tape = Tape::new(Keep::Everything);
    tape.call(MAIN, other(Sysno::read));
    tape.call(MAIN, other(BOUNDARY));
    tape.call(MAIN, other(Sysno::write));
    tape.start(CHILD);
    tape.call(MAIN, other(BOUNDARY));
    tape.call(MAIN, other(Sysno::close));
    let [thread] = tape.threads();
    let unknown =
        thread.steps.iter().filter(|step| step.kind == Other).flat_map(|step| &step.calls);
    assert_eq!(unknown.map(|call| call.op.name()).collect::<Vec<_>>(), ["write"]);
}

#[test]
fn a_fate_needs_no_call() {
    let unjoined = |process_ends| What::Unjoined { process_ends };
    for (facts, fate, is_unjoined) in [
        (vec![], None, false),
        (vec![What::Joined], Some(Fate::Joined), false),
        (vec![What::Detached], Some(Fate::Detached), false),
        (vec![What::Released], None, false),
        (vec![unjoined(true)], Some(Fate::Leaked), false),
        (vec![unjoined(false)], None, true),
        // As after an `exec` that failed.
        (vec![unjoined(true), What::Joined], Some(Fate::Joined), false),
        (vec![What::Joined, unjoined(true)], Some(Fate::Joined), false),
    ] {
        let mut tape = Tape::new(Keep::Recognised);
        tape.begin(CHILD);
        tape.tell(CHILD, What::Ended { by_itself: true });
        facts.into_iter().for_each(|what| tape.tell(CHILD, what));
        let [thread] = tape.threads();
        assert_eq!((thread.fate, thread.is_unjoined), (fate, is_unjoined));
    }
}

#[test]
fn a_wait_for_an_exiting_thread_may_be_a_detach() {
    const EXITING: u64 = 1;
    const JOINABLE: u64 = 2;
    for (state, fate) in [(JOINABLE, Some(Fate::Joined)), (EXITING, None)] {
        let mut tape = Tape::new(Keep::Recognised);
        tape.begin(CHILD);
        tape.tell(CHILD, What::Ended { by_itself: true });
        tape.late(CHILD, Op::Futex(Futex::new([TID_WORD, 0, state, 0, 0, 0])));
        tape.tell(CHILD, What::Released);
        let [thread] = tape.threads();
        assert_eq!((thread.fate, thread.is_released), (fate, fate.is_none()));
    }
}

#[test]
fn calls_before_a_gap_are_no_steps_of_a_thread_after_it() {
    let mut tape = Tape::new(Keep::Recognised);
    tape.map_guarded_stack();
    tape.tell(MAIN, What::Unwatched);
    let birth = Birth { is_watched: false, reuses_stack: true, ..tape.birth(CHILD, Sysno::clone3) };
    tape.tell(CHILD, What::Began(Box::new(birth)));
    let [thread] = tape.threads();
    assert_eq!(kinds(&thread, Lane::Creator), [BuildControlBlock, Clone]);
    assert!(!thread.is_watched);
}

#[test]
fn a_main_thread_is_listed_apart() {
    let mut tape = Tape::new(Keep::Recognised);
    tape.tell(MAIN, What::Named("first".to_owned()));
    tape.start(CHILD);
    let found = tape.recorder.finish(tape.now);
    let [main] = &found.main_threads[..] else { panic!() };
    assert_eq!((main.tid, main.name.as_deref()), (PID, Some("first")));
    assert_eq!(found.threads.map(|it| it.creator).collect::<Vec<_>>(), [Some(PID)]);
}

#[test]
fn only_rawthread_makes_good_a_refused_stack_by_asking_again() {
    for (may_be_retried, failures) in [(true, 0), (false, 1)] {
        let mut tape = Tape::new(Keep::Recognised);
        let (protection, flags) = (READ_WRITE, MapFlags::MAP_STACK);
        let map = Op::Map { address: 0, length: END - BASE, protection, flags };
        let call = tape.make_call(MAIN, map, Err(libc::ENOMEM));
        let (circumstances, frames) = Default::default();
        tape.tell(
            MAIN,
            What::Refused(Box::new(RefusedCall { call, circumstances, frames, may_be_retried })),
        );
        tape.call(MAIN, Op::Unmap(BASE..END));
        tape.map_stack(READ_WRITE);
        assert_eq!(tape.recorder.finish(tape.now).failures.len(), failures);
    }
}

#[test]
fn a_signal_stack_may_lie_in_what_was_trimmed_off_an_arena() {
    const MIB: u64 = 1 << 20;
    let (reserved, signal) = (1000 * MIB..1128 * MIB, 1127 * MIB..1128 * MIB);
    let mut tape = Tape::new(Keep::Recognised);
    tape.map_guarded_stack();
    tape.start(CHILD);
    let map = |tape: &mut Tape, span: &Span, protection| {
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_ANONYMOUS;
        let op = Op::Map { address: 0, length: span.end - span.start, protection, flags };
        tape.answered(CHILD, op, Ok(span.start));
    };
    map(&mut tape, &reserved, Protection::empty());
    tape.call(CHILD, Op::Unmap(reserved.start..1024 * MIB));
    tape.call(CHILD, Op::Unmap(1088 * MIB..reserved.end));
    map(&mut tape, &signal, READ_WRITE);
    tape.call(CHILD, Op::AltStack(AltStack::Set(signal.clone())));
    tape.call(CHILD, other(Sysno::write));
    tape.call(CHILD, Op::Unmap(signal.clone()));
    tape.exit(CHILD);

    let [thread] = tape.threads();
    assert_eq!(
        kinds(&thread, Lane::Child)[2..6],
        [CreateArena, SetSignalStack, Run, DropSignalStack]
    );
    assert_eq!(thread.map.name_of(&reserved), Some("arena"));
    assert_eq!(thread.map.name_of(&signal), Some(Part::SignalStack.name()));
}
