//! Makes sure that the server checks every upload, as cheaply as it can.
//!
//! Bodies are not signed, since SHA-256 would cost more than all the rest of an upload. A CRC costs
//! almost nothing, but a server that does not support it may silently ignore it. So uploads also
//! carry an MD5, which every server supports, until the server has echoed the CRC.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ckptsync_core::{Error, ErrorKind, Result};
use http::{HeaderMap, HeaderValue};
use md5::{Digest, Md5};
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use crate::cloud::{ErrorResponse, Request};

const CRC: &str = "x-amz-checksum-crc64nvme";
const ALGORITHM: &str = "x-amz-checksum-algorithm";
const MD5: &str = "content-md5";

/// How an S3 server is to check the bytes of an upload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum S3Checksum {
    /// CRC64NVME if the server shows that it supports it, and MD5 otherwise.
    #[default]
    Auto,
    /// MD5 alone, which costs more CPU.
    Md5,
}

/// What is known about the server's support for CRC64NVME.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Support {
    Unknown,
    Echoed,
    /// The CRC is still sent, since an upload that was started with it may need it.
    Ignored,
    Refused,
}

#[derive(Debug)]
pub(super) struct Checksums(Mutex<Support>);

impl Checksums {
    pub(super) fn new(choice: S3Checksum) -> Self {
        Self(Mutex::new(match choice {
            S3Checksum::Auto => Support::Unknown,
            S3Checksum::Md5 => Support::Refused,
        }))
    }

    /// Adjusts the checksum headers of a request, to which object_store has already added the CRC.
    pub(super) async fn prepare(&self, request: &mut Request) -> Result<()> {
        // A bulk delete has this header as well as an MD5, and some servers reject two checksums.
        request.headers.remove("x-amz-checksum-sha256");
        let support = *self.support();
        // The checksum of a copy would be that of its empty body.
        if support == Support::Refused || request.copy.is_some() {
            request.headers.remove(CRC);
            request.headers.remove(ALGORITHM);
        }
        if request.is_upload() && support != Support::Echoed {
            let bytes = request.body.bytes().clone();
            let digest = tokio::task::spawn_blocking(move || Md5::digest(&bytes)).await;
            let digest = digest.map_err(|cause| Error::new(ErrorKind::Other, cause.to_string()))?;
            let digest = HeaderValue::try_from(BASE64_STANDARD.encode(digest));
            request
                .headers
                .insert(MD5, digest.expect("base64 is ASCII"));
        }
        Ok(())
    }

    /// Records what a successful response shows about CRC support. Fails if nothing shows that the
    /// server checked the bytes.
    pub(super) fn confirm(&self, sent: &HeaderMap, received: &HeaderMap) -> Result<()> {
        let mut support = self.support();
        let is_echoed = |name| sent.contains_key(name) && sent.get(name) == received.get(name);
        if is_echoed(CRC) || is_echoed(ALGORITHM) {
            if *support == Support::Unknown {
                *support = Support::Echoed;
            }
        } else if sent.contains_key(CRC) {
            if matches!(*support, Support::Unknown | Support::Echoed) {
                tracing::info!("the server ignores CRC64NVME, so uploads carry MD5");
                *support = Support::Ignored;
            }
            if !sent.contains_key(MD5) {
                let message = "the server did not confirm the checksum";
                return Err(Error::new(ErrorKind::Unavailable, message));
            }
        }
        Ok(())
    }

    /// Stops sending the CRC if `error_response` may have been caused by it. Returns whether the
    /// request should be sent again without it.
    pub(super) fn give_up_crc(&self, sent: &HeaderMap, error_response: &ErrorResponse) -> bool {
        let text =
            format!("{} {}", error_response.code, error_response.message).to_ascii_lowercase();
        let mentions = |words: &[&str]| words.iter().any(|word| text.contains(word));
        let unknown_to_server = match error_response.status.as_u16() {
            501 => true,
            400 => mentions(&["checksum", "crc64", "header"]) && !mentions(&["match", "authoriz"]),
            _ => false,
        };
        if !unknown_to_server || !(sent.contains_key(CRC) || sent.contains_key(ALGORITHM)) {
            return false;
        }
        if std::mem::replace(&mut *self.support(), Support::Refused) != Support::Refused {
            tracing::info!("the server refuses CRC64NVME, so uploads carry MD5");
        }
        true
    }

    fn support(&self) -> MutexGuard<'_, Support> {
        self.0.lock()
    }
}
