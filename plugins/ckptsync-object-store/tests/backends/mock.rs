//! A mock HTTP server whose responses a test defines, and a home folder for the client.

// The tests of each service use only part of this module.
#![cfg_attr(not(all(feature = "s3", feature = "gcs")), allow(dead_code))]

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use ckptsync_core::{BackendConfig, Registry, Result, Storage};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tempfile::TempDir;

use crate::operations::open_in;

pub const PRIVATE_KEY: &str = include_str!("fixtures/test-only.key");
/// An address at which nothing listens.
pub const CLOSED_PORT: &str = "http://127.0.0.1:1";

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub target: String,
    pub body: String,
    headers: HashMap<String, String>,
}

impl Request {
    /// Returns an empty string if the header was not sent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    /// The key id and the region of an AWS signature.
    pub fn signer(&self) -> (&str, &str) {
        let signature = self.header("authorization");
        let mut scope = signature.split_once("Credential=").unwrap().1.split('/');
        (scope.next().unwrap(), scope.nth(1).unwrap())
    }
}

#[derive(Clone)]
pub struct Response {
    status: u16,
    headers: String,
    body: String,
    missing_bytes: usize,
}

impl Response {
    pub fn new(status: u16, body: impl ToString) -> Self {
        Self {
            status,
            headers: "etag: \"1\"\r\n".to_owned(),
            body: body.to_string(),
            missing_bytes: 0,
        }
    }

    pub fn error(status: u16, code: &str, message: &str) -> Self {
        let fields = format!("<Code>{code}</Code>\n<Message>{message}</Message>");
        Self::new(status, format!("<Error>{fields}</Error>"))
    }

    /// A listing page of one-byte objects, with the XML in `more` appended.
    pub fn listing(names: &[&str], more: &str) -> Self {
        let rest = "<Size>1</Size><LastModified>2025-01-01T00:00:00Z</LastModified>";
        let entry = |name| format!("<Contents><Key>{name}</Key>{rest}</Contents>");
        let page = names.iter().map(entry).collect::<String>() + more;
        Self::new(200, format!("<ListBucketResult>{page}</ListBucketResult>"))
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }

    /// Declares a content length that is one byte more than it sends.
    pub fn truncated(mut self) -> Self {
        self.missing_bytes = 1;
        self
    }
}

pub struct Mock {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Mock {
    /// Starts a server. `handler` gets each request, and the number of earlier requests.
    pub fn start(handler: impl Fn(&Request, usize) -> Response + Send + 'static) -> Self {
        Self::listen(None, handler)
    }

    pub fn always(response: Response) -> Self {
        Self::start(move |_, _| response.clone())
    }

    pub fn empty_bucket() -> Self {
        Self::always(Response::listing(&[], ""))
    }

    pub fn empty_bucket_over_tls(certificate: &str) -> Self {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let certificate = CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap();
        let key = PrivateKeyDer::from_pem_slice(PRIVATE_KEY.as_bytes()).unwrap();
        let config = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|builder| {
                let builder = builder.with_no_client_auth();
                builder.with_single_cert(vec![certificate], key)
            });
        Self::listen(Some(config.unwrap().into()), |_, _| {
            Response::listing(&[], "")
        })
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    pub fn last(&self) -> Request {
        self.requests().pop().expect("a request")
    }

    fn listen(
        tls: Option<Arc<rustls::ServerConfig>>,
        handler: impl Fn(&Request, usize) -> Response + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let requests = Arc::<Mutex<Vec<Request>>>::default();
        let log = requests.clone();
        let respond = move |request: Request| {
            let mut log = log.lock().unwrap();
            log.push(request.clone());
            handler(&request, log.len() - 1)
        };
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                // If the client disconnects, its test decides whether that is a failure.
                let _ = match &tls {
                    Some(config) => {
                        let session = rustls::ServerConnection::new(config.clone()).unwrap();
                        serve(rustls::StreamOwned::new(session, socket), &respond)
                    }
                    None => serve(socket, &respond),
                };
            }
        });
        Self { url, requests }
    }
}

