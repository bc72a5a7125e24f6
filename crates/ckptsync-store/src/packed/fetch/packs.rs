//! Reads some frames of a pack, from whichever copy of it exists. Nearby frames are read together.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_pack::{Contents, Fault, Frame, MAX_PACK, Place, frames};
use ckptsync_sync::Buffer;
use parking_lot::Mutex;

use super::MISSING;
use super::plan::Plan;
use crate::Store;
use crate::packed::inventory::{Inventory, Pack};
use crate::packed::names::{Name, PackCopy};

/// Reading past this many unwanted bytes is quicker than another request.
const WORTH_SKIPPING: u32 = 1 << 20;
/// How many times a reader tries a pack that keeps being replaced by a thinned copy.
const MOST_MOVES: usize = 10;
/// Most tables of contents are shorter than this.
const LIKELY_CONTENTS: u32 = 256;

/// Deals with the bytes of a span, on a thread that may block. The inner error means that they are
/// damaged.
pub(super) type Take = Arc<dyn Fn(&Span, Buffer) -> Result<Result<(), Fault>> + Send + Sync>;

pub(super) struct PackReader<'a> {
    store: &'a Store,
    /// The folders that have been listed, because a pack was not where it was first written.
    folders: Mutex<HashMap<Key, Arc<tokio::sync::Mutex<Inventory>>>>,
}

/// One range request.
pub(super) struct Span {
    bytes: Range<u32>,
    /// The wanted frames in order, each with its position in the copy if that is known.
    frames: Vec<(Place, Option<u32>)>,
}

impl<'a> PackReader<'a> {
    pub(super) fn new(store: &'a Store) -> Self {
        let folders = Mutex::default();
        Self { store, folders }
    }

    /// `places` are in `pack`, sorted and distinct. `take` may get a frame more than once.
    pub(super) async fn read(
        &self,
        plan: &Plan,
        pack: Name,
        places: &[Place],
        take: Take,
    ) -> Result<()> {
        let (mut gone, mut is_second_try) = (None, false);
        for _ in 0..MOST_MOVES {
            let copy = self.find(pack, gone.take()).await?;
            match self.read_copy(plan, (pack, copy), places, &take).await {
                Err(error) if error.kind() == ErrorKind::NotFound => gone = Some(copy),
                // Read it once more, because the bytes may have been corrupted in transit.
                Err(error) if error.kind() == ErrorKind::Damaged && !is_second_try => {
                    is_second_try = true;
                }
                read => return read,
            }
        }
        let pack = self.store.location().join(&pack.pack(PackCopy::Original));
        let message = format!("cannot read {pack}: it keeps being replaced by a thinned copy");
        Err(Error::new(ErrorKind::Unavailable, message))
    }

    /// Chooses the copy to read. `gone` is a copy that has just turned out to be missing.
    async fn find(&self, pack: Name, gone: Option<PackCopy>) -> Result<PackCopy> {
        let listed = {
            let mut folders = self.folders.lock();
            folders.entry(pack.folder()).or_default().clone()
        };
        let mut listed = listed.lock().await;
        let smallest = |listed: &Inventory| {
            let (copy, _) = listed.packs.get(&pack).and_then(Pack::smallest)?;
            Some(copy)
        };
        let likely = smallest(&listed).unwrap_or(PackCopy::Original);
        if gone != Some(likely) {
            return Ok(likely);
        }
        // During a thinning, one listing can miss both the old copy and the new one.
        for _ in 0..2 {
            *listed = self.store.inventory(&pack.folder()).await?;
            if let Some(copy) = smallest(&listed) {
                return Ok(copy);
            }
        }
        Err(self.store.damaged(&pack.pack(likely), MISSING))
    }

