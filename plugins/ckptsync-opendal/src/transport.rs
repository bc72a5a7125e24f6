//! The HTTP client that OpenDAL is given.
//!
//! OpenDAL's own client accepts only bodies that are whole in memory, and its services lose the
//! status of responses such as 401 and 429.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{TryStreamExt, future};
use http::header::{CONTENT_LENGTH, RANGE};
use http::{Method, Request, Response, StatusCode};
use opendal::{
    Buffer, Error, ErrorKind, HttpBody, HttpTransport, HttpTransporter, Operator, Result,
};
use parking_lot::Mutex;
use reqwest::{Body, Certificate, Client};

/// The pause doubles after each failure, so a block is retried for about half a minute.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const BLOCK_RETRIES: u32 = 7;

pub(crate) type Chunks = BoxStream<'static, io::Result<Bytes>>;

#[derive(Clone)]
pub(crate) struct Transport {
    client: Client,
    put_mode: PutMode,
}

/// How a PUT request with a body is sent.
#[derive(Clone)]
enum PutMode {
    SentOnce,
    Retried,
    Replaced(Arc<Mutex<Option<Chunks>>>, Option<u64>),
}

impl Transport {
    pub(crate) fn new(endpoint: &str) -> reqwest::Result<Self> {
        // Another crate in the build may turn decoding on, which would alter an object's bytes.
        let verbatim = || {
            Client::builder()
                .no_gzip()
                .no_brotli()
                .no_zstd()
                .no_deflate()
        };
        let builder = || match is_loopback(endpoint) {
            true => verbatim().no_proxy(),
            false => verbatim(),
        };
        // Slim container images have no root certificates, so fall back to the bundled ones.
        let client = builder().build().or_else(|_| {
            let bundled = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter();
            let bundled = bundled.filter_map(|root| Certificate::from_der(root).ok());
            builder().tls_certs_only(bundled).build()
        })?;
        Ok(Self {
            client,
            put_mode: PutMode::SentOnce,
        })
    }

    /// Retries each PUT after a temporary failure, since OpenDAL's writer cannot continue after
    /// one.
    pub(crate) fn retrying(&self) -> Self {
        self.with(PutMode::Retried)
    }

    /// Sends `chunks` in place of the body of the next PUT that has one.
    pub(crate) fn streaming(&self, chunks: Chunks, length: Option<u64>) -> Self {
        self.with(PutMode::Replaced(
            Arc::new(Mutex::new(Some(chunks))),
            length,
        ))
    }

    pub(crate) fn install_in(self, operator: Operator) -> Operator {
        let context = operator
            .base_context()
            .with_http_transport(HttpTransporter::new(self));
        operator.with_context(context)
    }

    fn with(&self, put_mode: PutMode) -> Self {
        let client = self.client.clone();
        Self { client, put_mode }
    }

    async fn send(
        &self,
        head: &http::request::Parts,
        body: Option<Body>,
    ) -> Result<Response<HttpBody>> {
        let mut request = self
            .client
            .request(head.method.clone(), head.uri.to_string());
        if let Some(body) = body {
            request = request.body(body);
        }
        let mut received = request
            .headers(head.headers.clone())
            .send()
            .await
            .map_err(connection_error)?;
        check_response(head, &received)?;
        let (status, headers) = (received.status(), std::mem::take(received.headers_mut()));
        let pieces = received
            .bytes_stream()
            .try_filter(|piece| future::ready(!piece.is_empty()));
        let mut response = Response::new(HttpBody::new(
            pieces.map_ok(Buffer::from).map_err(connection_error),
            None,
        ));
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        Ok(response)
    }
}

impl HttpTransport for Transport {
    async fn fetch(&self, request: Request<Buffer>) -> Result<Response<HttpBody>> {
        let (mut head, body) = request.into_parts();
        if body.is_empty() {
            return self.send(&head, None).await;
        }
        let bytes = body.to_bytes();
        match (&self.put_mode, &head.method) {
            (PutMode::Replaced(chunks, length), &Method::PUT) => {
                let chunks = chunks.lock().take();
                let chunks = chunks.ok_or_else(|| unexpected("the body was requested twice"))?;
                head.headers.remove(CONTENT_LENGTH);
                head.headers
                    .extend(length.map(|length| (CONTENT_LENGTH, length.into())));
                return self.send(&head, Some(Body::wrap_stream(chunks))).await;
            }
            (PutMode::Retried, &Method::PUT) => {
                for failures in 0..BLOCK_RETRIES {
                    match self.send(&head, Some(bytes.clone().into())).await {
                        Err(error) if error.is_temporary() => {}
                        outcome => return outcome,
                    }
                    tokio::time::sleep(FIRST_PAUSE * (1 << failures)).await;
                }
            }
            _ => {}
        }
        self.send(&head, Some(bytes.into())).await
    }
}

/// Turns responses that an OpenDAL service would misinterpret into errors. All others are left to
/// the service.
fn check_response(request: &http::request::Parts, response: &reqwest::Response) -> Result<()> {
    let status = response.status();
    let status_message = || format!("the server returned {status}");
    let azure_code = response.headers().get("x-ms-error-code");
    let wants_an_offset = request
        .headers
        .get(RANGE)
        .is_some_and(|range| !range.as_bytes().starts_with(b"bytes=0-"));
    Err(match status.as_u16() {
        401 => Error::new(ErrorKind::PermissionDenied, status_message()),
        404 if azure_code.is_some_and(|code| code == "ContainerNotFound") => {
            Error::new(ErrorKind::ConfigInvalid, "the container does not exist")
        }
        411 | 413 | 501 | 507 => unexpected(status_message()),
        408 | 423 | 429 | 500.. => unexpected(status_message()).set_temporary(),
        // A login page has no entries, and must not be mistaken for an empty folder.
        200..207 if request.method == "PROPFIND" => {
            let message = format!("{}, which is not WebDAV", status_message());
            Error::new(ErrorKind::ConfigInvalid, message)
        }
        _ if status == StatusCode::OK && wants_an_offset => {
            Error::new(ErrorKind::Unsupported, "the server ignores byte ranges")
        }
        _ => return Ok(()),
    })
}

/// A proxy would resolve a loopback address to its own machine, so these must bypass it.
fn is_loopback(endpoint: &str) -> bool {
    let uri = endpoint.parse::<http::Uri>().unwrap_or_default();
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost"
        || host
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback())
}

fn unexpected(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unexpected, message)
}

/// The URL is left out, since it may hold a token.
fn connection_error(cause: reqwest::Error) -> Error {
    let is_transient = !cause.is_builder() && !cause.is_redirect();
    unexpected("")
        .with_temporary(is_transient)
        .set_source(cause.without_url())
}
