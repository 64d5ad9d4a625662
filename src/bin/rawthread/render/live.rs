//! A line for each start, end and failure, as it happens.

use super::frames;
use super::table::UNKNOWN;
use super::threads::label;
use crate::event::{Bound, signal_name};
use crate::model::{News, Notice, Origin};
use crate::report::Builder;
use crate::terminal::{BAD, BOLD, FAINT, GOOD, paint};
use crate::units::{rough_size, time};

pub fn line(notice: &Notice, builder: &mut Builder) -> String {
    let routine =
        |origin: &Origin| origin.start_routine.as_deref().map_or(UNKNOWN.to_owned(), frames::short);
    let who = |name: Option<&String>| label(notice.tid, name.map(|name| &**name));
    let (style, word, text, place) = match &notice.news {
        News::Found { name, origin } => {
            (BOLD, "found", format!("{}, in {}", who(name.as_ref()), routine(origin)), None)
        }
        News::Started { creator, origin } => {
            let text = format!("{}, in {}, by {creator}", who(None), routine(origin));
            (GOOD, "start", text, Some(&origin.created_at))
        }
        News::Ended { name, lifetime, stack_used, by_itself } => {
            let how = if *by_itself { "" } else { ", with its process" };
            let stack = stack_used.map(|used| {
                format!(
                    ", having used {}{} of stack",
                    Bound::prefix(used.bound),
                    rough_size(used.bytes)
                )
            });
            let text = format!("{}, after {}{how}", who(name.as_ref()), time(*lifetime));
            (BOLD, "end", text + &stack.unwrap_or_default(), None)
        }
        News::Failed(failure) => {
            let told = builder.failure(failure, None);
            let limit = told.limit.map(|limit| format!(" ({})", limit.trim_end_matches('.')));
            let text = format!("{} from {}{}", told.errno, told.call, limit.unwrap_or_default());
            (BAD, "failed", format!("{text}, by {}", notice.tid), Some(&failure.created_at))
        }
        News::Crashed(crash) => {
            let overflow = if crash.is_overflow { ", a stack overflow" } else { "" };
            let signal = signal_name(crash.first_signal);
            (
                BAD,
                "crash",
                format!("{}, by {signal}{overflow}", who(crash.name.as_ref())),
                Some(&crash.frames),
            )
        }
    };
    let place =
        place.and_then(|it| Some(format!(" at {}", frames::short(frames::place(it).first()?))));
    let at = paint(FAINT, format_args!("{:10.6}", notice.at.as_secs_f64()));
    format!("{at}  {}  {text}{}", paint(style, format_args!("{word:6}")), place.unwrap_or_default())
}
