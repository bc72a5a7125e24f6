//! The chart: small panels of bars, as an SVG that also holds its figures.

use serde::{Deserialize, Serialize};

const COLUMNS: usize = 3;
const PANEL_WIDTH: usize = 330;
const PANEL_HEIGHT: usize = 150;
const ROW_HEIGHT: usize = 18;
const LABEL_WIDTH: usize = 115;
const LONGEST_BAR: f64 = 160.0;
const TOP: usize = 34;

#[derive(Clone, Deserialize, Serialize)]
pub struct Panel {
    pub title: String,
    pub bars: Vec<(String, f64)>,
}

/// Reads back the panels of a chart that [`draw`] made, so that one section can be measured again alone.
pub fn panels_of(svg: &str) -> Option<Vec<Panel>> {
    let figures = svg.split_once("<metadata>")?.1.split_once("</metadata>")?.0;
    serde_json::from_str(figures).ok()
}

pub fn draw(panels: &[Panel]) -> String {
    let width = COLUMNS * PANEL_WIDTH;
    let height = TOP + panels.len().div_ceil(COLUMNS) * PANEL_HEIGHT;
    let figures = serde_json::to_string(panels).expect("plain data");
    let drawn: String = panels.iter().enumerate().map(draw_panel).collect();
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="11" fill="#222">
<metadata>{figures}</metadata>
<rect width="{width}" height="{height}" fill="#fff"/>
<text x="10" y="20" font-size="13">Shorter is better. Each peer is shown at its best setting, and each panel has its own scale.</text>
{drawn}</svg>
"##
    )
}

fn draw_panel((index, Panel { title, bars }): (usize, &Panel)) -> String {
    let (x, y) = (
        index % COLUMNS * PANEL_WIDTH,
        TOP + index / COLUMNS * PANEL_HEIGHT,
    );
    let largest = bars
        .iter()
        .map(|(_, value)| *value)
        .fold(f64::MIN_POSITIVE, f64::max);
    let draw_bar = |(row, (label, value)): (usize, &(String, f64))| {
        let (top, length) = (24 + row * ROW_HEIGHT, value / largest * LONGEST_BAR);
        let (baseline, end) = (top + 11, LABEL_WIDTH as f64 + length + 4.0);
        let colour = if label.starts_with("ckptsync") {
            "#1f6feb"
        } else {
            "#b0b7c0"
        };
        format!(
            r#"<text x="10" y="{baseline}">{label}</text><rect x="{LABEL_WIDTH}" y="{top}" width="{length:.1}" height="14" fill="{colour}"/><text x="{end:.1}" y="{baseline}">{value:.2}</text>
"#
        )
    };
    let bars: String = bars.iter().enumerate().map(draw_bar).collect();
    format!(
        r#"<g transform="translate({x} {y})"><text x="10" y="16" font-weight="bold">{title}</text>
{bars}</g>
"#
    )
}
