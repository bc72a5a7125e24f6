//! Draws a metric over the steps, as text.

use ckptsync_store::display;

const WIDTH: usize = 60;
const HEIGHT: usize = 8;

/// `points` are steps in ascending order, each with a finite value.
pub(super) fn draw(points: &[(u64, f64)]) -> String {
    let step = |point: Option<&(u64, f64)>| point.map_or(0, |it| it.0);
    let (first, last) = (step(points.first()), step(points.last()));
    let values = || points.iter().map(|it| it.1);
    let (low, high) = (
        values().fold(f64::MAX, f64::min),
        values().fold(f64::MIN, f64::max),
    );
    // A range of 0 gives NaN, which becomes the first cell.
    let cell = |part: f64, whole: f64, cells: usize| {
        ((part / whole * (cells - 1) as f64).round() as usize).min(cells - 1)
    };
    let mut rows = [[' '; WIDTH]; HEIGHT];
    for &(step, value) in points {
        let column = cell((step - first) as f64, (last - first) as f64, WIDTH);
        rows[cell(high - value, high - low, HEIGHT)][column] = '•';
    }
    let (top, bottom) = (display::number(high), display::number(low));
    let margin = top.len().max(bottom.len());
    let mut text = String::new();
    for (index, row) in rows.iter().enumerate() {
        let (label, axis) = match index {
            0 => (top.as_str(), '┤'),
            _ if index == HEIGHT - 1 && low < high => (bottom.as_str(), '┤'),
            _ => ("", '│'),
        };
        text += format!("{label:>margin$} {axis}{}", String::from_iter(row)).trim_end();
        text.push('\n');
    }
    let (first, last) = (format!("step {first}"), last.to_string());
    let room = WIDTH.saturating_sub(first.len());
    text + &format!(
        "{:margin$} └{}\n{:margin$}  {first}{last:>room$}",
        "",
        "─".repeat(WIDTH),
        ""
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_value_is_at_the_top_and_the_last_step_at_the_right() {
        let chart = draw(&[(10, 2.5), (20, 1.0), (30, 0.75)]);
        let lines = Vec::from_iter(chart.lines());
        assert_eq!(lines[0], " 2.5 ┤•");
        assert_eq!(lines[6], format!("     │{}•", " ".repeat(30)));
        assert_eq!(lines[7], format!("0.75 ┤{}•", " ".repeat(59)));
        assert_eq!(lines[9], format!("      step 10{}30", " ".repeat(51)));
    }

    #[test]
    fn equal_and_extreme_values_are_drawn() {
        for points in [[(5, 1.0), (5, 1.0)], [(0, f64::MIN), (u64::MAX, f64::MAX)]] {
            assert!(draw(&points).contains('•'));
        }
    }
}
