use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::location::is_scheme;
use crate::{BackendConfig, Error, ErrorKind, Result, text_file};

const MAX_BYTES: u64 = 1 << 20;

/// A TOML config file. [`Registry::configure`](crate::Registry::configure) applies it.
///
/// ```toml
/// [backends.vault]    # serves vault://some/path
/// type = "command"    # the other keys belong to this type
/// ```
///
/// `[options]` and `[[layouts]]` are read by the command-line tool, and have no effect on a registry.
#[derive(Clone)]
pub struct Config {
    origin: String,
    backends: BTreeMap<String, toml::Table>,
    options: toml::Table,
    text: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Sections {
    #[serde(default)]
    backends: BTreeMap<String, toml::Table>,
    #[serde(default)]
    options: toml::Table,
    #[serde(default, rename = "layouts")]
    _layouts: IgnoredAny,
}

impl Config {
    /// Reads a file of at most 1 MiB: UTF-8, or UTF-16 with a byte order mark.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let text = text_file::read(path, MAX_BYTES)?;
        Self::from_toml(&text, path.display().to_string())
    }

    /// Parses the text of a config file.
    pub fn parse(text: &str) -> Result<Self> {
        Self::from_toml(text, "the config".to_owned())
    }

    fn from_toml(text: &str, origin: String) -> Result<Self> {
        let Sections {
            backends, options, ..
        } = text_file::parse_toml(text, &origin)?;
        Ok(Self {
            origin,
            backends,
            options,
            text: text.to_owned(),
        })
    }

    /// The `[options]` table, for the command-line tool. This is not part of the stable API.
    #[doc(hidden)]
    pub fn options(&self) -> &toml::Table {
        &self.options
    }

    /// Reads the file again as a `T`, so that an error in a section that another crate defines gives
    /// its line. This is not part of the stable API.
    #[doc(hidden)]
    pub fn read_as<T: DeserializeOwned>(&self) -> Result<T> {
        text_file::parse_toml(&self.text, &self.origin)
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
        return Err(
            Error::new(ErrorKind::Invalid, "the name is not a valid URI scheme")
                .with_hint("start with a letter, then use letters, digits, `+`, `-` and `.`"),
        );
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
