//! The globs of options such as `--exclude`, `--include` and `--pattern`.

use ckptsync_core::{Error, ErrorKind, Key, Result};
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

/// The globs of an option such as `--exclude`, read as in `.gitignore`.
///
/// A glob without a `/` matches a name at any depth. One with a `/` before its end matches from the
/// top, where `*` stays within one name and `**` crosses folders.
#[derive(Clone, Debug, Default)]
pub struct Globs(GlobSet);

impl Globs {
    /// Compiles the globs that were given for `option`. The error names the first malformed one.
    pub fn new(option: &str, globs: &[impl AsRef<str>]) -> Result<Self> {
        let malformed = |cause: globset::Error| {
            Error::new(ErrorKind::Invalid, format!("cannot use {option}")).with_cause(cause)
        };
        let mut set = GlobSetBuilder::new();
        for glob in globs {
            let glob = glob.as_ref().trim_end_matches('/');
            let rooted = if glob.contains('/') {
                glob.trim_start_matches("./")
                    .trim_start_matches('/')
                    .to_owned()
            } else {
                format!("**/{glob}")
            };
            let compiled = GlobBuilder::new(&rooted).literal_separator(true).build();
            set.add(compiled.map_err(malformed)?);
        }
        set.build().map(Self).map_err(malformed)
    }

    /// Whether there is no glob.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `path` itself matches.
    pub fn matches_exactly(&self, path: &Key) -> bool {
        !self.is_empty() && self.0.is_match(path)
    }

    /// Whether `path`, or a folder above it, matches.
    pub fn matches(&self, path: &Key) -> bool {
        let text = path.as_str();
        let folders = text.match_indices('/').map(|(end, _)| &text[..end]);
        !self.is_empty() && folders.chain([text]).any(|path| self.0.is_match(path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_match_as_in_gitignore() {
        for (glob, path, expected) in [
            ("*.log", "a/b/train.log", true),
            ("wandb", "a/wandb/run/x", true),
            ("wandb/", "wandb/x", true),
            ("logs/*", "logs/a/b", true),
            ("logs/*.txt", "logs/a/b.txt", false),
            ("/logs", "a/logs", false),
            ("./logs/**/*.txt", "logs/a/b.txt", true),
            ("log", "logs/a", false),
        ] {
            let globs = Globs::new("--exclude", &[glob]).unwrap();
            let matched = globs.matches(&Key::new(path).unwrap());
            assert_eq!(matched, expected, "{glob} on {path}");
        }
    }

    #[test]
    fn a_malformed_glob_is_named() {
        let error = Globs::new("--exclude", &["a[b"]).unwrap_err();
        assert!(error.to_string().contains("a[b"), "{error}");
    }
}
