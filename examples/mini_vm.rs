//! A tiny interpreter with the threading of a real one. Its threads allocate from buffers of their
//! own, stop at a safepoint for a collection, throw on stack overflow, and can be dumped.
//!
//! The collector is conservative: it finds values in the threads' registers and stacks, so the
//! interpreter keeps them in plain local variables.

use std::cell::RefCell;
use std::hint::black_box;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use rawthread::{Builder, State, checkpoint, overflow, stop_the_world, try_checkpoint};

// The language: numbers, lists, and functions of one argument.

/// A number with 1 as its lowest bit, or the address of a pair. The empty list is the number 0.
#[derive(Clone, Copy, PartialEq)]
struct Value(usize);

impl Value {
    fn of(number: i64) -> Self {
        Self((number << 1 | 1) as usize)
    }

    fn number(self) -> i64 {
        assert!(self.0 & 1 == 1, "a pair is not a number");
        self.0 as i64 >> 1
    }

    fn pair(self) -> [Value; 2] {
        let pair = &HEAP[pair_at(self.0).expect("a number is not a pair")];
        assert!(pair[0].load(Relaxed) != UNUSED, "a pair was freed while in use");
        pair.each_ref().map(|half| Value(half.load(Relaxed)))
    }
}

enum Expr {
    Number(i64),
    Argument,
    Add(&'static Expr, &'static Expr),
    Cons(&'static Expr, &'static Expr),
    Head(&'static Expr),
    Tail(&'static Expr),
    /// The second unless the first is 0, else the third.
    If(&'static Expr, &'static Expr, &'static Expr),
    Call(&'static Expr, &'static Expr),
}

use Expr::{Add, Argument, Call, Cons, Head, If, Number, Tail};

/// The list n, n - 1, ... 1.
static COUNTDOWN: Expr =
    If(&Argument, &Cons(&Argument, &Call(&COUNTDOWN, &Add(&Argument, &Number(-1)))), &Number(0));
static SUM: Expr = If(&Argument, &Add(&Head(&Argument), &Call(&SUM, &Tail(&Argument))), &Number(0));
static FROM_100: Expr = Call(&COUNTDOWN, &Number(100));
static SUM_TO_100: Expr = Call(&SUM, &FROM_100);
static RUNAWAY: Expr = Add(&Number(1), &Call(&RUNAWAY, &Argument));

// The heap, and each thread's share of it.

const HEAP_PAIRS: usize = 4096;
const BUFFER_PAIRS: usize = 64;
/// The head of a pair that is free. It is no value.
const UNUSED: usize = 0;

/// A stop orders the threads' writes and the collector's, so all accesses are relaxed.
type Pair = [AtomicUsize; 2];

static HEAP: [Pair; HEAP_PAIRS] = [const { [const { AtomicUsize::new(UNUSED) }; 2] }; HEAP_PAIRS];
/// Never locked across a safepoint.
static FREE: Mutex<Vec<usize>> = Mutex::new(Vec::new());
static COLLECTIONS: AtomicUsize = AtomicUsize::new(0);

/// Free pairs that only one thread takes from. A collection takes them back.
#[derive(Default)]
struct Buffer {
    pairs: Vec<usize>,
    collections: usize,
}

thread_local!(static BUFFER: RefCell<Buffer> = RefCell::default());

impl Buffer {
    fn take(&mut self) -> Option<usize> {
        if self.pairs.is_empty() || self.collections != COLLECTIONS.load(Relaxed) {
            let mut free = FREE.lock().unwrap();
            let kept = free.len().saturating_sub(BUFFER_PAIRS);
            *self = Self { pairs: free.split_off(kept), collections: COLLECTIONS.load(Relaxed) };
        }
        self.pairs.pop()
    }
}

/// The pair that `word` points into, if any.
fn pair_at(word: usize) -> Option<usize> {
    let offset = word.wrapping_sub(HEAP.as_ptr() as usize);
    (word & 1 == 0 && offset < size_of_val(&HEAP)).then_some(offset / size_of::<Pair>())
}

fn cons(head: Value, tail: Value) -> Value {
    loop {
        if let Some(index) = BUFFER.with_borrow_mut(Buffer::take) {
            HEAP[index][0].store(head.0, Relaxed);
            HEAP[index][1].store(tail.0, Relaxed);
            // Or the optimiser might keep only the index, which the collector would not know.
            return black_box(Value(HEAP[index].as_ptr() as usize));
        }
        // Another thread may have its turn first.
        let is_full = || FREE.lock().unwrap().is_empty();
        stop(|| is_full().then(collect));
    }
}

fn stop<T>(f: impl FnOnce() -> T) -> T {
    stop_the_world(Duration::from_secs(60), f).expect("every thread polls")
}

// The collector.

/// With the world stopped, marks and sweeps. Returns how many pairs it kept, and how many it freed.
fn collect() -> (usize, usize) {
    let mut to_visit = Vec::new();
    // The collecting thread is among them, with the roots that it had when it stopped the others.
    for roots in rawthread::threads().iter().filter_map(|thread| thread.roots()) {
        // SAFETY: the world stays stopped until we return.
        to_visit.extend(unsafe { roots.words() }.filter_map(pair_at));
    }

    let mut is_marked = vec![false; HEAP_PAIRS];
    while let Some(index) = to_visit.pop() {
        let [head, tail] = HEAP[index].each_ref().map(|half| half.load(Relaxed));
        // A word may only look like a pointer, and so lead to a free pair.
        if head != UNUSED && !std::mem::replace(&mut is_marked[index], true) {
            to_visit.extend([head, tail].into_iter().filter_map(pair_at));
        }
    }

    let free: Vec<_> = (0..HEAP_PAIRS).filter(|&index| !is_marked[index]).collect();
    assert!(!free.is_empty(), "out of memory");
    let freed =
        free.iter().filter(|&&index| HEAP[index][0].swap(UNUSED, Relaxed) != UNUSED).count();
    let kept = HEAP_PAIRS - free.len();
    *FREE.lock().unwrap() = free;
    COLLECTIONS.fetch_add(1, Relaxed);
    (kept, freed)
}

// The interpreter.

fn eval(expr: &Expr, argument: Value) -> Value {
    // One poll serves both the collector and the yellow zone.
    checkpoint();
    let value = |expr| eval(expr, argument);
    match *expr {
        Number(number) => Value::of(number),
        Argument => argument,
        Add(left, right) => Value::of(value(left).number() + value(right).number()),
        Cons(head, tail) => cons(value(head), value(tail)),
        Head(list) => value(list).pair()[0],
        Tail(list) => value(list).pair()[1],
        If(test, then, _) if value(test) != Value::of(0) => value(then),
        If(_, _, otherwise) => value(otherwise),
        Call(function, operand) => eval(function, value(operand)),
    }
}

fn run(program: &Expr) -> Result<i64, &'static str> {
    overflow::catch(|| eval(program, Value::of(0)).number()).map_err(|_| "StackOverflowError")
}

// What a compiler for the language might generate.

static IS_LOOPING: AtomicBool = AtomicBool::new(false);

/// Keeps a value in one register and nowhere else, and polls until the thread is interrupted. The
/// value comes and goes with its bits inverted, so that no copy on the stack can stand in for it.
fn compiled_loop(mut inverted: usize) -> usize {
    /// Nothing may unwind into generated code.
    extern "C" fn goes_on() -> usize {
        IS_LOOPING.store(true, Relaxed);
        usize::from(try_checkpoint().is_ok() && !rawthread::interrupted())
    }
    // SAFETY: each follows the C calling convention, and declares what it changes.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!(
            "not r12", "2: call {}", "test rax, rax", "jnz 2b", "not r12",
            sym goes_on, inout("r12") inverted, clobber_abi("C"),
        );
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!(
            "mvn x20, x20", "2: bl {}", "cbnz x0, 2b", "mvn x20, x20",
            sym goes_on, inout("x20") inverted, clobber_abi("C"),
        );
    }
    inverted
}

