//! Shows the progress of a transfer: as a bar if nothing else is using the terminal, and otherwise
//! as occasional log lines.

use std::time::{Duration, Instant};

use ckptsync::Progress;
use ckptsync_store::display;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressState, ProgressStyle};
use parking_lot::Mutex;

use super::text::printable;
use super::{options, stderr};

const LINE_EVERY: Duration = Duration::from_secs(10);
/// A stalled transfer sends no updates, so the bar is redrawn on a timer to show the rate falling.
const REDRAW_EVERY: Duration = Duration::from_millis(200);

/// Small files are sent first, and give a misleading estimate of the rate.
const MIN_BYTES_FOR_ESTIMATE: u64 = 64 << 10;

/// The columns that are needed for the figures and a short bar.
const RESERVED_COLUMNS: usize = 56;

/// The program shows at most one transfer at a time.
static CURRENT: Mutex<Option<Transfer>> = Mutex::new(None);

struct Transfer {
    action: String,
    bar: ProgressBar,
    last_line: Instant,
}

/// A listener that shows a store's transfers, labelled with `verb`, such as `saving`.
pub(crate) fn progress_listener(verb: &'static str) -> impl Fn(&Progress) {
    move |now| show_progress(&format!("{verb} {}", now.name), now.done, now.total)
}

/// Shows that `action`, such as `saving checkpoint-500`, has moved `done` of `total` bytes.
pub(crate) fn show_progress(action: &str, done: u64, total: u64) {
    let mut slot = CURRENT.lock();
    let is_over = done >= total || stderr::has_trainer();
    slot.take_if(|current| is_over || current.action != action || done < current.bar.position());
    if is_over {
        return;
    }
    let current = slot.get_or_insert_with(|| Transfer::new(action, total));
    if current.bar.length() != Some(total) {
        current.bar.set_length(total);
    }
    current.bar.set_position(done);
    if current.last_line.elapsed() >= LINE_EVERY && current.bar.is_hidden() {
        current.last_line = Instant::now();
        let figures = figures(done, total, current.bar.elapsed());
        drop(slot);
        tracing::info!("{action}: {figures}");
    }
}

/// Removes the bar, even if its transfer did not finish.
pub(crate) fn end_progress() {
    CURRENT.lock().take();
}

/// Lets `print` write lines, and draws the bar again below them.
pub(super) fn above_bar<T>(print: impl FnOnce() -> T) -> T {
    match &*CURRENT.lock() {
        Some(current) => current.bar.suspend(print),
        None => print(),
    }
}

impl Transfer {
    fn new(action: &str, total: u64) -> Self {
        let target = match options::allows_bars() && stderr::is_own_terminal() {
            true => ProgressDrawTarget::stderr(),
            false => ProgressDrawTarget::hidden(),
        };
        let write_figures = |now: &ProgressState, text: &mut dyn std::fmt::Write| {
            let _ = text.write_str(&figures(now.pos(), now.len().unwrap_or(0), now.elapsed()));
        };
        let style = ProgressStyle::with_template("{msg} [{wide_bar}] {figures}")
            .expect("the template is well formed")
            .progress_chars("=> ")
            .with_key("figures", write_figures);
        let bar = ProgressBar::with_draw_target(Some(total), target)
            .with_style(style)
            .with_message(shortened(
                &printable(action),
                stderr::columns().unwrap_or(80),
            ));
        if !bar.is_hidden() {
            bar.enable_steady_tick(REDRAW_EVERY);
        }
        Self {
            action: action.to_owned(),
            bar,
            last_line: Instant::now(),
        }
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// Shortens `action` so that the bar fits on one row. Lightning's checkpoint names are long.
fn shortened(action: &str, columns: usize) -> String {
    let room = columns.saturating_sub(RESERVED_COLUMNS).max(12);
    match action.chars().count() > room {
        true => action.chars().take(room - 2).chain("..".chars()).collect(),
        false => action.to_owned(),
    }
}

/// The rate is the average since the start. A recent rate would jump around, because some uploads
/// report progress only in whole parts.
fn figures(done: u64, total: u64, elapsed: Duration) -> String {
    let amount = format!("{} of {}", display::size(done), display::size(total));
    let rate = done as f64 / elapsed.as_secs_f64();
    let left = (total.saturating_sub(done) as f64 / rate).ceil();
    match Duration::try_from_secs_f64(left) {
        Ok(left) if rate.is_finite() && done >= MIN_BYTES_FOR_ESTIMATE => {
            let (rate, left) = (display::size(rate as u64), display::span(left));
            format!("{amount}, {rate}/s, {left} left")
        }
        _ => amount,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_is_shortened_to_leave_room_for_the_bar() {
        let action = "saving epoch=12-step=4000-val_loss=0.51";
        assert_eq!(shortened(action, 80), "saving epoch=12-step=4..");
        assert_eq!(shortened(action, 120), action);
    }

    #[test]
    fn rate_and_time_left_appear_once_something_has_moved() {
        let second = Duration::from_secs(1);
        assert_eq!(figures(33, 1 << 30, second), "33 B of 1.0 GiB");
        assert_eq!(
            figures(1 << 20, 1 << 30, Duration::ZERO),
            "1.0 MiB of 1.0 GiB"
        );
        assert_eq!(
            figures(256 << 20, 1 << 30, 4 * second),
            "256.0 MiB of 1.0 GiB, 64.0 MiB/s, 12 s left"
        );
    }
}
