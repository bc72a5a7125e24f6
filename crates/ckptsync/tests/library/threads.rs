//! The API's snapshot cannot show `Send` and `Sync`, so this file fails to compile if one is lost.

use ckptsync::*;

const fn is_shared<T: Send + Sync>() {}

macro_rules! are_shared {
    ($($name:ty),* $(,)?) => { const _: () = { $(is_shared::<$name>();)* }; };
}

are_shared![
    Archive,
    Backend,
    BackgroundMirror,
    BackgroundMirrorBuilder,
    Cancellation,
    Catalog,
    Checkpoint,
    CheckpointManager,
    Cluster,
    Config,
    Error,
    Job,
    JobEnd,
    Location,
    ManagedCheckpoint,
    MirrorOutcome,
    NodeSyncer,
    Payload,
    Progress,
    PruneDecision,
    Registry,
    Restore,
    Restored,
    Retention,
    Save,
    Selection,
    MirrorStaging,
    StateStore,
    StorageSyncClient,
    Store,
    StoreBuilder,
    SyncConfig,
    SyncMethod,
    SyncOptions,
    Syncer,
    Syncers,
];

fn is_sent(_: impl IntoFuture<IntoFuture: Send>) {}

const _: fn(Store, Checkpoint, Retention) = |store, checkpoint, retention| {
    is_sent(Store::open(""));
    is_sent(Store::builder().open(store.location()));
    is_sent(default_registry().open(store.location()));
    is_sent(store.save(""));
    is_sent(store.restore(""));
    is_sent(store.list());
    is_sent(store.catalog());
    is_sent(store.verify(&checkpoint));
    is_sent(store.prune(&retention));
    is_sent(store.plan_prune(&retention));
};

const _: fn(Syncers, Syncer, NodeSyncer) = |syncers, cloud, node| {
    is_sent(syncers.cloud("", ""));
    is_sent(syncers.node("", ""));
    is_sent(syncers.wait());
    is_sent(cloud.wait());
    is_sent(node.set_worker(""));
    is_sent(node.sync_up_to_new_location(""));
    is_sent(node.checkpoint_reported());
    is_sent(node.wait());
};

const _: fn(Job, BackgroundMirror) = |job, mirror| {
    is_sent(job.run());
    is_sent(BackgroundMirror::builder().start());
    is_sent(mirror.finish());
};
