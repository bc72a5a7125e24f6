//! The report's Markdown.

use crate::chart::Panel;

/// One section's results. Each piece is printed at once, and kept for the docs.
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
        let paragraph = paragraph.as_ref();
        if !paragraph.is_empty() {
            println!("\n{paragraph}");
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

    pub fn targets(&mut self, targets: impl IntoIterator<Item = Target>) {
        self.text(ceilings(&Vec::from_iter(targets)));
    }

    /// Figures that should reach a limit: what each is, its value, and the limit.
    pub fn floors(&mut self, floors: impl IntoIterator<Item = (String, f64, f64)>) {
        let rows = floors.into_iter().map(|(what, measured, at_least)| {
            [
                what,
                format!("{measured:.1}"),
                at_least.to_string(),
                verdict(measured >= at_least),
            ]
        });
        self.table(["ckptsync", "Measured", "Target, at least", ""], rows);
    }

    /// Keeps shell lines for [`Self::finish`].
    pub fn commands(&mut self, script: String) {
        if !self.scripts.contains(&script) {
            self.scripts.push(script);
        }
    }

    pub fn panel(&mut self, title: &str, bars: Vec<(String, f64)>) {
        let title = title.to_owned();
        self.panels.push(Panel { title, bars });
    }

    pub fn finish(&mut self) {
        if !self.scripts.is_empty() {
            let scripts = self.scripts.join("\n");
            self.text(format!(
                "<details><summary>Commands</summary>\n\n```sh\n{scripts}```\n\n</details>"
            ));
        }
    }

    pub fn markdown(&self) -> &str {
        &self.markdown
    }

    pub fn panels(&self) -> &[Panel] {
        &self.panels
    }
}

/// Empty if there are no rows.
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

fn ceilings(targets: &[Target]) -> String {
    let rows = targets.iter().map(|target| {
        [
            target.what.clone(),
            format!("{:.3}", target.measured),
            target.at_most.to_string(),
            verdict(target.measured <= target.at_most),
        ]
    });
    table(["ckptsync", "Measured", "Target, at most", ""], rows)
}

fn verdict(is_met: bool) -> String {
    if is_met { "met" } else { "**missed**" }.to_owned()
}
