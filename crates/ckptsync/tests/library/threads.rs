//! The snapshot of the public API cannot show `Send` and `Sync`. This file fails to compile if a
//! public type or future loses either.

use ckptsync::*;

const fn assert_send_sync<T: Send + Sync>() {}

macro_rules! assert_all_send_sync {
    ($($name:ty),* $(,)?) => { const _: () = { $(assert_send_sync::<$name>();)* }; };
}

assert_all_send_sync![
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

fn assert_send(_: impl IntoFuture<IntoFuture: Send>) {}

const _: fn(Store, Checkpoint, Retention) = |store, checkpoint, retention| {
    assert_send(Store::open(""));
    assert_send(Store::builder().open(store.location()));
    assert_send(default_registry().open(store.location()));
    assert_send(store.save(""));
    assert_send(store.restore(""));
    assert_send(store.list());
    assert_send(store.catalog());
    assert_send(store.verify(&checkpoint));
    assert_send(store.prune(&retention));
    assert_send(store.plan_prune(&retention));
};

const _: fn(Syncers, Syncer, NodeSyncer) = |syncers, cloud, node| {
    assert_send(syncers.cloud("", ""));
    assert_send(syncers.node("", ""));
    assert_send(syncers.wait());
    assert_send(cloud.wait());
    assert_send(node.set_worker(""));
    assert_send(node.sync_up_to_new_location(""));
    assert_send(node.checkpoint_reported());
    assert_send(node.wait());
};

const _: fn(Job, BackgroundMirror) = |job, mirror| {
    assert_send(job.run());
    assert_send(BackgroundMirror::builder().start());
    assert_send(mirror.finish());
};
