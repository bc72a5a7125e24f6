//! Writes a scenario's figures into `docs/benchmark.md` and its chart.

use std::collections::BTreeSet;
use std::fs;

use integration_tests::tools::in_checkout;

use crate::chart::{self, Panel};
use crate::report::Report;

/// Replaces the scenario's figures, its commands, and the chart's panels that have the same titles.
pub fn update(scenario: &str, report: &Report) {
    let path = in_checkout("docs/benchmark.md");
    let page = fs::read_to_string(&path).expect("the benchmark's page");
    let page = replace_section(&page, scenario, |_| report.markdown().to_owned());
    let page = replace_section(&page, "commands", |old| {
        merge_commands(old, scenario, report.scripts())
    });
    fs::write(path, page).expect("a page that can be written");
    if !report.panels().is_empty() {
        update_chart(report.panels());
    }
}

/// Replaces the text between `<!-- NAME -->` and `<!-- /NAME -->` with what `new` makes of it.
fn replace_section(page: &str, name: &str, new: impl FnOnce(&str) -> String) -> String {
    let (open, close) = (format!("<!-- {name} -->"), format!("<!-- /{name} -->"));
    let parts = page
        .split_once(&open)
        .and_then(|(before, rest)| Some((before, rest.split_once(&close)?)));
    let (before, (old, after)) = parts.unwrap_or_else(|| panic!("the page has no {open}"));
    format!("{before}{open}\n{}\n{close}{after}", new(old))
}

/// Records in the list of commands that `scenario` ran exactly `scripts`.
///
/// Most scenarios run the same commands, so the page shows each script once, below a comment that
/// names the scenarios which use it.
fn merge_commands(old: &str, scenario: &str, scripts: &[String]) -> String {
    let old = old
        .trim()
        .trim_start_matches("```sh")
        .trim_end_matches("```");
    let mut entries: Vec<(BTreeSet<&str>, &str)> = old
        .split("\n\n")
        .filter_map(|entry| entry.trim().strip_prefix("# ")?.split_once('\n'))
        .map(|(users, script)| (users.split(", ").collect(), script))
        .collect();
    for (users, _) in &mut entries {
        users.remove(scenario);
    }
    for script in scripts.iter().map(|script| script.trim()) {
        match entries.iter_mut().find(|(_, known)| *known == script) {
            Some((users, _)) => users.extend([scenario]),
            None => entries.push((BTreeSet::from([scenario]), script)),
        }
    }
    let entries: Vec<_> = entries
        .into_iter()
        .filter(|(users, _)| !users.is_empty())
        .map(|(users, script)| format!("# {}\n{script}\n", Vec::from_iter(users).join(", ")))
        .collect();
    format!("\n```sh\n{}```\n", entries.join("\n"))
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
