//! fake-gcs-server, the usual emulator of Google Cloud Storage.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::process::Command;

use crate::port::Port;
use crate::server::Server;
use crate::{Reachable, http, tools};

/// An unmodified fake-gcs-server with one empty bucket, [`FakeGcs::BUCKET`]. It accepts any client.
pub struct FakeGcs {
    _server: Server,
    port: Port,
}

impl FakeGcs {
    /// The bucket that exists from the start.
    pub const BUCKET: &str = "checkpoints";

    /// Starts it the way `scripts/choose-images` chose.
    pub fn start() -> Self {
        let port = Port::reserve();
        let listen = format!("-port={}", port.number);
        let url = format!("-external-url=http://127.0.0.1:{}", port.number);
        let args = [
            "-scheme=http",
            "-backend=memory",
            "-public-host=127.0.0.1",
            &listen,
            &url,
        ];
        let server = if let Some(image) = tools::image("FAKE_GCS_IMAGE") {
            Server::container(&image, &args, &[], port.number)
        } else {
            let mut command = Command::new(tools::program("fake-gcs-server"));
            command.env_clear().args(args).arg("-host=127.0.0.1");
            Server::process(command)
        };
        server.wait_until_ready(|| http::request(port.number, "GET", "/storage/v1/b", "").is_ok());
        let gcs = Self {
            _server: server,
            port,
        };
        gcs.create_bucket(Self::BUCKET);
        gcs
    }

    /// Its port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port.number
    }

    /// `http://127.0.0.1:PORT`, the value of `STORAGE_EMULATOR_HOST`.
    pub fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.port())
    }

    /// `gs://checkpoints/PREFIX`.
    pub fn uri(&self, prefix: &str) -> String {
        format!("gs://{}/{prefix}", Self::BUCKET)
    }

    /// Adds a bucket.
    pub fn create_bucket(&self, name: &str) {
        let bucket = serde_json::json!({ "name": name }).to_string();
        http::request(self.port(), "POST", "/storage/v1/b", &bucket).expect("a new bucket");
    }

    /// The full keys in [`FakeGcs::BUCKET`] that begin with `prefix`, from the JSON API.
    pub fn keys(&self, prefix: &str) -> BTreeSet<String> {
        let path = format!("/storage/v1/b/{}/o", Self::BUCKET);
        let listing = http::request(self.port(), "GET", &path, "").expect("a listing");
        let listing: serde_json::Value = serde_json::from_str(&listing).expect("JSON");
        let items = listing["items"].as_array().into_iter().flatten();
        items
            .map(|item| {
                item["name"]
                    .as_str()
                    .expect("an object with a name")
                    .to_owned()
            })
            .filter(|name| name.starts_with(prefix))
            .collect()
    }
}

impl Reachable for FakeGcs {
    fn client_env(&self) -> Vec<(&'static str, OsString)> {
        vec![("STORAGE_EMULATOR_HOST", self.endpoint().into())]
    }
}