fn serve(stream: impl Read + Write, respond: &impl Fn(Request) -> Response) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    if !stream
        .fill_buf()?
        .first()
        .is_some_and(u8::is_ascii_uppercase)
    {
        return stream.get_mut().write_all(b"HTTP/1.1 400 Bad\r\n\r\n");
    }
    let lines = stream.by_ref().lines().map_while(io::Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let fields = head.iter().filter_map(|line| line.split_once(": "));
    let mut start = head[0].split(' ').map(str::to_owned);
    let mut request = Request {
        method: start.next().unwrap(),
        target: start.next().unwrap(),
        headers: fields.map(|(k, v)| (k.to_owned(), v.to_owned())).collect(),
        body: String::new(),
    };
    let length = request.header("content-length").parse().unwrap_or(0);
    let mut body = stream.by_ref().take(length);
    body.read_to_string(&mut request.body)?;

    let is_head = request.method == "HEAD";
    let response = respond(request);
    let text = format!(
        "HTTP/1.1 {} Mock\r\nconnection: close\r\ncontent-length: {}\r\n{}\r\n{}",
        response.status,
        response.body.len() + response.missing_bytes,
        response.headers,
        if is_head { "" } else { &response.body }
    );
    stream.get_mut().write_all(text.as_bytes())?;
    stream.get_mut().flush()
}

/// A home folder, and all the environment variables that a backend will see.
pub struct User {
    home: TempDir,
    pub variables: HashMap<String, String>,
}

impl User {
    pub fn new() -> Self {
        let user = Self {
            home: TempDir::new().unwrap(),
            variables: HashMap::new(),
        };
        let home = user.path("");
        user.set("HOME", &home)
    }

    pub fn set(mut self, name: &str, value: &str) -> Self {
        self.variables.insert(name.to_owned(), value.to_owned());
        self
    }

    pub fn path(&self, name: &str) -> String {
        self.home.path().join(name).to_str().unwrap().to_owned()
    }

    /// Writes a file in the home folder, and returns its path.
    pub fn write(&self, name: &str, text: impl ToString) -> String {
        let path = self.home.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text.to_string()).unwrap();
        self.path(name)
    }

    /// A user with no credentials yet, for whom S3 and every other AWS service point to `server`.
    pub fn of(server: &Mock) -> Self {
        Self::new().set("AWS_ENDPOINT_URL", &server.url)
    }

    pub fn with_keys(self) -> Self {
        self.set("AWS_ACCESS_KEY_ID", "AKIAVARIABLES00000Q7")
            .set("AWS_SECRET_ACCESS_KEY", "hush")
    }

    #[cfg(feature = "s3")]
    pub fn s3_config(&self) -> ckptsync_object_store::S3Config {
        ckptsync_object_store::S3Config::default().with_env(self.variables.clone())
    }

    #[cfg(feature = "s3")]
    pub async fn s3(&self) -> Arc<dyn Storage> {
        open(self.s3_config(), "s3://ml/run").await.unwrap()
    }

    /// Opens and lists, as a command does at its start.
    #[cfg(feature = "s3")]
    pub async fn list_s3(&self) -> Result<Vec<String>> {
        crate::operations::names(&*open(self.s3_config(), "s3://ml/run").await?).await
    }
}

/// Returns one section of an AWS config or credentials file.
pub fn profile(header: &str, id: &str) -> String {
    format!("[{header}]\naws_access_key_id = {id}\naws_secret_access_key = hush\n")
}

pub async fn open(config: impl BackendConfig + 'static, uri: &str) -> Result<Arc<dyn Storage>> {
    let mut registry = Registry::new();
    registry.register(uri.split(':').next().unwrap(), config);
    open_in(&registry, uri).await
}

/// Advances tokio's clock, which decides when credentials are renewed.
pub async fn advance_clock(seconds: u64) {
    tokio::time::pause();
    tokio::time::advance(std::time::Duration::from_secs(seconds)).await;
    tokio::time::resume();
}
