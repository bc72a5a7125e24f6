//! The settings of the S3 backend.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::checksum::S3Checksum;
use crate::cloud::Environment;

/// The settings of `s3://`, or of `type = "s3"`.
///
/// What is not set here comes from the `AWS_*` variables, and then from the profile in `~/.aws`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct S3Config {
    pub(super) endpoint: Option<String>,
    pub(super) region: Option<String>,
    pub(super) profile: Option<String>,
    pub(super) ca_bundle: Option<PathBuf>,
    pub(super) virtual_hosted: Option<bool>,
    pub(super) checksum: S3Checksum,
    #[serde(skip)]
    pub(super) environment: Environment,
}

impl S3Config {
    /// Uses the server at this URL rather than Amazon's.
    #[must_use]
    pub fn with_endpoint(mut self, url: impl Into<String>) -> Self {
        self.endpoint = Some(url.into());
        self
    }

    /// Tries this region first. If the bucket is in another region, requests are redirected there.
    #[must_use]
    pub fn with_region(mut self, region: impl Into<String>) -> Self {
        self.region = Some(region.into());
        self
    }

    /// Uses this profile from `~/.aws`, even if environment variables hold keys.
    #[must_use]
    pub fn with_profile(mut self, name: impl Into<String>) -> Self {
        self.profile = Some(name.into());
        self
    }

    /// Trusts the authorities in this PEM file, in place of the system's.
    #[must_use]
    pub fn with_ca_bundle(mut self, path: impl Into<PathBuf>) -> Self {
        self.ca_bundle = Some(path.into());
        self
    }

    /// Puts the bucket in the host name if `true`, and in the path if `false`.
    #[must_use]
    pub fn with_virtual_hosted(mut self, virtual_hosted: bool) -> Self {
        self.virtual_hosted = Some(virtual_hosted);
        self
    }

    /// Chooses how the server checks an upload.
    #[must_use]
    pub fn with_checksum(mut self, checksum: S3Checksum) -> Self {
        self.checksum = checksum;
        self
    }

    /// Reads these variables, including `HOME`, instead of the process's. No proxy is then used,
    /// and no instance role unless the variables include `AWS_EC2_METADATA_SERVICE_ENDPOINT`.
    #[must_use]
    pub fn with_env<K: Into<String>, V: Into<String>>(
        mut self,
        variables: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        self.environment = Environment::given(variables);
        self
    }
}
