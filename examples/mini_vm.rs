//! A tiny interpreter with the threading of a real one. Its threads allocate from buffers of their
//! own, stop at a safepoint for a collection, throw on stack overflow, and can be dumped.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rawthread::{Builder, State, checkpoint, overflow, stop_the_world};

// The language: numbers, lists, and functions of one argument.

#[derive(Clone, Copy, Debug, PartialEq)]
enum Value {
    Number(i64),
    /// An index into the heap. The empty list is the number 0.
    Pair(usize),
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
static SUM_TO_100: Expr = Call(&SUM, &Call(&COUNTDOWN, &Number(100)));
static RUNAWAY: Expr = Add(&Number(1), &Call(&RUNAWAY, &Argument));

// The heap, and each thread's share of it.

const HEAP_PAIRS: usize = 2048;
const BUFFER_PAIRS: usize = 64;

static HEAP: [Mutex<[Value; 2]>; HEAP_PAIRS] =
    [const { Mutex::new([Value::Number(0); 2]) }; HEAP_PAIRS];
static FREE: Mutex<Vec<usize>> = Mutex::new(Vec::new());
static MUTATORS: Mutex<Vec<Arc<Mutex<Mutator>>>> = Mutex::new(Vec::new());
static COLLECTIONS: AtomicUsize = AtomicUsize::new(0);

/// What the collector must know of a thread. It is never locked across a safepoint.
#[derive(Default)]
struct Mutator {
    /// Every value that the thread still needs.
    roots: Vec<Value>,
    /// Free pairs that only this thread takes from.
    buffer: Vec<usize>,
}

thread_local!(static OWN: Arc<Mutex<Mutator>> = Arc::default());

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no lock is held across a checkpoint")
}

fn own<T>(f: impl FnOnce(&mut Mutator) -> T) -> T {
    OWN.with(|own| f(&mut lock(own)))
}

fn allocate() -> usize {
    loop {
        if let Some(pair) = own(|own| own.buffer.pop()) {
            return pair;
        }
        if !refill_buffer() {
            let stopped = stop_the_world(Duration::from_secs(60), collect);
            stopped.expect("every thread polls");
        }
    }
}

fn refill_buffer() -> bool {
    let mut free = lock(&FREE);
    let kept = free.len().saturating_sub(BUFFER_PAIRS);
    own(|own| {
        own.buffer.extend(free.drain(kept..));
        !own.buffer.is_empty()
    })
}

/// Marks and sweeps. The world is stopped, so every value in use is among some thread's roots.
fn collect() {
    if !lock(&FREE).is_empty() {
        return; // Another thread had its turn first.
    }
    let mut in_use = [false; HEAP_PAIRS];
    let mut to_visit = Vec::new();
    for mutator in lock(&MUTATORS).iter() {
        let mut mutator = lock(mutator);
        mutator.buffer.clear();
        to_visit.extend(&mutator.roots);
    }
    while let Some(value) = to_visit.pop() {
        if let Value::Pair(pair) = value
            && !std::mem::replace(&mut in_use[pair], true)
        {
            to_visit.extend(*lock(&HEAP[pair]));
        }
    }
    *lock(&FREE) = (0..HEAP_PAIRS).filter(|&pair| !in_use[pair]).collect();
    assert!(!lock(&FREE).is_empty(), "out of memory");
    COLLECTIONS.fetch_add(1, Relaxed);
}

// The interpreter.

/// Keeps a value alive, until it is dropped: by a return, or by an overflow's unwinding.
struct Root(Value);

impl Root {
    fn new(value: Value) -> Self {
        own(|own| own.roots.push(value));
        Self(value)
    }
}

impl Drop for Root {
    fn drop(&mut self) {
        own(|own| own.roots.pop());
    }
}

/// The result is not rooted: the caller does that before its next safepoint.
fn eval(expr: &Expr, argument: Value) -> Value {
    // One poll serves both the collector and the yellow zone.
    checkpoint();
    let number = |expr| match eval(expr, argument) {
        Value::Number(number) => number,
        Value::Pair(_) => panic!("a pair is not a number"),
    };
    let pair = |expr| match eval(expr, argument) {
        Value::Pair(pair) => *lock(&HEAP[pair]),
        Value::Number(_) => panic!("a number is not a pair"),
    };
    match *expr {
        Number(number) => Value::Number(number),
        Argument => argument,
        Add(left, right) => Value::Number(number(left) + number(right)),
        Head(list) => pair(list)[0],
        Tail(list) => pair(list)[1],
        If(test, then, _) if eval(test, argument) != Value::Number(0) => eval(then, argument),
        If(_, _, otherwise) => eval(otherwise, argument),
        Call(function, operand) => eval(function, Root::new(eval(operand, argument)).0),
        Cons(head, tail) => {
            let head = Root::new(eval(head, argument));
            let tail = Root::new(eval(tail, argument));
            let pair = allocate();
            *lock(&HEAP[pair]) = [head.0, tail.0];
            Value::Pair(pair)
        }
    }
}

fn run(program: &Expr) -> Result<i64, &'static str> {
    match overflow::catch(|| eval(program, Value::Number(0))) {
        Ok(Value::Number(number)) => Ok(number),
        Ok(Value::Pair(_)) => Err("TypeError"),
        Err(_) => Err("StackOverflowError"),
    }
}

fn main() -> std::io::Result<()> {
    *lock(&FREE) = (0..HEAP_PAIRS).collect();
    rawthread::add_hooks(
        || OWN.with(|own| lock(&MUTATORS).push(Arc::clone(own))),
        || OWN.with(|own| lock(&MUTATORS).retain(|other| !Arc::ptr_eq(other, own))),
    );
    let thread = |name: &str| Builder::new().name(name.to_owned()).stack_size(512 << 10);

    let idler = thread("idler").daemon(true).spawn(|| {
        loop {
            rawthread::park();
        }
    })?;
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
