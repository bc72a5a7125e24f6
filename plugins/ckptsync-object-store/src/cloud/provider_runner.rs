//! Runs reqsign's credential providers with our own file access, environment and HTTP connections.

use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ckptsync_core::{Error, ErrorKind, Result};
use http::StatusCode;
use parking_lot::Mutex;
use reqsign_core::{CommandExecute, CommandOutput, Context, FileRead, HttpSend, ProvideCredential};

use super::address::Endpoint;
use super::environment::{Environment, read_small_file};
use super::error_response::one_line;
use super::transport::{Request, Transport, read_small_body};

/// Enough for a `credential_process` that starts Python on a busy machine.
const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Debug)]
pub(crate) struct ProviderRunner {
    environment: Environment,
    transport: Arc<Transport>,
    /// Requests to a host that starts with the given prefix are sent to the given endpoint instead.
    endpoint_overrides: Vec<(&'static str, Endpoint)>,
}

/// One run of a provider.
#[derive(Clone, Debug)]
struct Attempt {
    runner: ProviderRunner,
    /// The error of the last request. reqsign often loses its cause, and whether it is retryable.
    failed_request: Arc<Mutex<Option<Error>>>,
}

impl ProviderRunner {
    pub(crate) fn new(
        environment: Environment,
        transport: Arc<Transport>,
        endpoint_overrides: Vec<(&'static str, Endpoint)>,
    ) -> Self {
        Self {
            environment,
            transport,
            endpoint_overrides,
        }
    }

    pub(crate) async fn run<P: ProvideCredential>(&self, provider: &P) -> Result<P::Credential> {
        let attempt = Attempt {
            runner: self.clone(),
            failed_request: Arc::default(),
        };
        let context = Context::new()
            .with_env(self.environment.clone())
            .with_file_read(attempt.clone())
            .with_command_execute(attempt.clone())
            .with_http_send(attempt.clone());
        let outcome = tokio::time::timeout(TIMEOUT, provider.provide_credential(&context)).await;
        let error = match outcome {
            Ok(Ok(Some(credential))) => return Ok(credential),
            Ok(Ok(None)) => Error::new(ErrorKind::Denied, "it returned no credentials"),
            Ok(Err(error)) => convert_error(&error),
            Err(_) => Error::new(ErrorKind::Denied, "no response in 20 s"),
        };
        Err(attempt.replace_request_error(None).unwrap_or(error))
    }

    /// Uses a short time-out. Outside its cloud, a metadata address usually drops packets silently,
    /// whereas a real metadata service responds at once.
    pub(crate) async fn run_with_metadata_timeout<P: ProvideCredential>(
        &self,
        provider: &P,
    ) -> Result<P::Credential> {
        let outcome = tokio::time::timeout(Duration::from_secs(3), self.run(provider)).await;
        outcome.unwrap_or_else(|_| Err(Error::new(ErrorKind::Unavailable, "no response in 3 s")))
    }
}

/// A parse error can quote a secret, so only the message and any file error are kept.
fn convert_error(error: &reqsign_core::Error) -> Error {
    let kind = match error.is_retryable() {
        true => ErrorKind::Unavailable,
        false => ErrorKind::Denied,
    };
    let message = error.to_string();
    let message = match message.split_once(": invalid ") {
        Some((start, _quote)) if start.contains("parse") => start,
        _ => &message,
    };
    let cause = std::error::Error::source(error);
    match cause.and_then(|cause| cause.downcast_ref::<reqsign_core::Error>()) {
        Some(cause) => convert_error(cause).context(one_line(message)),
        None => Error::new(kind, one_line(message)),
    }
}

impl Attempt {
    fn replace_request_error(&self, error: Option<Error>) -> Option<Error> {
        std::mem::replace(&mut self.failed_request.lock(), error)
    }

    async fn exchange(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>> {
        let (head, body) = request.into_parts();
        let host = head.uri.authority().map_or("", |host| host.as_str());
        let mut endpoint_overrides = self.runner.endpoint_overrides.iter();
        let base = match endpoint_overrides.find(|(start, _)| host.starts_with(start)) {
            Some((_, endpoint)) => endpoint.as_str().to_owned(),
            None => format!("{}://{host}", head.uri.scheme_str().unwrap_or("")),
        };
        let target = head.uri.path_and_query().map_or("", |path| path.as_str());
        let request = Request::new(head.method, target.to_owned(), head.headers, body.into());
        let response = self.runner.transport.send(&base, request).await?;
        let (head, body) = response.into_parts();
        if head.status.is_server_error() || head.status == StatusCode::TOO_MANY_REQUESTS {
            let message = format!("the server returned {}", head.status);
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        Ok(http::Response::from_parts(
            head,
            read_small_body(body).await?,
        ))
    }
}

impl HttpSend for Attempt {
    async fn http_send(
        &self,
        request: http::Request<Bytes>,
    ) -> reqsign_core::Result<http::Response<Bytes>> {
        self.replace_request_error(None);
        self.exchange(request).await.map_err(|error| {
            let reported = reqsign_core::Error::unexpected(error.to_string());
            let reported = reported.set_retryable(error.is_retryable());
            self.replace_request_error(Some(error));
            reported
        })
    }
}

impl FileRead for Attempt {
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        read_small_file(Path::new(path)).await.map_err(|cause| {
            reqsign_core::Error::config_invalid(format!("cannot read {path}: {cause}"))
        })
    }
}

impl CommandExecute for Attempt {
    async fn command_execute(
        &self,
        program: &str,
        arguments: &[&str],
    ) -> reqsign_core::Result<CommandOutput> {
        let mut command = tokio::process::Command::new(self.runner.environment.expand(program));
        // Standard input belongs to the trainer.
        let command = command.args(arguments).stdin(Stdio::null());
        let output = command.kill_on_drop(true).output().await.map_err(|cause| {
            reqsign_core::Error::config_invalid(format!("cannot run {program}: {cause}"))
        })?;
        Ok(CommandOutput {
            status: output.status.code().unwrap_or(-1),
            stdout: output.stdout,
            stderr: output.stderr,
        })
    }
}
