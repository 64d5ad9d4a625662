//! Two ways to count primes, so that each can check the other.

use core::ops::Range;

/// The primes among `numbers`.
pub fn count_by_division(numbers: Range<usize>) -> usize {
    numbers.filter(|&n| n >= 2 && (2..=n.isqrt()).all(|divisor| n % divisor != 0)).count()
}

/// The primes below the length of `crossed_out`, which starts all false.
pub fn count_by_sieve(crossed_out: &mut [bool]) -> usize {
    let mut count = 0;
    for n in 2..crossed_out.len() {
        if !crossed_out[n] {
            count += 1;
            crossed_out.iter_mut().step_by(n).for_each(|multiple| *multiple = true);
        }
    }
    count
}
