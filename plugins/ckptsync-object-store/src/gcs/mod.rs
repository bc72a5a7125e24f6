//! `gs://`: Google Cloud Storage, and its emulator.

mod credentials;
mod emulator;
mod service;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use ckptsync_core::{Backend, BackendConfig, Error, ErrorKind, Location, Result};
use object_store::gcp::GoogleCloudStorageBuilder;
use serde::{Deserialize, Serialize};

use self::credentials::GoogleSource;
use self::emulator::Emulator;
use self::service::GcsService;
use crate::cloud::{Bridge, Credentials, Endpoint, Environment, Transport, bucket_of};
use crate::storage::ObjectStorage;

const GOOGLE: &str = "https://storage.googleapis.com";
const EMULATOR_VARIABLE: &str = "STORAGE_EMULATOR_HOST";

/// The settings of `gs://`, or of `type = "gcs"`.
///
/// Without any, it uses Google's application default credentials, or the emulator that
/// `STORAGE_EMULATOR_HOST` names.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GcsConfig {
    endpoint: Option<String>,
    credentials_file: Option<PathBuf>,
    anonymous: bool,
    ca_bundle: Option<PathBuf>,
    #[serde(skip)]
    environment: Environment,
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

    /// Reads these variables, `HOME` included, in place of the process's. No proxy is used then,
    /// and no metadata server unless they name `GCE_METADATA_HOST`.
    #[must_use]
    pub fn with_env<K: Into<String>, V: Into<String>>(
        mut self,
        variables: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        self.environment = Environment::given(variables);
        self
    }

    async fn bridge(&self, bucket: &str) -> Result<Bridge> {
        let transport = Arc::new(Transport::new(&self.environment, self.ca_bundle.as_deref()));
        let endpoint = match (&self.endpoint, self.environment.get(EMULATOR_VARIABLE)) {
            (None, Some(host)) => {
                // Google's libraries disagree on whether it has a scheme.
                let scheme = if host.contains("://") { "" } else { "http://" };
                let endpoint = Endpoint::parse(&format!("{scheme}{host}"), EMULATOR_VARIABLE)?;
                let emulator = Emulator::new(endpoint, bucket, transport);
                return Ok(Bridge::new(emulator, bucket));
            }
            (url, _) => Endpoint::parse(url.as_deref().unwrap_or(GOOGLE), "endpoint")?,
        };
        let credentials = match self.anonymous {
            true => None,
            false => Some(Credentials::new(GoogleSource::new(self, transport.clone())).await?),
        };
        let service = GcsService::new(&endpoint, bucket, transport, credentials);
        Ok(Bridge::new(service, bucket))
    }

    async fn storage(&self, location: &Location) -> Result<ObjectStorage> {
        let bucket = bucket_of(location)?;
        let client = GoogleCloudStorageBuilder::new()
            .with_http_connector(self.bridge(bucket).await?)
            .with_base_url(Bridge::ENDPOINT)
            .with_retry(Bridge::no_retries())
            .with_bucket_name(bucket)
            // The service has the real one. Without some token, object_store would search itself.
            .with_bearer_token("unused")
            .build()
            .map_err(|cause| Error::new(ErrorKind::Invalid, cause.to_string()))?;
        ObjectStorage::in_bucket(Arc::new(client), None, location)
    }
}

#[typetag::serde(name = "gcs")]
#[async_trait]
impl BackendConfig for GcsConfig {
    fn description(&self) -> String {
        match &self.endpoint {
            Some(endpoint) => format!("Google Cloud Storage at {endpoint}"),
            None => "Google Cloud Storage".to_owned(),
        }
    }

    fn check(&self) -> Result<()> {
        if let Some(endpoint) = &self.endpoint {
            Endpoint::parse(endpoint, "endpoint")?;
        }
        if self.anonymous && self.credentials_file.is_some() {
            let message = "anonymous and credentials_file are both set";
            return Err(Error::new(ErrorKind::Invalid, message).with_hint("remove one of them"));
        }
        Ok(())
    }

    async fn open(&self, location: &Location) -> Result<Backend> {
        self.check()?;
        match self.storage(location).await {
            Ok(storage) => Ok(Backend::Storage(Arc::new(storage))),
            Err(error) => Err(error.context(format!("cannot open {location}"))),
        }
    }
}
