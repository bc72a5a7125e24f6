//! Sends HTTP requests, without retries.

use std::convert::Infallible;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use ckptsync_core::{Error, ErrorKind, Payload, Result};
use futures::{StreamExt, stream};
use http::header::CONTENT_LENGTH;
use http::{HeaderMap, HeaderValue, Method};
use http_body_util::{BodyExt, Limited};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Body, Client, Url};
use rustls::CertificateError;
use tokio::sync::OnceCell;

use super::environment::Environment;
use super::tls;
use crate::storage::CopySource;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// S3 closes a connection that has been idle for about 20 s.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);
/// This is ten times the size of a listing page with 1000 of the longest names, all escaped.
const MAX_SMALL_BODY_BYTES: usize = 64 << 20;

pub(crate) type Response = http::Response<Body>;

/// A request that can be sent more than once, and to any address of its bucket.
#[derive(Clone)]
pub(crate) struct Request {
    pub method: Method,
    /// What follows the bucket's address: `/key?query`, or `?query` for the bucket itself.
    pub target: String,
    pub headers: HeaderMap,
    pub body: Payload,
    /// Bytes to send before and after the body.
    pub frame: [Bytes; 2],
    /// The source, if this is a copy or starts one in parts.
    pub copy: Option<CopySource>,
}

impl Request {
    pub(crate) fn new(method: Method, target: String, headers: HeaderMap, body: Payload) -> Self {
        Self {
            method,
            target,
            headers,
            body,
            frame: Default::default(),
            copy: None,
        }
    }

    /// The value of a query parameter, still encoded.
    pub(crate) fn parameter(&self, name: &str) -> Option<&str> {
        let pairs = self.target.split_once('?')?.1.split('&');
        let mut pairs = pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        pairs.find_map(|(key, value)| (key == name).then_some(value))
    }

    /// Whether the body is an object or a part of one.
    pub(crate) fn is_upload(&self) -> bool {
        self.method == Method::PUT && self.copy.is_none()
    }

    /// What the server is to write for this very request, if it is a copy.
    pub(crate) fn copied(&self) -> Option<&CopySource> {
        self.copy.as_ref().filter(|_| self.method == Method::PUT)
    }
}

impl CopySource {
    /// `/bucket/name`, as both services want it in a header.
    pub(crate) fn header(&self) -> HeaderValue {
        const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
            .remove(b'/')
            .remove(b'-')
            .remove(b'.')
            .remove(b'_');
        let path = format!("/{}/{}", self.location.authority(), self.location.path());
        let encoded = utf8_percent_encode(&path, ESCAPED).to_string();
        HeaderValue::try_from(encoded).expect("percent-encoded text is ASCII")
    }
}

/// Pools of HTTP/1.1 connections. HTTP/2 would put all parts on one TCP stream.
#[derive(Debug)]
pub(crate) struct Transport {
    /// Certificates to trust instead of the system's roots.
    ca_bundle: Option<PathBuf>,
    use_proxies: bool,
    /// Indexed by whether the client uses TLS, and then by whether it may use a proxy.
    clients: [[OnceCell<Client>; 2]; 2],
}

impl Transport {
    pub(crate) fn new(environment: &Environment, ca_bundle: Option<&Path>) -> Self {
        Self {
            ca_bundle: ca_bundle.map(|path| environment.expand(path)),
            use_proxies: environment.is_from_process(),
            clients: Default::default(),
        }
    }

    /// Sends `request` to `base`. Any response is returned as `Ok`, whatever its status.
    pub(crate) async fn send(&self, base: &str, request: Request) -> Result<Response> {
        let url = Url::parse(&format!("{base}{}", request.target)).map_err(|cause| {
            Error::new(
                ErrorKind::Invalid,
                "the server's address is not a valid URL",
            )
            .with_cause(cause)
        })?;
        let server = url.origin().ascii_serialization();
        let client = self.client(&url).await?;
        let mut headers = request.headers;
        let [before, after] = request.frame;
        let length = before.len() + request.body.bytes().len() + after.len();
        if length > 0 || request.method == Method::PUT || request.method == Method::POST {
            headers.insert(CONTENT_LENGTH, length.into());
        }
        let mut builder = client.request(request.method, url).headers(headers);
        if length > 0 {
            let chunks = stream::iter([before]).chain(request.body.chunks());
            let chunks = chunks.chain(stream::iter([after])).map(Ok::<_, Infallible>);
            builder = builder.body(Body::wrap_stream(chunks));
        }
        match builder.send().await {
            Ok(response) => Ok(response.into()),
            Err(error) => Err(request_error(&server, &error)),
        }
    }

