//! `s3://`: Amazon S3, and servers that speak its API.

mod address;
mod checksum;
mod credentials;
mod plan;
mod profile;
mod service;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use ckptsync_core::{Backend, BackendConfig, Error, ErrorKind, Location, Result};
use object_store::aws::{AmazonS3Builder, Checksum};
use serde::{Deserialize, Serialize};

use self::address::{Address, check_region};
pub use self::checksum::S3Checksum;
use self::credentials::AwsSource;
use self::profile::Profiles;
use self::service::S3Service;
use crate::cloud::{Bridge, Credentials, Endpoint, Environment, Transport, bucket_of};
use crate::storage::ObjectStorage;

/// The settings of `s3://`, or of `type = "s3"`.
///
/// What is not set here comes from the `AWS_*` variables, and then from the profile in `~/.aws`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct S3Config {
    endpoint: Option<String>,
    region: Option<String>,
    profile: Option<String>,
    ca_bundle: Option<PathBuf>,
    virtual_hosted: Option<bool>,
    checksum: S3Checksum,
    #[serde(skip)]
    environment: Environment,
}

impl S3Config {
    /// Uses the server at this URL rather than Amazon's.
    #[must_use]
    pub fn with_endpoint(mut self, url: impl Into<String>) -> Self {
        self.endpoint = Some(url.into());
        self
    }

    /// Starts in this region. A bucket that is elsewhere is followed there.
    #[must_use]
    pub fn with_region(mut self, region: impl Into<String>) -> Self {
        self.region = Some(region.into());
        self
    }

    /// Uses this profile of `~/.aws`, even where variables hold keys.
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

    /// Puts the bucket in the host name, or in the path.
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

    /// Reads these variables, `HOME` included, in place of the process's. No proxy is used then,
    /// and no instance role unless they name `AWS_EC2_METADATA_SERVICE_ENDPOINT`.
    #[must_use]
    pub fn with_env<K: Into<String>, V: Into<String>>(
        mut self,
        variables: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        self.environment = Environment::given(variables);
        self
    }

    async fn storage(&self, location: &Location) -> Result<ObjectStorage> {
        let bucket = bucket_of(location)?;
        let profiles = Profiles::load(&self.environment, self.profile.as_deref()).await?;
        let address = Address::resolve(self, &profiles, bucket)?;
        let ca_bundle = self.ca_bundle.clone().or_else(|| {
            let setting = profiles.setting(&["AWS_CA_BUNDLE"], "ca_bundle");
            setting.map(|setting| setting.value.into())
        });
        let transport = Arc::new(Transport::new(&self.environment, ca_bundle.as_deref()));
        let source = AwsSource::new(self, &profiles, address.region(), transport.clone())?;
        let credentials = Credentials::new(source).await?;
        let service = S3Service::new(address, transport, credentials, self.checksum);

        let builder = AmazonS3Builder::new()
            .with_http_connector(Bridge::new(service, bucket))
            .with_endpoint(Bridge::ENDPOINT)
            .with_retry(Bridge::no_retries())
            .with_bucket_name(bucket)
            // The service signs. Without some key, object_store would set up its own search.
            .with_skip_signature(true)
            .with_access_key_id("unused")
            .with_secret_access_key("unused")
            .with_checksum_algorithm(Checksum::CRC64NVME);
        let build = |builder: AmazonS3Builder| match builder.build() {
            Ok(client) => Ok(Arc::new(client)),
            Err(cause) => Err(Error::new(ErrorKind::Invalid, cause.to_string())),
        };
        let client = build(builder.clone().with_disable_bulk_delete(true))?;
        ObjectStorage::in_bucket(client, Some(build(builder)?), location)
    }
}

#[typetag::serde(name = "s3")]
#[async_trait]
impl BackendConfig for S3Config {
    fn description(&self) -> String {
        match &self.endpoint {
            Some(endpoint) => format!("the S3 server at {endpoint}"),
            None => "Amazon S3, or a server that speaks its API".to_owned(),
        }
    }

    fn check(&self) -> Result<()> {
        if let Some(endpoint) = &self.endpoint {
            Endpoint::parse(endpoint, "endpoint")?;
        }
        let region = self.region.as_deref();
        region.map_or(Ok(()), |region| check_region(region, "region"))
    }

    async fn open(&self, location: &Location) -> Result<Backend> {
        match self.storage(location).await {
            Ok(storage) => Ok(Backend::Storage(Arc::new(storage))),
            Err(error) => Err(error.context(format!("cannot open {location}"))),
        }
    }
}
