//! Puts a section's figures into `docs/benchmark.md` and its chart.

use std::fs;

use integration_tests::tools::in_checkout;

use crate::chart::{self, Panel};
use crate::report::Report;

/// Replaces what is between `<!-- NAME -->` and `<!-- /NAME -->`, and the panels of the same titles.
pub fn update(name: &str, report: &Report) {
    let path = in_checkout("docs/benchmark.md");
    let page = fs::read_to_string(&path).expect("the benchmark's page");
    let (open, close) = (format!("<!-- {name} -->"), format!("<!-- /{name} -->"));
    let around = page.split_once(&open).zip(page.split_once(&close));
    let ((before, _), (_, after)) = around.unwrap_or_else(|| panic!("the page has no {open}"));
    let page = format!("{before}{open}\n{}\n{close}{after}", report.markdown());
    fs::write(path, page).expect("a page that can be written");
    if !report.panels().is_empty() {
        update_chart(report.panels());
    }
}

fn update_chart(measured: &[Panel]) {
    let path = in_checkout("docs/benchmark.svg");
    let svg = fs::read_to_string(&path).unwrap_or_default();
    let mut panels = chart::panels_of(&svg).unwrap_or_default();
    for panel in measured {
        match panels.iter_mut().find(|known| known.title == panel.title) {
            Some(known) => known.clone_from(panel),
            None => panels.push(panel.clone()),
        }
    }
    fs::write(path, chart::draw(&panels)).expect("a chart that can be written");
}
