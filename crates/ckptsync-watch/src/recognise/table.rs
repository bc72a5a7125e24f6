//! The table of layouts: the rows in `layouts.toml`, and those that the user adds.

use std::sync::LazyLock;

use ckptsync_core::{Config, Result, text_file};
use serde::Deserialize;

use super::patterns::Patterns;
use super::row::Row;

static BUILT_IN: LazyLock<Table> = LazyLock::new(|| {
    let file: File = text_file::parse_toml(include_str!("layouts.toml"), "the built-in layouts")
        .expect("every test of this crate reads the built-in layouts");
    Table(&[]).after(file.layouts)
});

#[derive(Deserialize)]
struct File {
    #[serde(default)]
    layouts: Vec<Row>,
}

/// The rows that tell which names are checkpoints. The first that matches wins.
#[derive(Clone, Copy, Debug)]
pub struct Table(&'static [&'static Row]);

impl Default for Table {
    fn default() -> Self {
        *BUILT_IN
    }
}

impl Table {
    /// The `[[layouts]]` of `config`, followed by the built-in rows. They are never freed, so call
    /// this once in a process.
    pub fn with_rows_of(config: &Config) -> Result<Self> {
        Ok(Self::default().after(config.read_as::<File>()?.layouts))
    }

    fn after(self, rows: Vec<Row>) -> Self {
        let rows: &'static [Row] = rows.leak();
        Self(Vec::from_iter(rows.iter().chain(self.rows())).leak())
    }

    pub(crate) fn rows(self) -> impl Iterator<Item = &'static Row> {
        self.0.iter().copied()
    }

    /// The row of a checkpoint that no known framework wrote.
    pub(crate) fn plain() -> &'static Row {
        BUILT_IN.0[BUILT_IN.0.len() - 1]
    }

    /// The row for the folder `name`, which directly holds `children`.
    pub(crate) fn of_folder(self, name: &str, children: &[&str]) -> Option<&'static Row> {
        self.rows().find(|row| {
            let named = row.folders.matches(name);
            if row.contains.is_empty() {
                return named;
            }
            (named || row.folders.is_empty()) && children.iter().any(|it| row.contains.matches(it))
        })
    }

    /// The row for files called `name`.
    pub(crate) fn of_file(self, name: &str) -> Option<&'static Row> {
        self.rows().find(|row| row.files.matches(name))
    }

    /// Whether any row has `name` under the key that `key` picks.
    pub(crate) fn lists(self, key: fn(&Row) -> &Patterns, name: &str) -> bool {
        self.rows().any(|row| key(row).matches(name))
    }

    /// Whether a file called `name` shows that its folder is a checkpoint, whatever the folder is
    /// called.
    pub(crate) fn identifies_its_folder(self, name: &str) -> bool {
        let mut rows = self.rows();
        rows.any(|row| row.folders.is_empty() && row.contains.matches(name))
    }

    /// Whether the file `name` is a whole checkpoint, even if another file has the same number.
    pub(crate) fn is_standalone(self, name: &str) -> bool {
        self.of_file(name).is_some_and(|row| row.standalone)
    }

    /// Whether `name` is a temporary name, which its writer will rename when it has finished.
    pub(crate) fn is_temporary(self, name: &str) -> bool {
        // Python's `tempfile` makes these.
        let is_random =
            name.starts_with("tmp") && crate::formats::stem(name).len() == "tmp".len() + 8;
        is_random || self.lists(|row| &row.temporary, name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_will_be_renamed_are_temporary() {
        for name in [
            "tmp-checkpoint-49",
            ".tmpAb3dE9",
            "7.orbax-checkpoint-tmp-0",
            "last.pt.tmp",
            "last.tmp.pt",
            "ckpt-3_temp",
            "tmpk2_x9a0b.pt",
        ] {
            assert!(Table::default().is_temporary(name), "{name}");
        }
        for name in ["checkpoint-49", "template.pt", "tmp"] {
            assert!(!Table::default().is_temporary(name), "{name}");
        }
    }

    #[test]
    fn a_bad_row_is_refused_with_its_line_and_its_cause() {
        for (rest, line, cause) in [
            ("folder = 'a_#'", 6, "unknown field `folder`"),
            ("Folders = 'a_#'", 6, "expected one of `name`, `folders`"),
            ("finished-by = 'rename'", 6, "unknown field `finished-by`"),
            ("finished-by = 'rename'", 6, "`finished_by`"),
            ("folders = 7", 6, "a pattern in quotes"),
            ("folders = ['a', 'b/c_#']", 6, "without folders"),
            ("files = 'a_{epoch}.dat'", 6, "one `{step}`"),
            ("files = 'a_####.dat'", 6, "use `?` for one digit"),
            ("files = '*a*b*c*d*'", 6, "more than four"),
            (
                "folders = 'a'\nfinished_by = 'luck'",
                7,
                "`pointer` or `rename`",
            ),
            ("folders = 'a'\nfinished_by = 'pointer'", 4, "`pointers`"),
            (
                "folders = 'a'\nmarker = '../DONE'",
                4,
                "within the checkpoint",
            ),
            ("marker = 'DONE'", 4, "has no `folders`"),
            ("", 4, "matches nothing"),
        ] {
            let text =
                format!("[[layouts]]\nname = 'a'\nfiles = 'b'\n[[layouts]]\nname = 'c'\n{rest}");
            let error = Table::with_rows_of(&Config::parse(&text).unwrap()).unwrap_err();
            let message = error.to_string();
            assert!(message.contains(&format!("line {line}:")), "{message}");
            assert!(message.contains(cause), "{message}");
        }
    }
}
