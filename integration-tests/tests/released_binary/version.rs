//! The versions of ckptsync that the tests run.

use std::path::PathBuf;

use integration_tests::tools;

#[derive(Clone, Copy, Debug)]
pub enum Version {
    /// This checkout.
    Current,
    Released(&'static str),
}

impl Version {
    /// `scripts/install` builds each of these.
    pub const RELEASES: [Self; 1] = [Self::Released("0.1.0")];

    pub fn binary(self) -> PathBuf {
        match self {
            Self::Current => tools::ckptsync().to_owned(),
            Self::Released(version) => tools::released_ckptsync(version),
        }
    }
}
