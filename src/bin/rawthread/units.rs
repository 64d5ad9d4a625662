//! Sizes, times and counts, as people write them.

use std::time::Duration;

/// `8 MiB`, `2052 KiB`, `2368 B`. Only a size with a decimal point is rounded.
pub fn size(bytes: u64) -> String {
    let units = [(1 << 40, "TiB"), (1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
    match units.into_iter().find(|&(unit, _)| bytes >= unit && bytes.is_multiple_of(unit)) {
        Some((unit, name)) => format!("{} {name}", bytes / unit),
        None if bytes < 16 << 10 => format!("{bytes} B"),
        None => format!("{:.1} KiB", bytes as f64 / 1024.0),
    }
}

/// `3.1 MiB`, `132 KiB`: a size to take in at a glance.
pub fn rough_size(bytes: u64) -> String {
    let units = [(1 << 40, "TiB"), (1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
    match units.into_iter().find(|&(unit, _)| bytes >= unit) {
        Some((unit, name)) if bytes < 100 * unit && !bytes.is_multiple_of(unit) => {
            format!("{:.1} {name}", bytes as f64 / unit as f64)
        }
        Some((unit, name)) => format!("{:.0} {name}", bytes as f64 / unit as f64),
        None => format!("{bytes} B"),
    }
}

/// [`time`], of the nanoseconds that a report has.
pub fn nanos(nanoseconds: u64) -> String {
    time(Duration::from_nanos(nanoseconds))
}

/// `12 µs`, `3.4 ms`, `1.25 s`.
pub fn time(time: Duration) -> String {
    match time.as_micros() {
        micros @ ..1_000 => format!("{micros} µs"),
        micros @ ..1_000_000 => format!("{:.1} ms", micros as f64 / 1e3),
        _ => format!("{:.2} s", time.as_secs_f64()),
    }
}

/// `12,345`.
pub fn thousands(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", thousands(number / 1000), number % 1000),
    }
}

/// `1 thread`, `2 threads`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Reads a size. `k`, `M` and `G` are powers of 1024.
pub fn parse_size(text: &str) -> Result<usize, String> {
    match parse_size::Config::new().with_binary().parse_size(text) {
        Ok(bytes) => Ok(bytes as usize),
        Err(error) => Err(format!("{error}; write a size such as 64k or \"8 MiB\"")),
    }
}

pub fn parse_stack_size(text: &str) -> Result<usize, String> {
    Some(parse_size(text)?).filter(|&bytes| bytes > 0).ok_or("a stack cannot be empty".to_owned())
}

/// Reads `500ms`, `1.5 s` or `2 min`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim().to_lowercase();
    let unit = if text.parse::<f64>().is_ok() { "s" } else { "" };
    humantime::parse_duration(&format!("{text}{unit}"))
        .map_err(|_| "write a time such as 500ms, 2s or 1.5min".to_owned())
}
