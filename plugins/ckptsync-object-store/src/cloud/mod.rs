//! What S3 and Cloud Storage share: their XML API, HTTP, and credentials that expire.

mod address;
mod answer;
mod bridge;
mod credentials;
mod environment;
mod refusal;
mod sign_in;
mod tls;
mod transport;

pub(crate) use address::{Endpoint, bucket_of};
pub(crate) use bridge::{Bridge, Service};
pub(crate) use credentials::{Credentials, Lease, Source};
pub(crate) use environment::{Environment, read_small_file};
pub(crate) use refusal::Refusal;
pub(crate) use sign_in::SignIn;
#[cfg(feature = "gcs")]
pub(crate) use transport::read_answer;
pub(crate) use transport::{Request, Response, Transport};
