//! Where the server's data and the clients' files are: on disk, or in memory.

use std::env;
use std::fmt;
use std::path::PathBuf;

use clap::ValueEnum;
use integration_tests::{Machine, Minio};

use crate::measure::warm_memory;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Medium {
    /// In TMPDIR
    Disk,
    /// In /dev/shm, where the server hides less of a client's speed
    Tmpfs,
}

impl Medium {
    pub fn machine(self) -> Machine {
        Machine::under(&self.folder())
    }

    pub fn minio(self) -> Minio {
        Minio::start_under(&self.folder(), false)
    }

    pub fn minio_with_tls(self) -> Minio {
        Minio::start_under(&self.folder(), true)
    }

    /// Warms the memory that MinIO will fill. On disk it fills none, because it bypasses the page
    /// cache.
    pub fn prepare_to_store(self, bytes: u64) {
        if self == Self::Tmpfs {
            warm_memory(bytes);
        }
    }

    /// The start of a title in the chart, where the disk goes without saying.
    pub fn title(self, place: &str) -> String {
        match self {
            Self::Disk => place.to_owned(),
            Self::Tmpfs => format!("{place}, {self}"),
        }
    }

    fn folder(self) -> PathBuf {
        match self {
            Self::Disk => env::temp_dir(),
            Self::Tmpfs => PathBuf::from("/dev/shm"),
        }
    }
}

impl fmt::Display for Medium {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Disk => "disk",
            Self::Tmpfs => "tmpfs",
        })
    }
}