    async fn read_copy(
        &self,
        plan: &Plan,
        (pack, copy): (Name, PackCopy),
        places: &[Place],
        take: &Take,
    ) -> Result<()> {
        let key = pack.pack(copy);
        let spans = match copy {
            PackCopy::Original => spans(plan, places.iter().map(|&it| (it, it.offset))),
            PackCopy::Thinned(size) => self.spans_of_thinned(plan, &key, size, places).await?,
        };
        for span in spans {
            let (range, take) = (span.bytes.start.into()..span.bytes.end.into(), take.clone());
            let take = |bytes| self.store.compute(move || take(&span, bytes));
            let taken = self.store.engine()?.read_range(&key, range, take).await?;
            taken.map_err(|fault| self.store.damaged(&key, fault))?;
        }
        Ok(())
    }

    /// The frames of a thinned copy have moved. It is read whole if little else is in it, or if it has
    /// no table of contents.
    async fn spans_of_thinned(
        &self,
        plan: &Plan,
        key: &Key,
        size: u32,
        places: &[Place],
    ) -> Result<Vec<Span>> {
        let wanted: u64 = places.iter().map(|it| u64::from(it.length)).sum();
        let unwanted = u64::from(size).saturating_sub(wanted);
        let is_mostly_wanted = unwanted <= WORTH_SKIPPING.into() && plan.may_waste(unwanted);
        if !is_mostly_wanted && let Some(contents) = self.contents(key).await? {
            let moved = places.iter().map(|&it| Ok((it, contents.position(it)?)));
            let moved: Result<Vec<_>, Fault> = moved.collect();
            return Ok(spans(
                plan,
                moved.map_err(|it| self.store.damaged(key, it))?,
            ));
        }
        Ok(vec![Span {
            bytes: 0..size.clamp(1, MAX_PACK),
            frames: places.iter().map(|&place| (place, None)).collect(),
        }])
    }

    async fn contents(&self, key: &Key) -> Result<Option<Contents>> {
        let engine = self.store.engine()?;
        let start = |length: u32| {
            let copy = |bytes: Buffer| async move { Ok(bytes.to_vec()) };
            engine.read_range(key, 0..length.min(MAX_PACK).into(), copy)
        };
        let mut bytes = start(LIKELY_CONTENTS).await?;
        match Contents::size_in(&bytes) {
            Some(size) if size > LIKELY_CONTENTS => bytes = start(size).await?,
            Some(_) => {}
            None => return Ok(None),
        }
        // The frames of a copy are of use even if its table is damaged.
        Ok(Contents::decode(&bytes).ok())
    }
}

/// Joins frames, which come with their positions, into requests.
fn spans(plan: &Plan, frames: impl IntoIterator<Item = (Place, u32)>) -> Vec<Span> {
    let mut spans: Vec<Span> = Vec::new();
    for (place, position) in frames {
        let bytes = position.min(MAX_PACK)..position.min(MAX_PACK) + place.length;
        let is_near = |last: &&mut Span| {
            let gap = bytes.start.saturating_sub(last.bytes.end);
            bytes.start >= last.bytes.start && gap <= WORTH_SKIPPING && plan.may_waste(gap.into())
        };
        match spans.last_mut().filter(is_near) {
            Some(last) => {
                last.bytes.end = last.bytes.end.max(bytes.end);
                last.frames.push((place, Some(bytes.start)));
            }
            None => spans.push(Span {
                frames: vec![(place, Some(bytes.start))],
                bytes,
            }),
        }
    }
    spans
}

impl Span {
    pub(super) fn wanted_bytes(&self) -> u64 {
        self.frames.iter().map(|it| u64::from(it.0.length)).sum()
    }

    /// Finds the wanted frames in the span's `bytes`.
    pub(super) fn frames<'a>(
        &self,
        bytes: &'a [u8],
    ) -> impl Iterator<Item = Result<(Place, Frame<'a>), Fault>> {
        let mut all = frames(bytes).map_while(Result::ok);
        self.frames.iter().map(move |&(place, position)| {
            let frame = match position.map(|it| (it - self.bytes.start) as usize) {
                Some(start) => Frame::parse(bytes.get(start..).unwrap_or_default()),
                None => all
                    .find(|frame| frame.offset == place.offset)
                    .ok_or(Fault::LACKS_CHUNK),
            };
            Ok((place, frame?))
        })
    }
}
