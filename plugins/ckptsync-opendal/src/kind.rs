//! The services that this crate has special handling for.

/// Each customary URI scheme with OpenDAL's name for its service.
pub(crate) const SCHEMES: [(&str, &str); 7] = [
    ("az", "azblob"),
    ("azblob", "azblob"),
    ("sftp", "sftp"),
    ("swebhdfs", "webhdfs"),
    ("webdav", "webdav"),
    ("webdavs", "webdav"),
    ("webhdfs", "webhdfs"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Azblob,
    Sftp,
    Webdav,
    Webhdfs,
    /// Any other service. It is handled according to the capabilities that it declares.
    Other,
}

impl Kind {
    pub(crate) fn of(service: &str) -> Self {
        match service {
            "azblob" => Self::Azblob,
            "sftp" => Self::Sftp,
            "webdav" => Self::Webdav,
            "webhdfs" => Self::Webhdfs,
            _ => Self::Other,
        }
    }

    pub(crate) fn title(self) -> Option<&'static str> {
        match self {
            Self::Azblob => Some("Azure Blob Storage"),
            Self::Sftp => Some("SFTP"),
            Self::Webdav => Some("WebDAV"),
            Self::Webhdfs => Some("WebHDFS"),
            Self::Other => None,
        }
    }

    /// Whether a whole file must be sent as the body of a single request.
    pub(crate) fn uploads_in_one_request(self) -> bool {
        matches!(self, Self::Webdav | Self::Webhdfs)
    }
}
