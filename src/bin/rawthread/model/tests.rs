//! The model on recorded events, without ptrace.

use std::time::Duration;

use syscalls::Sysno;

use super::StepKind::{self, *};
use super::{BOUNDARY, Fate, Keep, Lane, Maker, Part, Recorder, Thread};
use crate::event::*;

const MAIN: Tid = 100;
const CHILD: Tid = 101;

// The layout of a glibc thread with 1 MiB of stack.
const BASE: u64 = 0x7f00_0000_0000;
const END: u64 = BASE + (1 << 20) + 4096;
const TOP: u64 = END - 4224;
const THREAD_POINTER: u64 = if cfg!(target_arch = "x86_64") { END - 2368 } else { TOP + 1856 };
const TID_WORD: u64 = if cfg!(target_arch = "x86_64") { END - 1648 } else { TOP + 0xd0 };
const START_ROUTINE: u64 = 0x40_1000;

const READ_WRITE: Protection = Protection::PROT_READ.union(Protection::PROT_WRITE);

/// A process of which only a control block can be read: the words from its tid field on.
struct Fake([u64; 128]);

impl Fake {
    fn set(&mut self, offset: usize, value: u64) {
        self.0[offset / 8] = value;
    }
}

impl Inspect for Fake {
    fn read(&self, _: Task, address: u64, buffer: &mut [u8]) -> usize {
        let bytes = self.0.map(u64::to_ne_bytes).concat();
        let from = bytes.get(address.wrapping_sub(TID_WORD) as usize..);
        let Some(read) = from.and_then(|bytes| bytes.get(..buffer.len())) else { return 0 };
        buffer.copy_from_slice(read);
        read.len()
    }
    fn registers(&self, _: Task) -> Option<Registers> {
        Some(Registers::default())
    }
    fn name(&self, _: Task) -> Option<String> {
        None
    }
    fn program(&self, _: Task) -> Option<String> {
        None
    }
    fn signals(&self, _: Task) -> Option<SignalState> {
        None
    }
    fn resident(&mut self, _: Task, _: &Span) -> Option<Vec<Span>> {
        None
    }
    fn backtrace(&mut self, _: Task, _: &Registers) -> Backtrace {
        Backtrace::default()
    }
    fn recent_callees(&mut self, _: Task, _: &Registers) -> Vec<Code> {
        Vec::new()
    }
    fn code_at(&mut self, _: Task, address: u64) -> Code {
        Code { module: None, address }
    }
    fn symbol(&self, _: Code) -> Option<&str> {
        None
    }
    fn is_go(&self, _: Code) -> bool {
        false
    }
    fn circumstances(&mut self, _: Task, _: &Call) -> Circumstances {
        Circumstances::default()
    }
    fn take_delay(&mut self) -> Duration {
        Duration::ZERO
    }
    fn forget(&mut self, _: Tid) {}
}

/// Plays events to a recorder, a microsecond apart.
struct Tape {
    recorder: Recorder,
    process: Fake,
    now: Duration,
}

impl Tape {
    fn new(keep: Keep) -> Self {
        let mut process = Fake([0; 128]);
        process.set(0x240, TID_WORD + 0x40);
        process.set(0x368, START_ROUTINE);
        let mut tape = Self { recorder: Recorder::new(keep), process, now: Duration::ZERO };
        tape.event(MAIN, EventKind::Executed { caller: MAIN });
        tape
    }

    fn event(&mut self, tid: Tid, kind: EventKind) {
        self.now += Duration::from_micros(1);
        self.recorder.observe(Event { at: self.now, tid, kind }, &mut self.process);
    }

    fn answered(&mut self, tid: Tid, op: Op, outcome: Outcome) {
        self.event(tid, EventKind::Entered(op));
        self.event(tid, EventKind::Returned(outcome));
    }

