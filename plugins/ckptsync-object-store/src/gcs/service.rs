//! Authorizes requests to Cloud Storage's XML API.

use std::sync::Arc;

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ckptsync_core::Result;
use crc_fast::CrcAlgorithm;
use http::HeaderValue;
use http::header::AUTHORIZATION;

use super::credentials::GoogleSource;
use crate::cloud::{Credentials, Endpoint, ErrorResponse, Request, Response, Service, Transport};

#[derive(Debug)]
pub(super) struct GcsService {
    base: String,
    bucket: String,
    transport: Arc<Transport>,
    credentials: Option<Credentials<GoogleSource>>,
}

impl GcsService {
    pub(super) fn new(
        endpoint: &Endpoint,
        bucket: &str,
        transport: Arc<Transport>,
        credentials: Option<Credentials<GoogleSource>>,
    ) -> Self {
        Self {
            base: format!("{}/{bucket}", endpoint.as_str()),
            bucket: bucket.to_owned(),
            transport,
            credentials,
        }
    }

    async fn attempt(&self, request: Request) -> Result<Result<Response, ErrorResponse>> {
        let response = self.transport.send(&self.base, request).await?;
        match response.status().is_success() {
            true => Ok(Ok(response)),
            false => Ok(Err(ErrorResponse::read(response).await?)),
        }
    }
}

#[async_trait]
impl Service for GcsService {
    async fn send(&self, mut request: Request) -> Result<Response> {
        request.headers.remove(AUTHORIZATION);
        if let Some(source) = &request.copy {
            request
                .headers
                .insert("x-goog-copy-source", source.header());
        }
        if request.is_upload() {
            let hash = HeaderValue::try_from(format!("crc32c={}", crc32c(request.body.bytes())));
            let hash = hash.expect("base64 is ASCII");
            request.headers.insert("x-goog-hash", hash);
        }
        let Some(credentials) = &self.credentials else {
            let outcome = self.attempt(request).await?;
            return outcome.map_err(|error_response| {
                error_response.into_error(&self.bucket, "anonymous users")
            });
        };
        let mut renewed = false;
        loop {
            let lease = credentials.current().await?;
            let bearer = lease.secret.bearer.clone();
            request.headers.insert(AUTHORIZATION, bearer);
            let error_response = match self.attempt(request.clone()).await? {
                Ok(response) => return Ok(response),
                Err(error_response) => error_response,
            };
            if renewed
                || !error_response.is_credential_error()
                || !credentials.replace(&lease).await?
            {
                let identity = format!("{} (from {})", lease.secret.account, lease.origin);
                return Err(error_response.into_error(&self.bucket, &identity));
            }
            renewed = true;
        }
    }
}

/// Returns the CRC32C in the form that Cloud Storage uses: big-endian, in base64.
pub(super) fn crc32c(bytes: &[u8]) -> String {
    let crc = crc_fast::checksum(CrcAlgorithm::Crc32Iscsi, bytes) as u32;
    BASE64_STANDARD.encode(crc.to_be_bytes())
}
