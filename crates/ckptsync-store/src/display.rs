//! Formats sizes, transfers and metrics, so that all messages show them in the same way.

use std::time::Duration;

use bytesize::ByteSize;

use crate::Metrics;

/// `1.2 GiB`
pub fn size(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string()
}

/// `1.2 GiB in 3.1 s`
pub fn transfer(bytes: u64, elapsed: Duration) -> String {
    format!("{} in {:.1} s", size(bytes), elapsed.as_secs_f64())
}

/// `cause (hint)`, for a message that must fit on one line.
pub fn with_hint(error: &ckptsync_core::Error) -> String {
    match error.hint() {
        Some(hint) => format!("{error} ({hint})"),
        None => error.to_string(),
    }
}

/// `45 s`, `12 min`, `3 h` or `9 d`, rounded down.
pub fn span(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ 120..7_200 => format!("{} min", seconds / 60),
        seconds @ 7_200..172_800 => format!("{} h", seconds / 3_600),
        seconds => format!("{} d", seconds / 86_400),
    }
}

/// `accuracy 0.9312, lr 3.000e-5`
pub fn metrics(metrics: &Metrics) -> String {
    let pairs = metrics
        .iter()
        .map(|(name, &value)| format!("{name} {}", number(value)));
    pairs.collect::<Vec<_>>().join(", ")
}

/// A metric's value, short enough for a log line.
pub fn number(value: f64) -> String {
    if value.is_normal() && !(1e-3..1e9).contains(&value.abs()) {
        return format!("{value:.3e}");
    }
    ((value * 1e4).round() / 1e4).to_string()
}

/// The first of `items`, and how many more there are: "a.log and 2 more". `None` if there is none.
pub fn first_and_more(mut items: impl Iterator<Item = impl std::fmt::Display>) -> Option<String> {
    let first = items.next()?;
    Some(match items.count() {
        0 => first.to_string(),
        more => format!("{first} and {more} more"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_switches_to_the_next_unit_once_it_reaches_two_of_them() {
        let texts = [119, 120, 7_199, 7_200, 172_800].map(|time| span(Duration::from_secs(time)));
        assert_eq!(texts, ["119 s", "2 min", "119 min", "2 h", "2 d"]);
    }

    #[test]
    fn numbers_are_short_and_small_ones_do_not_become_zero() {
        let texts = [1.843_219, 500.0, 0.0, 3e-5, f64::NAN].map(number);
        assert_eq!(texts, ["1.8432", "500", "0", "3.000e-5", "NaN"]);
    }
}
