//! Works out a bucket's URL and region.

use ckptsync_core::{Error, ErrorKind, Result};
use parking_lot::RwLock;

use super::config::S3Config;
use super::profile::Profiles;
use crate::cloud::Endpoint;

#[derive(Debug)]
pub(super) struct Address {
    pub bucket: String,
    /// `None` means Amazon's own endpoints.
    endpoint: Option<Endpoint>,
    virtual_hosted: bool,
    region: RwLock<String>,
}

impl Address {
    pub(super) fn resolve(config: &S3Config, profiles: &Profiles, bucket: &str) -> Result<Self> {
        let endpoint = match &config.endpoint {
            Some(url) => Some(Endpoint::parse(url, "endpoint")?),
            None => profiles.endpoint("s3")?,
        };
        let found = profiles.setting(&["AWS_REGION", "AWS_DEFAULT_REGION"], "region");
        let (region, origin) = match (&config.region, &found) {
            (Some(region), _) => (region.as_str(), "region"),
            (None, Some(found)) => (found.value.as_str(), found.origin.as_str()),
            (None, None) => ("us-east-1", "the default region"),
        };
        check_region(region, origin)?;
        let style = profiles.s3_setting("addressing_style");
        let virtual_hosted = config.virtual_hosted.unwrap_or(match style {
            Some("virtual") => true,
            Some("path") => false,
            _ => endpoint.is_none() && fits_amazons_certificate(bucket),
        });
        Ok(Self {
            bucket: bucket.to_owned(),
            endpoint,
            virtual_hosted,
            region: RwLock::new(region.to_owned()),
        })
    }

    pub(super) fn region(&self) -> String {
        self.region.read().clone()
    }

    pub(super) fn move_to(&self, region: &str) {
        let mut current = self.region.write();
        if *current != region {
            tracing::info!("the bucket {} is in {region}, not {current}", self.bucket);
            *current = region.to_owned();
        }
    }

    /// The bucket's URL if it is in `region`.
    pub(super) fn base(&self, region: &str) -> String {
        let server = match &self.endpoint {
            Some(endpoint) => endpoint.as_str().to_owned(),
            None if region.starts_with("cn-") => format!("https://s3.{region}.amazonaws.com.cn"),
            None if region.starts_with("eusc-") => format!("https://s3.{region}.amazonaws.eu"),
            None => format!("https://s3.{region}.amazonaws.com"),
        };
        match self.virtual_hosted {
            true => server.replacen("://", &format!("://{}.", self.bucket), 1),
            false => format!("{server}/{}", self.bucket),
        }
    }
}

/// The wildcard in Amazon's certificate covers only one label of a host name.
fn fits_amazons_certificate(bucket: &str) -> bool {
    let is_allowed = |next: char| matches!(next, 'a'..='z' | '0'..='9' | '-');
    bucket.len() <= 63 && bucket.chars().all(is_allowed)
}

/// A region must be validated, because it becomes part of a host name and a header.
pub(super) fn check_region(region: &str, origin: &str) -> Result<()> {
    let is_allowed = |next: char| next.is_ascii_alphanumeric() || "-_".contains(next);
    if (1..=63).contains(&region.len()) && region.chars().all(is_allowed) {
        return Ok(());
    }
    let message = format!("{origin} is {region:?}, which is not a valid region");
    Err(Error::new(ErrorKind::Invalid, message).with_hint("use a region name such as us-east-1"))
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn base(config: S3Config, bucket: &str) -> String {
        let config = config.with_env([("AWS_DEFAULT_REGION", "eu-west-3")]);
        let profiles = Profiles::load(&config.environment, None).await.unwrap();
        let address = Address::resolve(&config, &profiles, bucket).unwrap();
        address.base(&address.region())
    }

    #[tokio::test]
    async fn amazon_has_the_bucket_in_the_host_unless_the_name_has_a_dot() {
        let amazon = S3Config::default;
        assert_eq!(
            base(amazon(), "ml").await,
            "https://ml.s3.eu-west-3.amazonaws.com"
        );
        assert_eq!(
            base(amazon().with_region("cn-north-1"), "m.l").await,
            "https://s3.cn-north-1.amazonaws.com.cn/m.l"
        );
    }

    #[tokio::test]
    async fn another_server_has_the_bucket_in_the_path_unless_asked() {
        let other = || S3Config::default().with_endpoint("http://s3.example:9000/");
        assert_eq!(base(other(), "ml").await, "http://s3.example:9000/ml");
        assert_eq!(
            base(other().with_virtual_hosted(true), "ml").await,
            "http://ml.s3.example:9000"
        );
    }
}