    fn call(&mut self, tid: Tid, op: Op) {
        self.answered(tid, op, Ok(0));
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

    fn clone_with(&mut self, child: Tid, request: CloneRequest) {
        self.event(MAIN, EventKind::Entered(Op::Clone(request)));
        self.event(MAIN, EventKind::Cloned { child });
        self.event(child, EventKind::Born);
        self.event(MAIN, EventKind::Returned(Ok(child as u64)));
    }

    /// What glibc does on either side of a clone.
    fn start(&mut self, child: Tid) {
        self.call(MAIN, mask(MaskChange::SIG_BLOCK, u64::MAX));
        self.clone_with(child, request(Sysno::clone3));
        self.call(MAIN, mask(MaskChange::SIG_SETMASK, 0));
        self.call(child, other(Sysno::set_robust_list));
        self.call(child, mask(MaskChange::SIG_SETMASK, 0));
    }

    fn exit(&mut self, child: Tid) {
        self.call(child, mask(MaskChange::SIG_BLOCK, u64::MAX));
        self.event(child, EventKind::Entered(other(Sysno::exit)));
        self.event(child, EventKind::Exiting);
        self.event(child, EventKind::Ended);
    }

    fn threads<const N: usize>(self) -> [Thread; N] {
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

fn has(thread: &Thread, kind: StepKind) -> bool {
    thread.steps.iter().any(|step| step.kind == kind)
}

fn kinds(thread: &Thread, lane: Lane) -> Vec<StepKind> {
    thread.steps.iter().filter(|step| step.lane == lane).map(|step| step.kind).collect()
}

#[test]
fn a_pthread_has_its_steps_and_its_map() {
    let mut tape = Tape::new(Keep::Recognised);
    tape.map_guarded_stack();
    tape.start(CHILD);
    tape.event(MAIN, EventKind::Entered(futex(TID_WORD, FutexCommand::FUTEX_WAIT, CHILD as u32)));
    tape.call(CHILD, other(Sysno::write));
    tape.exit(CHILD);
    tape.event(MAIN, EventKind::Returned(Ok(0)));
    tape.call(MAIN, Op::Unmap(BASE..END));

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
    assert_eq!(thread.map.find(Part::Guard), Some(&(BASE..BASE + 4096)));
    assert_eq!(thread.map.find(Part::Stack), Some(&(BASE + 4096..TOP)));
    assert!(thread.map.find(Part::ControlBlock).unwrap().contains(&THREAD_POINTER));
    assert_eq!(thread.map.parts().last().unwrap().1.end, END);
}

#[test]
fn a_guard_is_found_however_it_was_made() {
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
        assert_eq!(thread.map.find(Part::Guard), Some(&guard));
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
fn a_slow_munmap_does_not_erase_the_next_mapping() {
    let mut tape = Tape::new(Keep::Recognised);
    tape.start(CHILD);
    tape.event(CHILD, EventKind::Entered(Op::Unmap(BASE..END)));
    tape.map_guarded_stack();
    tape.event(CHILD, EventKind::Returned(Ok(0)));
    tape.start(CHILD + 1);
    let [_, second] = tape.threads();
    assert_eq!(second.map.guard_size(), Some(4096));
}

#[test]
fn a_refused_clone3_and_its_repeat_are_one_step() {
    let mut tape = Tape::new(Keep::Recognised);
    tape.map_guarded_stack();
    tape.answered(MAIN, Op::Clone(request(Sysno::clone3)), Err(libc::ENOSYS));
    tape.clone_with(CHILD, request(Sysno::clone));
    let [thread] = tape.threads();
    let clone = thread.steps.iter().find(|step| step.kind == Clone).unwrap();
    assert_eq!(
        clone.calls.iter().map(|call| call.op.name()).collect::<Vec<_>>(),
        ["clone3", "clone"]
    );
    assert_eq!(thread.map.size(Part::Stack), Some(TOP - BASE - 4096));
}

#[test]
fn a_cached_stack_keeps_its_guard_and_gets_its_own_join() {
    let mut tape = Tape::new(Keep::Recognised);
    tape.map_guarded_stack();
    tape.start(CHILD);
    tape.exit(CHILD);
    tape.start(CHILD + 1);
    tape.call(MAIN, futex(TID_WORD, FutexCommand::FUTEX_WAIT, CHILD as u32 + 1));
    let [first, second] = tape.threads();
    assert_eq!([MapStack, ReuseStack, Join].map(|step| has(&first, step)), [true, false, false]);
    assert_eq!([MapStack, ReuseStack, Join].map(|step| has(&second, step)), [false, true, true]);
    assert_eq!(second.map.guard_size(), Some(4096));
    assert!(first.ended.is_some() && second.ended.is_none());
}

#[test]
fn a_stack_from_nowhere_has_no_size() {
    let mut tape = Tape::new(Keep::Recognised);
    tape.clone_with(CHILD, request(Sysno::clone));
    let [thread] = tape.threads();
    assert_eq!((thread.map.size(Part::Stack), thread.map.guard_size()), (None, None));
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
    tape.call(CHILD, Op::Protect(BASE..BASE + 16384, Protection::empty()));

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

/// The control block's layouts that the other tests can meet only on a machine with that glibc.
#[test]
fn fates_are_read_from_each_glibcs_control_block() {
    const CONTROL_BLOCK: u64 = TID_WORD - if cfg!(target_arch = "x86_64") { 0x2d0 } else { 0xd0 };
    const JOINED: (usize, u64) = (0, u32::MAX as u64);
    const FREED: (usize, u64) = (0x38, 1 << 5);
    // The start routine's offset; the join state at birth, and when detached; the sign of a join.
    let versions = [
        (0x368, 0, CONTROL_BLOCK, JOINED),
        (0x370, 0, CONTROL_BLOCK, JOINED),
        (0x370, 2, 3, FREED),
    ];
    for (start, joinable, detached, (offset, joined)) in versions {
        for fate in [Fate::Joined, Fate::Detached, Fate::Leaked] {
            let mut tape = Tape::new(Keep::Recognised);
            // A priority and a policy.
            tape.process.set(0x368, 1 << 32 | 50);
            tape.process.set(start, START_ROUTINE);
            tape.process.set(start - 24, joinable);
            tape.map_guarded_stack();
            tape.start(CHILD);
            tape.process.set(start - 24, if fate == Fate::Detached { detached } else { 0 });
            tape.exit(CHILD);
            tape.process.set(offset, if fate == Fate::Joined { joined } else { 0 });
            tape.event(MAIN, EventKind::Entered(other(Sysno::exit_group)));
            let [thread] = tape.threads();
            assert_eq!((thread.fate, thread.origin.maker), (Some(fate), Some(Maker::Glibc)));
            assert_eq!(thread.origin.start_routine.unwrap().address, START_ROUTINE);
        }
    }
}

#[test]
fn a_thread_without_a_libcs_control_block_has_no_control_block_and_no_fate() {
    let mut tape = Tape::new(Keep::Recognised);
    tape.process = Fake([0; 128]);
    tape.map_guarded_stack();
    tape.start(CHILD);
    tape.exit(CHILD);
    let [thread] = tape.threads();
    assert!(!has(&thread, BuildControlBlock) && thread.map.find(Part::ControlBlock).is_none());
    assert_eq!((thread.fate, thread.origin.maker), (None, None));
}

#[test]
fn a_control_block_ends_at_the_signal_stacks_guard() {
    let mut tape = Tape::new(Keep::Recognised);
    let (protection, flags) = (READ_WRITE, MapFlags::MAP_ANONYMOUS | MapFlags::MAP_STACK);
    tape.answered(MAIN, Op::Map { address: 0, length: 2 << 20, protection, flags }, Ok(BASE));
    tape.call(MAIN, Op::Advise(END..END + 4096, Advice::MADV_GUARD_INSTALL));
    tape.start(CHILD);
    let [thread] = tape.threads();
    assert!(thread.map.find(Part::ControlBlock).unwrap().contains(&THREAD_POINTER));
    assert_eq!(thread.map.parts().last().unwrap().1.end, END);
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
