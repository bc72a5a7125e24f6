use std::fmt;

use crate::{Error, ErrorKind, Result};

/// The name of an object or folder, relative to where a backend was opened.
///
/// A key is a list of names joined by `/`. A name cannot be empty, `.` or `..`, or contain a
/// control character, so a key cannot point outside its root. Everything else is allowed, and
/// backends store it unchanged.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(String);

impl Key {
    /// The folder where the backend was opened. Its text is empty.
    pub const fn root() -> Self {
        Self(String::new())
    }

    /// Validates `text` as a key. An empty string is rejected; use [`Key::root`] for the root.
    pub fn new(text: impl Into<String>) -> Result<Self> {
        let text = text.into();
        let reason = if text.chars().any(char::is_control) {
            "it contains a control character"
        } else if text.starts_with('/') {
            "it is absolute"
        } else if text.split('/').any(str::is_empty) {
            "it has an empty part"
        } else if text.split('/').any(|name| name == "." || name == "..") {
            "it has a `.` or `..` part"
        } else {
            return Ok(Self(text));
        };
        let message = format!("the path {text:?} is not allowed: {reason}");
        Err(Error::new(ErrorKind::Invalid, message))
    }

    /// The text, with no `/` at either end.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether this is [`Key::root`].
    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the key of `below` inside this folder.
    #[must_use]
    pub fn join(&self, below: &Self) -> Self {
        if self.is_root() || below.is_root() {
            Self(format!("{self}{below}"))
        } else {
            Self(format!("{self}/{below}"))
        }
    }

    /// The folder that contains this key, or `None` for the root.
    pub fn parent(&self) -> Option<Self> {
        let parent = self.0.rsplit_once('/').map_or("", |(parent, _)| parent);
        (!self.is_root()).then(|| Self(parent.to_owned()))
    }

    /// The last name in the key.
    pub fn name(&self) -> &str {
        self.0.rsplit_once('/').map_or(&self.0, |(_, name)| name)
    }

    /// This key relative to `folder`, if it is inside the folder or equal to it. Whole names are
    /// compared, so `a/bc` is not inside `a/b`.
    pub fn strip_prefix(&self, folder: &Self) -> Option<Self> {
        let rest = self.0.strip_prefix(&folder.0)?;
        if folder.is_root() || rest.is_empty() {
            return Some(Self(rest.to_owned()));
        }
        rest.strip_prefix('/').map(|rest| Self(rest.to_owned()))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.0)
    }
}

impl AsRef<std::path::Path> for Key {
    fn as_ref(&self) -> &std::path::Path {
        self.0.as_ref()
    }
}

impl serde::Serialize for Key {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0)
    }
}

impl<'de> serde::Deserialize<'de> for Key {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(text: &str) -> Key {
        Key::new(text).unwrap()
    }

    #[test]
    fn a_key_cannot_leave_its_root() {
        for text in ["", "/a", "a/", "a//b", "..", "a/../b", "./a", "a\n", "a\0"] {
            assert_eq!(Key::new(text).unwrap_err().kind(), ErrorKind::Invalid);
        }
    }

    #[test]
    fn odd_names_stay_as_they_are() {
        for text in ["size=(32, 32),h=[64] it's $x", "-rf/é%20#1", "..a/ b "] {
            assert_eq!(key(text).as_str(), text);
        }
    }

    #[test]
    fn a_sibling_with_the_same_prefix_is_not_inside() {
        assert_eq!(key("run-70/a").strip_prefix(&key("run-7")), None);
        assert_eq!(key("run-7/a").strip_prefix(&key("run-7")), Some(key("a")));
        assert_eq!(key("a").strip_prefix(&key("a")), Some(Key::root()));
        assert_eq!(key("a").strip_prefix(&Key::root()), Some(key("a")));
    }

    #[test]
    fn parent_and_name_join_to_the_key() {
        for text in ["a", "a/b/c"] {
            let whole = key(text);
            assert_eq!(whole.parent().unwrap().join(&key(whole.name())), whole);
        }
        assert_eq!(Key::root().parent(), None);
    }
}
