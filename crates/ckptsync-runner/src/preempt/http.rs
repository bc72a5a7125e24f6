//! Requests to a metadata service. They are plain HTTP, and must never go through a proxy.

use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Result};
use http::{Request, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

const LARGEST_BODY: usize = 1 << 20;

pub(super) struct Service {
    /// `host:port`
    address: String,
    host: String,
    pub timeout: Duration,
}

pub(super) struct Answer {
    pub status: StatusCode,
    body: String,
}

impl Service {
    /// `endpoint` is a URL, or a host with or without a port.
    pub fn at(endpoint: &str) -> Result<Self> {
        let uri = endpoint.trim().parse::<http::Uri>().ok();
        let uri = uri.filter(|it| it.scheme_str().is_none_or(|it| it == "http"));
        let authority = uri.as_ref().and_then(http::Uri::authority).ok_or_else(|| {
            let message = format!("{endpoint:?} is neither a host nor an http:// URL");
            Error::new(ErrorKind::Invalid, message)
        })?;
        Ok(Self {
            address: format!(
                "{}:{}",
                authority.host(),
                authority.port_u16().unwrap_or(80)
            ),
            host: authority.to_string(),
            timeout: Duration::from_secs(2),
        })
    }

    pub async fn ask(&self, method: &str, path: &str, headers: &[(&str, &str)]) -> Result<Answer> {
        let exchange = async {
            let mut request = Request::builder().method(method).uri(path);
            request = request
                .header(header::HOST, &self.host)
                .header(header::CONTENT_LENGTH, 0);
            for (name, value) in headers {
                request = request.header(*name, *value);
            }
            let stream = TokioIo::new(TcpStream::connect(&self.address).await?);
            let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
            let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
            let response = sender.send_request(request.body(String::new())?).await?;
            let status = response.status();
            let body = Limited::new(response.into_body(), LARGEST_BODY)
                .collect()
                .await?;
            let body = String::from_utf8_lossy(&body.to_bytes()).trim().to_owned();
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>(Answer { status, body })
        };
        let fault = match timeout(self.timeout, exchange).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(cause)) => format!("cannot reach {}: {cause}", self.host),
            Err(_) => format!("{} does not answer", self.host),
        };
        Err(Error::new(ErrorKind::Unavailable, fault))
    }
}

impl Answer {
    /// The body, if the request has succeeded.
    pub fn text(self) -> Result<String> {
        let fault = || format!("its metadata service answers {}", self.status);
        match self.status.is_success() {
            true => Ok(self.body),
            false => Err(Error::new(ErrorKind::Unavailable, fault())),
        }
    }

    pub fn json<T: serde::de::DeserializeOwned>(self) -> Result<T> {
        serde_json::from_str(&self.text()?).map_err(|cause| {
            let message = "its metadata service gives an unexpected answer";
            Error::new(ErrorKind::Unavailable, message).with_cause(cause)
        })
    }
}
