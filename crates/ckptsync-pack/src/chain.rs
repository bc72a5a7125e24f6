//! The frames that a chunk needs besides its own, if that is a delta.

use blake3::Hash;

use crate::Place;

/// The most deltas that a reader applies to rebuild one chunk.
pub const MAX_DEPTH: usize = 64;
/// The most links in one index.
pub const MAX_LINKS: usize = 8 << 20;
/// Only this many links have a tag, because the tags would be most of the index otherwise.
const TAGGED: usize = 8;

/// What a delta builds on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chain {
    /// The hash of the chunk that the delta is subtracted from.
    pub base: Hash,
    /// The frame of that chunk, that of its base, and so on. The last stands alone, and is called the root.
    pub links: Vec<Link>,
}

/// An earlier state of a chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    /// Where its frame is.
    pub place: Place,
    /// The start of its hash, by which a reader finds that it has this state already. It is 0 if it is not given.
    pub tag: u32,
}

impl Link {
    /// The tag of a chunk with this hash.
    pub fn tag_of(hash: &Hash) -> u32 {
        let [a, b, c, d, ..] = *hash.as_bytes();
        u32::from_le_bytes([a, b, c, d])
    }
}

impl Chain {
    /// The chain of a delta whose `base` is at `place`, and has the links `further`.
    pub fn on(base: Hash, place: Place, further: &[Link]) -> Self {
        let tag = Link::tag_of(&base);
        let mut links = [&[Link { place, tag }], further].concat();
        links.iter_mut().skip(TAGGED).for_each(|link| link.tag = 0);
        Self { base, links }
    }
}
