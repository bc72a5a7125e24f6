//! How a manifest or a record names one node's tree.

use ckptsync_core::Key;
use ckptsync_sync::Hash;
use ckptsync_tree::TreeId;
use serde::{Deserialize, Serialize};

use crate::id::Version;
use crate::packed::{Name, ShareItem};
use crate::paths;

/// Where one node's tree is stored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TreeRef {
    pub(crate) rank: u32,
    /// The version that stored it.
    pub(crate) data: Version,
    /// The index of that version that has the listing. Without one, the tree is in an archive.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) index: Option<ShareItem>,
    /// The size and the hash of the listing, or of the archive.
    pub(crate) size: u64,
    #[serde(with = "hex")]
    pub(crate) blake3: Hash,
    /// The two parts of its [`TreeId`].
    pub(crate) run: u64,
    pub(crate) number: u64,
}

impl TreeRef {
    pub(crate) fn id(&self) -> TreeId {
        TreeId {
            run: self.run,
            number: self.number,
        }
    }

    pub(crate) fn index_name(&self) -> Option<Name> {
        let version = self.data;
        self.index.map(|item| Name { version, item })
    }

    /// The path of its archive in the data folder of its version, if it has one.
    pub(crate) fn archive(&self) -> Option<Key> {
        self.index.is_none().then(paths::tree_archive)
    }
}

/// A hash as JSON text.
pub(crate) mod hex {
    use ckptsync_sync::Hash;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(crate) fn serialize<S: Serializer>(hash: &Hash, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&hash.to_hex())
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Hash, D::Error> {
        Hash::from_hex(String::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}
