//! What the names of a pool's threads have in common.

/// A name without its numbers, which is the same for `pool-1-thread-7` and `pool-2-thread-12`.
pub fn shape(name: &str) -> String {
    pieces(name).map(|(piece, is_number)| if is_number { "*" } else { piece }).collect()
}

/// `http-8080-exec-*`: `names` with a star for each number that is not the same in all. `None` if
/// they differ in more than their numbers.
pub fn pattern<'a>(mut names: impl Iterator<Item = &'a str>) -> Option<String> {
    let mut common: Vec<_> = pieces(names.next()?).collect();
    for name in names {
        let mut others = pieces(name);
        for (piece, is_number) in &mut common {
            match others.next()? {
                (other, _) if other == *piece => {}
                (_, true) if *is_number => *piece = "*",
                _ => return None,
            }
        }
        others.next().is_none().then_some(())?;
    }
    Some(common.into_iter().map(|(piece, _)| piece).collect())
}

/// Each with whether it is a number: a run of digits, or a whole word such as `7f3a9c`.
fn pieces(name: &str) -> impl Iterator<Item = (&str, bool)> {
    let words = runs(name, |it| it.is_ascii_alphanumeric());
    words.flat_map(|word| {
        let digits = word.strip_prefix("0x").unwrap_or(word);
        // A short one needs a letter after a digit, or it could be a name such as `db1`.
        let is_mixed = digits.trim_start_matches(char::is_alphabetic).contains(char::is_alphabetic);
        let is_id = digits.bytes().all(|it| it.is_ascii_hexdigit())
            && digits.len() >= if is_mixed { 4 } else { 8 };
        let is_digit = move |it: char| is_id || it.is_ascii_digit();
        runs(word, is_digit).map(move |piece| (piece, piece.starts_with(is_digit)))
    })
}

/// Cuts `text` wherever `test` changes its answer.
fn runs(mut text: &str, test: impl Fn(char) -> bool) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let first = test(text.chars().next()?);
        let run;
        (run, text) = text.split_at(text.find(|it| test(it) != first).unwrap_or(text.len()));
        Some(run)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_numbers_that_differ_become_stars() {
        let common = |names: &[&str]| pattern(names.iter().copied());
        let exec = ["http-8080-exec-9", "http-8080-exec-10"];
        assert_eq!(common(&exec).unwrap(), "http-8080-exec-*");
        assert_eq!(common(&["Thread-1 (poll)", "Thread-22 (poll)"]).unwrap(), "Thread-* (poll)");
        assert_eq!(common(&["conn 7f3a9c", "conn 00e1b2", "conn 123456"]).unwrap(), "conn *");
        assert_eq!(common(&["db0", "db1300"]).unwrap(), "db*");
        assert_eq!(common(&["é-1"]).unwrap(), "é-1");
        for unlike in [["io-1", "db-1"], ["io-1", "io-1-x"], ["io-1-x", "io-1"], ["face", "feed"]] {
            assert_eq!(common(&unlike), None);
            assert_ne!(shape(unlike[0]), shape(unlike[1]));
        }
        assert_eq!(shape(exec[0]), shape(exec[1]));
    }
}
