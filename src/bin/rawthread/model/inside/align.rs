//! Sets two sequences side by side.

/// The places in `left` and `right`, in order, with as many equal items paired as can be.
pub fn align<T: PartialEq>(left: &[T], right: &[T]) -> Vec<(Option<usize>, Option<usize>)> {
    // How many pairs there are from each two places on.
    let mut pairs = vec![vec![0_u32; right.len() + 1]; left.len() + 1];
    for (l, r) in (0..left.len()).rev().flat_map(|l| (0..right.len()).rev().map(move |r| (l, r))) {
        pairs[l][r] = match left[l] == right[r] {
            true => pairs[l + 1][r + 1] + 1,
            false => pairs[l + 1][r].max(pairs[l][r + 1]),
        };
    }
    let (mut l, mut r, mut rows) = (0, 0, Vec::new());
    while l < left.len() || r < right.len() {
        let (takes_left, takes_right) = match (left.get(l), right.get(r)) {
            (Some(one), Some(other)) if one == other => (true, true),
            (Some(_), Some(_)) => {
                (pairs[l + 1][r] >= pairs[l][r + 1], pairs[l + 1][r] < pairs[l][r + 1])
            }
            (one, other) => (one.is_some(), other.is_some()),
        };
        rows.push((takes_left.then_some(l), takes_right.then_some(r)));
        (l, r) = (l + usize::from(takes_left), r + usize::from(takes_right));
    }
    rows
}