    async fn client(&self, url: &Url) -> Result<&Client> {
        let secure = url.scheme() == "https";
        let proxied = self.use_proxies && !is_loopback_or_link_local(url);
        let cell = &self.clients[usize::from(secure)][usize::from(proxied)];
        cell.get_or_try_init(|| async {
            let tls = match &self.ca_bundle {
                _ if !secure => tls::trusting_nothing(),
                Some(path) => tls::trusting_bundle(path).await?,
                None => tls::trusting_system(),
            };
            let builder = Client::builder()
                .user_agent(concat!("ckptsync/", env!("CARGO_PKG_VERSION")))
                .tls_backend_preconfigured(tls)
                .http1_only()
                .redirect(reqwest::redirect::Policy::none())
                .connect_timeout(CONNECT_TIMEOUT)
                .pool_idle_timeout(IDLE_TIMEOUT)
                // Another crate may turn these on, and they would change an object's bytes.
                .no_gzip()
                .no_brotli()
                .no_zstd()
                .no_deflate();
            let builder = if proxied { builder } else { builder.no_proxy() };
            builder.build().map_err(|cause| {
                Error::new(ErrorKind::Other, "cannot set up HTTP").with_cause(cause)
            })
        })
        .await
    }
}

/// A proxy cannot reach these addresses, and must not see the credentials that they return.
fn is_loopback_or_link_local(url: &Url) -> bool {
    let host = url.host_str().unwrap_or("");
    match host.trim_matches(['[', ']']).parse() {
        Ok(IpAddr::V4(address)) => address.is_loopback() || address.is_link_local(),
        Ok(IpAddr::V6(address)) => {
            address.is_loopback() || address.segments().starts_with(&[0xfd00, 0xec2])
        }
        Err(_) => matches!(host, "localhost" | "metadata.google.internal"),
    }
}

/// Reads a response body that is expected to be small, because it is not an object.
pub(crate) async fn read_small_body(body: Body) -> Result<Bytes> {
    match Limited::new(body, MAX_SMALL_BODY_BYTES).collect().await {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(error) if error.is::<http_body_util::LengthLimitError>() => Err(Error::new(
            ErrorKind::Other,
            "the response is larger than 64 MiB",
        )),
        Err(error) => Err(truncated_response(error.as_ref())),
    }
}

pub(super) fn truncated_response(error: &(dyn std::error::Error + 'static)) -> Error {
    let message = format!("the response was truncated: {}", root_cause(error));
    Error::new(ErrorKind::Unavailable, message)
}

fn request_error(server: &str, error: &reqwest::Error) -> Error {
    let cause = root_cause(error);
    let (kind, message, hint) = match cause.downcast_ref::<rustls::Error>() {
        Some(rustls::Error::InvalidCertificate(reason)) => (
            ErrorKind::Invalid,
            match reason {
                // These variants have no readable description, so the reason is left out.
                CertificateError::Other(_) | CertificateError::UnknownIssuer => {
                    format!("the certificate of {server} is not trusted")
                }
                _ => format!("the certificate of {server} is not trusted: {reason}"),
            },
            "if a private authority signed it, give its PEM file as ca_bundle or AWS_CA_BUNDLE",
        ),
        Some(rustls::Error::InvalidMessage(_)) if error.is_connect() => (
            ErrorKind::Invalid,
            format!("{server} does not speak TLS"),
            "if it serves plain HTTP, start the endpoint with http://",
        ),
        _ if error.is_builder() => (
            ErrorKind::Invalid,
            format!("cannot build a request to {server}: {cause}"),
            "check the endpoint, and the length of the name",
        ),
        _ if error.is_connect() => (
            ErrorKind::Unavailable,
            match error.is_timeout() {
                true => format!("cannot connect to {server}: timed out"),
                false => format!("cannot connect to {server}: {cause}"),
            },
            "check the endpoint, and that this machine can reach it",
        ),
        _ => {
            let message = format!("lost the connection to {server}: {cause}");
            return Error::new(ErrorKind::Unavailable, message);
        }
    };
    Error::new(kind, message).with_hint(hint)
}

fn root_cause<'a>(
    mut error: &'a (dyn std::error::Error + 'static),
) -> &'a (dyn std::error::Error + 'static) {
    loop {
        // An I/O error's `source` skips the error that it wraps.
        let wrapped = error.downcast_ref().and_then(std::io::Error::get_ref);
        match wrapped.map(|inner| inner as _).or_else(|| error.source()) {
            Some(cause) => error = cause,
            None => return error,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_and_link_local_addresses_bypass_the_proxy() {
        let is_local =
            |host: &str| is_loopback_or_link_local(&format!("http://{host}").parse().unwrap());
        let local = ["127.0.0.1:9", "[::1]", "169.254.0.7", "[fd00:ec2::7]"];
        assert!(local.into_iter().all(is_local));
        assert!(!["10.0.0.1", "s3.example"].into_iter().any(is_local));
    }
}
