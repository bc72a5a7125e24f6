//! Reads the scores that were given to checkpoints after their commits, and who is about to give more.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ckptsync_core::Result;
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use crate::paths::{self, Record, ScoreName};
use crate::records::Dated;
use crate::store::each;
use crate::{Metrics, MetricsJson, Store};

/// A follower that has not renewed its record for this long holds back no prune.
const FOLLOWER_LIFETIME: SignedDuration = SignedDuration::from_hours(1);

/// The body of a record in `scores/`.
#[derive(Serialize, Deserialize)]
pub(crate) struct ScoreRecord {
    pub(crate) metrics: MetricsJson,
}

impl Store {
    /// A record that cannot be read counts as absent. The others never change, so each is read once.
    pub(super) async fn read_scores(&self) -> Result<Arc<BTreeMap<ScoreName, Metrics>>> {
        let objects = self.remote().list_records(&paths::scores()).await?;
        let names = objects.iter().filter_map(|it| ScoreName::parse(&it.key));
        let known = &self.state().scores.clone();
        let read = |name: ScoreName| async move {
            if let Some(metrics) = known.get(&name) {
                return Ok(Some((name, metrics.clone())));
            }
            let record = self.read_if_there::<ScoreRecord>(&name.key()).await?;
            Ok(record.map(|it| (name, it.metrics.0)))
        };
        let scores = each(names.collect(), read).await?;
        let scores = Arc::new(BTreeMap::from_iter(scores.into_iter().flatten()));
        self.state().scores = scores.clone();
        Ok(scores)
    }

    pub(super) async fn live_followers(&self, records: &BTreeSet<Record>) -> Result<Vec<u32>> {
        let names = records.iter().filter_map(|record| match record {
            Record::Follower(name) => Some(*name),
            _ => None,
        });
        let read = |name| async move {
            let record = self.read_record_if_there::<Dated>(Record::Follower(name));
            let is_live = |it: &Dated| self.now().duration_since(it.time) < FOLLOWER_LIFETIME;
            Ok(record.await?.filter(is_live).map(|_| name))
        };
        let followers = each(names.collect(), read).await?;
        Ok(followers.into_iter().flatten().collect())
    }
}
