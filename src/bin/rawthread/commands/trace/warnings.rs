//! Says what a report lacks, why, and what to do about it.

use crate::event::Gap;
use crate::model::Recording;
use crate::report::ThreadReport;
use crate::units::{count, rough_size};

/// For `found`, whose threads have been taken out as `threads`.
pub fn warnings(found: &Recording, threads: &[ThreadReport]) -> Vec<String> {
    let mut warnings = Vec::new();
    for gap in &found.gaps {
        let sentence = match gap {
            Gap::Foreign => {
                "A 32-bit program ran. Its calls are not decoded, so its threads are only counted."
            }
            Gap::Unreadable => {
                "A process could not be read, because it is not dumpable. Its threads are only \
                 counted, and a failed creation is not seen. Tracing as root shows them."
            }
            Gap::SmallStacks => {
                "A process has large thread-locals, so glibc may have refused it a small stack \
                 unseen. To see that takes perf_event_open (as root, or with \
                 kernel.perf_event_paranoid at most 2), for up to 64 threads and 4 refusals in a row."
            }
            Gap::NearLimit if found.failures.is_empty() => {
                "A process came near a limit on threads or memory while its calls were not \
                 followed, so a creation may have been refused unseen. --calls would show it."
            }
            Gap::Filtered if found.failures.is_empty() && threads.is_empty() => {
                "A process has a seccomp filter, and not all its calls were followed, so the filter \
                 may have refused a thread unseen. --calls would show it."
            }
            Gap::NearLimit | Gap::Filtered => continue,
        };
        warnings.push(sentence.to_owned());
    }
    warnings.extend(unjoined(threads));
    if let released @ 1.. = threads.iter().filter(|it| it.released).count() {
        warnings.push(format!(
            "Released: {} did not leak, but whether by a join or a detach is unknown.",
            count(released as u64, "thread")
        ));
    }
    if found.main_threads.iter().any(|it| !it.is_watched) || threads.iter().any(|it| !it.watched) {
        warnings.push(
            "For speed, not every call was followed, so steps or a refusal may be missing. --calls has all."
                .to_owned(),
        );
    }
    if let others @ 1.. = found.crashes.len().saturating_sub(1) {
        warnings.push(format!("Other processes that crashed: {others}."));
    }
    warnings
}

fn unjoined(threads: &[ThreadReport]) -> Option<String> {
    let sizes = threads.iter().filter(|it| it.unjoined).map(|it| it.stack_size.unwrap_or(0));
    let (number, bytes) = sizes.fold((0, 0u64), |(n, sum), size| (n + 1, sum.saturating_add(size)));
    (number > 0).then(|| {
        format!(
            "Ended and not yet joined: {}, holding {} of stack. That is a leak unless the \
             process, which runs on, joins or detaches each later.",
            count(number, "thread"),
            rough_size(bytes)
        )
    })
}
