//! Sizes, transfers and metrics as every message writes them.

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_short_and_small_ones_do_not_become_zero() {
        let texts = [1.843_219, 500.0, 0.0, 3e-5, f64::NAN].map(number);
        assert_eq!(texts, ["1.8432", "500", "0", "3.000e-5", "NaN"]);
    }
}
