//! Reads `~/.aws/config` and `~/.aws/credentials`.

use std::io;

use ckptsync_core::{Error, ErrorKind, Result};
use ini::{Ini, ParseOption};

use crate::cloud::{Endpoint, Environment, read_small_file};

/// A value, and the variable or key that held it.
pub(super) struct Setting {
    pub value: String,
    pub origin: String,
}

/// The contents of both files when they were loaded, and the chosen profile.
pub(super) struct Profiles {
    environment: Environment,
    config: Ini,
    credentials: Ini,
    pub chosen: String,
}

impl Profiles {
    pub(super) async fn load(environment: &Environment, name: Option<&str>) -> Result<Self> {
        let named = name
            .map(str::to_owned)
            .or_else(|| environment.get("AWS_PROFILE"))
            .or_else(|| environment.get("AWS_DEFAULT_PROFILE"));
        let profiles = Self {
            environment: environment.clone(),
            config: read(environment, "AWS_CONFIG_FILE", "config").await?,
            credentials: read(environment, "AWS_SHARED_CREDENTIALS_FILE", "credentials").await?,
            chosen: named.unwrap_or_else(|| "default".to_owned()),
        };
        if profiles.chosen != "default" {
            profiles.require(&profiles.chosen)?;
        }
        Ok(profiles)
    }

    pub(super) fn require(&self, profile: &str) -> Result<()> {
        if self.sections(profile).next().is_some() {
            return Ok(());
        }
        let message = format!("there is no AWS profile {profile:?}");
        Err(Error::new(ErrorKind::Invalid, message)
            .with_hint("`aws configure list-profiles` shows those in ~/.aws"))
    }

    pub(super) fn get(&self, profile: &str, key: &str) -> Option<&str> {
        let mut values = self.sections(profile).filter_map(|keys| keys.get(key));
        values.find(|value| !value.is_empty())
    }

    /// The first of `variables` that is set, or else `key` of the chosen profile.
    pub(super) fn setting(&self, variables: &[&str], key: &str) -> Option<Setting> {
        let in_profile = || Some(self.in_profile(key, self.get(&self.chosen, key)?));
        self.variable(variables).or_else(in_profile)
    }

    /// A key that is indented under `s3 =` in the chosen profile.
    pub(super) fn s3_setting(&self, key: &str) -> Option<&str> {
        nested(self.get(&self.chosen, "s3")?, key)
    }

    /// The endpoint that is set for `service` (such as `s3`), or else for all services.
    pub(super) fn endpoint(&self, service: &str) -> Result<Option<Endpoint>> {
        let ignored = self.setting(
            &["AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"],
            "ignore_configured_endpoint_urls",
        );
        if ignored.is_some_and(|setting| setting.value.eq_ignore_ascii_case("true")) {
            return Ok(None);
        }
        let own_variable = format!("AWS_ENDPOINT_URL_{}", service.to_ascii_uppercase());
        let in_profile = || {
            let services = self.get(&self.chosen, "services");
            let services = services.map(|name| format!("services {name}"));
            let own = services.and_then(|name| self.config.get_from(Some(name), service));
            // Several providers' guides put it under the profile's own `s3 =`.
            let own = own.or_else(|| self.get(&self.chosen, service));
            let url = own.and_then(|own| nested(own, "endpoint_url"));
            let url = url.or_else(|| self.get(&self.chosen, "endpoint_url"))?;
            Some(self.in_profile("endpoint_url", url))
        };
        self.variable(&[&own_variable, "AWS_ENDPOINT_URL"])
            .or_else(in_profile)
            .map(|setting| Endpoint::parse(&setting.value, &setting.origin))
            .transpose()
    }

    fn variable(&self, names: &[&str]) -> Option<Setting> {
        names.iter().find_map(|&name| {
            Some(Setting {
                value: self.environment.get(name)?,
                origin: name.to_owned(),
            })
        })
    }

    fn in_profile(&self, key: &str, value: &str) -> Setting {
        Setting {
            value: value.to_owned(),
            origin: format!("{key} of the AWS profile {}", self.chosen),
        }
    }

    /// The sections that define `profile`, in order of precedence.
    fn sections(&self, profile: &str) -> impl Iterator<Item = &ini::Properties> {
        let bare_default = self.config.section(Some("default"));
        let sections = [
            self.credentials.section(Some(profile)),
            self.config.section(Some(format!("profile {profile}"))),
            bare_default.filter(|_| profile == "default"),
        ];
        sections.into_iter().flatten()
    }
}

fn nested<'a>(lines: &'a str, key: &str) -> Option<&'a str> {
    let mut pairs = lines.lines().filter_map(|line| line.split_once('='));
    pairs.find_map(|(name, value)| (name.trim() == key).then(|| value.trim()))
}

async fn read(environment: &Environment, variable: &str, name: &str) -> Result<Ini> {
    let named = environment.get(variable);
    let default_path = || Some(environment.home()?.join(".aws").join(name));
    let given = named.as_ref().map(|path| environment.expand(path));
    let Some(path) = given.or_else(default_path) else {
        return Ok(Ini::new());
    };
    let message = format!("cannot read {}", path.display());
    let bytes = match read_small_file(&path).await {
        Ok(bytes) => bytes,
        Err(cause) if is_absent(&cause, &path, named.is_some()) => return Ok(Ini::new()),
        Err(cause) => return Err(Error::new(ErrorKind::Invalid, message).with_cause(cause)),
    };
    let options = ParseOption {
        enabled_quote: false,
        enabled_escape: false,
        enabled_indented_mutiline_value: true,
        ..ParseOption::default()
    };
    let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n");
    // The parser's own message is left out, because it may quote a secret.
    Ini::load_from_str_opt(&text, options).map_err(|error| {
        let message = format!("{message}: it is not in INI form, near line {}", error.line);
        Error::new(ErrorKind::Invalid, message)
    })
}

/// A default file in a folder that cannot be entered counts as absent, because a container's user
/// often has such a `HOME`.
fn is_absent(cause: &io::Error, path: &std::path::Path, named: bool) -> bool {
    match cause.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => true,
        io::ErrorKind::PermissionDenied => !named && !path.exists(),
        _ => false,
    }
}
