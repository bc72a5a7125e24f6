//! The settings of the Cloud Storage backend.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::cloud::Environment;

/// The settings of `gs://`, or of `type = "gcs"`.
///
/// By default it uses Google's application default credentials, or the emulator that
/// `STORAGE_EMULATOR_HOST` names.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GcsConfig {
    pub(super) endpoint: Option<String>,
    pub(super) credentials_file: Option<PathBuf>,
    pub(super) anonymous: bool,
    pub(super) ca_bundle: Option<PathBuf>,
    #[serde(skip)]
    pub(super) environment: Environment,
}

impl GcsConfig {
    /// Reaches the XML API at this URL, such as a private or a regional endpoint.
    #[must_use]
    pub fn with_endpoint(mut self, url: impl Into<String>) -> Self {
        self.endpoint = Some(url.into());
        self
    }

    /// Uses this file in place of the one that `GOOGLE_APPLICATION_CREDENTIALS` names.
    #[must_use]
    pub fn with_credentials_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.credentials_file = Some(path.into());
        self
    }

    /// Sends no credentials, for a public bucket.
    #[must_use]
    pub fn with_anonymous(mut self, anonymous: bool) -> Self {
        self.anonymous = anonymous;
        self
    }

    /// Trusts the authorities in this PEM file, in place of the system's.
    #[must_use]
    pub fn with_ca_bundle(mut self, path: impl Into<PathBuf>) -> Self {
        self.ca_bundle = Some(path.into());
        self
    }

    /// Reads these variables, including `HOME`, instead of the process's. No proxy is then used,
    /// and no metadata server unless the variables include `GCE_METADATA_HOST`.
    #[must_use]
    pub fn with_env<K: Into<String>, V: Into<String>>(
        mut self,
        variables: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        self.environment = Environment::given(variables);
        self
    }
}