fn thread(name: &str) -> Builder {
    Builder::new().name(name.to_owned()).stack_size(512 << 10)
}

/// Makes two lists, of which only a register holds the one and nothing the other. The main thread is
/// not attached, so its own variables do not count.
fn collect_beside_compiled_code() -> std::io::Result<()> {
    let (send, receive) = mpsc::channel();
    let compiled = thread("compiled").spawn(move || compiled_loop(receive.recv().unwrap()))?;
    let [list, _garbage] = [(); 2].map(|()| eval(&FROM_100, Value::of(0)));
    send.send(!list.0).unwrap();
    while !IS_LOOPING.load(Relaxed) {
        rawthread::yield_now();
    }
    let (kept, freed) = stop(collect);
    compiled.thread().interrupt();
    let sum = eval(&SUM, Value(!compiled.join().unwrap())).number();
    println!(
        "compiled: {kept} pairs kept and {freed} freed; the list in its register sums to {sum}"
    );
    Ok(())
}

fn main() -> std::io::Result<()> {
    rawthread::show_names_in_panics();
    *FREE.lock().unwrap() = (0..HEAP_PAIRS).collect();

    let idler = thread("idler").daemon(true).spawn(|| {
        loop {
            rawthread::park();
        }
    })?;
    collect_beside_compiled_code()?;
    for name in ["worker-1", "worker-2", "worker-3"] {
        thread(name).spawn(move || {
            println!("{name}: runaway() = {:?}", run(&RUNAWAY));
            let total: Result<i64, _> = (0..100).map(|_| run(&SUM_TO_100)).sum();
            println!("{name}: 100 times sum(countdown(100)) = {total:?}");
        })?;
    }
    rawthread::wait_for_non_daemons();
    println!("{} collections\n", COLLECTIONS.load(Relaxed));

    while idler.thread().state() != State::Parked {
        rawthread::yield_now();
    }
    print!("{}", rawthread::dump());
    Ok(())
}
