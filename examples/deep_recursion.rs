//! A recursive-descent parser that survives any input, with no depth limit of its own.

use std::iter::Peekable;
use std::str::Chars;

use rawthread::{checkpoint, overflow, stack};

/// `list = "[" list* "]"`. Returns the depth of the deepest list.
fn list(input: &mut Peekable<Chars<'_>>) -> Result<usize, &'static str> {
    // The only line that knows of the stack. In the yellow zone, it unwinds to `catch`.
    checkpoint();
    input.next_if_eq(&'[').ok_or("expected [")?;
    let mut deepest = 0;
    while input.next_if_eq(&']').is_none() {
        deepest = deepest.max(list(input)?);
    }
    Ok(deepest + 1)
}

fn parse(text: &str) -> String {
    match overflow::catch(|| list(&mut text.chars().peekable())) {
        Ok(Ok(depth)) => format!("depth {depth}"),
        Ok(Err(mistake)) => mistake.to_owned(),
        Err(_) => "too deep".to_owned(),
    }
}

fn main() {
    let parser = rawthread::spawn(|| {
        let tid = rawthread::current().tid();
        for text in ["[[][[]]]", &"[".repeat(1_000_000), "[[[[]]][]]"] {
            let outcome = parse(text);
            let used = stack::high_water_mark().unwrap_or_default() / 1024;
            println!(
                "tid {tid}: {:>7} characters: {outcome:<8} (stack peak {used} KiB)",
                text.len()
            );
        }
    });
    parser.join().expect("every overflow is caught");
}
