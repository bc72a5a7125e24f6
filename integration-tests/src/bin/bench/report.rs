//! Prints a scenario's results as Markdown, and collects the part of them that the docs show.

use crate::chart::Panel;

/// One scenario's results. Text and tables are printed at once, and kept for the docs. Our targets
/// are only printed, because they mean nothing to a user.
#[derive(Default)]
pub struct Report {
    markdown: String,
    scripts: Vec<String>,
    panels: Vec<Panel>,
}

/// A figure that should not exceed a limit.
pub struct Target {
    pub what: String,
    pub measured: f64,
    pub at_most: f64,
}

impl Report {
    pub fn text(&mut self, paragraph: impl AsRef<str>) {
        print(paragraph.as_ref());
        self.keep(paragraph.as_ref());
    }

    fn keep(&mut self, paragraph: &str) {
        if !paragraph.is_empty() {
            self.markdown += &format!("\n{paragraph}\n");
        }
    }

    pub fn table<const N: usize>(
        &mut self,
        header: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        self.text(table(header, rows));
    }

    /// Prints how the figures compare with their targets.
    pub fn targets(&self, targets: impl IntoIterator<Item = Target>) {
        let rows = targets.into_iter().map(|target| {
            [
                target.what,
                format!("{:.4}", target.measured),
                target.at_most.to_string(),
                verdict(target.measured <= target.at_most),
            ]
        });
        print(&table(
            ["ckptsync", "Measured", "Target, at most", ""],
            rows,
        ));
    }

    /// Like [`Self::targets`], for figures that should reach a minimum. Each item is a figure's
    /// name, its value and the minimum.
    pub fn minimum_targets(&self, targets: impl IntoIterator<Item = (String, f64, f64)>) {
        let rows = targets.into_iter().map(|(what, measured, at_least)| {
            [
                what,
                format!("{measured:.1}"),
                at_least.to_string(),
                verdict(measured >= at_least),
            ]
        });
        print(&table(
            ["ckptsync", "Measured", "Target, at least", ""],
            rows,
        ));
    }

    /// Like [`Self::targets`], for figures that are in no other table. The docs get their values.
    pub fn figures(&mut self, targets: impl IntoIterator<Item = Target>) {
        let targets = Vec::from_iter(targets);
        let row = |target: &Target| [target.what.clone(), format!("{:.3}", target.measured)];
        self.keep(&table(["ckptsync", "Measured"], targets.iter().map(row)));
        self.targets(targets);
    }

    /// Records the shell commands of one tool. They must not contain an empty line.
    pub fn commands(&mut self, script: String) {
        if !self.scripts.contains(&script) {
            self.scripts.push(script);
        }
    }

    pub fn panel(&mut self, title: &str, bars: Vec<(String, f64)>) {
        let title = title.to_owned();
        self.panels.push(Panel { title, bars });
    }

    pub fn print_commands(&self) {
        if !self.scripts.is_empty() {
            print(&format!("```sh\n{}```", self.scripts.join("\n")));
        }
    }

    pub fn scripts(&self) -> &[String] {
        &self.scripts
    }

    pub fn markdown(&self) -> &str {
        &self.markdown
    }

    pub fn panels(&self) -> &[Panel] {
        &self.panels
    }
}

/// A Markdown table, or an empty string if there are no rows.
fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: String = rows
        .into_iter()
        .map(|row| format!("\n| {} |", row.join(" | ")))
        .collect();
    if rows.is_empty() {
        return rows;
    }
    format!("| {} |\n|{}{rows}", header.join(" | "), "---|".repeat(N))
}

fn print(paragraph: &str) {
    if !paragraph.is_empty() {
        println!("\n{paragraph}");
    }
}

fn verdict(is_met: bool) -> String {
    if is_met { "met" } else { "**missed**" }.to_owned()
}
