//! One thread's life: created, held at the gate, started, joined.

use std::io;

fn main() -> io::Result<()> {
    let waiting = rawthread::Builder::new().name("hello".to_owned()).create(|| {
        let me = rawthread::current();
        println!("running  tid {} is {}", me.tid(), me.state());
        6 * 7
    })?;

    // The kernel thread exists and sleeps on a futex. None of the closure has run.
    let thread = waiting.thread().clone();
    println!("created  tid {} is {}", thread.tid(), thread.state());

    let answer = waiting.start().join().expect("the closure does not panic");
    println!("joined   tid {} is {}, and returned {answer}", thread.tid(), thread.state());

    let stack = thread.stack_layout().expect("rawthread made its stack");
    println!("\nits stack, from the top (zones by {:?}):", stack.guard());
    for (part, range) in [
        ("signal stack", stack.signal_stack()),
        ("usable", stack.usable()),
        ("yellow zone", stack.yellow_zone()),
        ("red zone", stack.red_zone()),
    ] {
        println!("  {part:<12} {range:#x?} {:>5} KiB", range.len() / 1024);
    }
    Ok(())
}
