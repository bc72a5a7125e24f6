use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;

use crate::location::is_scheme;
use crate::{BackendConfig, Error, ErrorKind, Result};

const MAX_BYTES: u64 = 1 << 20;

/// A TOML config file. [`Registry::configure`](crate::Registry::configure) applies it.
///
/// ```toml
/// [backends.vault]    # serves vault://some/path
/// type = "command"    # the other keys belong to this type
/// ```
#[derive(Clone)]
pub struct Config {
    origin: String,
    backends: BTreeMap<String, toml::Table>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Sections {
    #[serde(default)]
    backends: BTreeMap<String, toml::Table>,
}

impl Config {
    /// Reads a file of at most 1 MiB: UTF-8, or UTF-16 with a byte order mark.
    pub fn load(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|cause| Error::io("read the config file", path, cause))?;
        let origin = path.display().to_string();
        if bytes.len() as u64 > MAX_BYTES {
            return Err(invalid(&origin, "it is larger than 1 MiB"));
        }
        match decode_text(bytes) {
            Some(text) => Self::from_toml(&text, origin),
            None => Err(invalid(&origin, "it is not UTF-8").with_hint("save it as UTF-8")),
        }
    }

    /// Reads the text of a config file.
    pub fn parse(text: &str) -> Result<Self> {
        Self::from_toml(text, "the config".to_owned())
    }

    fn from_toml(text: &str, origin: String) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        match toml::from_str::<Sections>(text) {
            Ok(Sections { backends }) => Ok(Self { origin, backends }),
            // The parser's own text quotes the line, which may hold a password.
            Err(error) => {
                let before = error.span().and_then(|span| text.get(..span.start));
                let line = before.unwrap_or("").matches('\n').count() + 1;
                Err(invalid(
                    &origin,
                    &format!("line {line}: {}", error.message()),
                ))
            }
        }
    }

    pub(crate) fn backends(
        &self,
        feature_hint: impl Fn(&str) -> Option<String>,
    ) -> Result<Vec<(String, Arc<dyn BackendConfig>)>> {
        let build = |(scheme, table): (&String, &toml::Table)| {
            let config = backend(scheme, table, &feature_hint).map_err(|error| {
                error.context(format!("cannot use [backends.{scheme}] in {}", self.origin))
            })?;
            Ok((scheme.to_ascii_lowercase(), config))
        };
        self.backends.iter().map(build).collect()
    }
}

fn backend(
    scheme: &str,
    table: &toml::Table,
    feature_hint: impl Fn(&str) -> Option<String>,
) -> Result<Arc<dyn BackendConfig>> {
    if !is_scheme(scheme) {
        return Err(Error::new(ErrorKind::Invalid, "the name is no URI scheme")
            .with_hint("start with a letter, then use letters, digits, `+`, `-` and `.`"));
    }
    let config: Box<dyn BackendConfig> =
        table.clone().try_into().map_err(|error: toml::de::Error| {
            let message = error
                .message()
                .trim_end()
                .replace("unknown variant", "unknown type");
            let message = message.replace("unknown field", "unknown key");
            let error = Error::new(
                ErrorKind::Invalid,
                message.replace("missing field", "missing key"),
            );
            let type_name = table.get("type").and_then(toml::Value::as_str);
            match type_name.and_then(feature_hint) {
                Some(hint) => error.with_hint(hint),
                None => error,
            }
        })?;
    config.check()?;
    Ok(config.into())
}

/// UTF-8, or the UTF-16 that Windows PowerShell's `>` writes. No part of the stable API.
#[doc(hidden)]
pub fn decode_text(bytes: Vec<u8>) -> Option<String> {
    let unit = match bytes.get(..2) {
        Some([0xff, 0xfe]) => u16::from_le_bytes,
        Some([0xfe, 0xff]) => u16::from_be_bytes,
        _ => return String::from_utf8(bytes).ok(),
    };
    let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
    String::from_utf16(&units).ok()
}

fn invalid(origin: &str, reason: &str) -> Error {
    Error::new(ErrorKind::Invalid, format!("cannot use {origin}: {reason}"))
}

/// Leaves the values out, since they may be secrets.
impl std::fmt::Debug for Config {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("Config")
            .field("origin", &self.origin)
            .field("backends", &self.backends.keys())
            .finish()
    }
}
