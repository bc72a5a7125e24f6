//! A small hyperparameter tuner. It runs three trials from an archive, pulls their checkpoints from
//! the workers, keeps each trial's best two and its newest, and mirrors them to URI. Kill it,
//! delete DIR if you like, and start it again: every trial resumes.
//!
//! ```sh
//! python3 -m zipfile -c trial.zip crates/ckptsync/examples/tuner/trial.py
//! cargo run -p ckptsync --example tuner -- trial.zip DIR s3://bucket/sweep-1
//! ```

mod trial;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ckptsync::{
    Archive, Backend, BackgroundMirror, ErrorKind, Key, Location, StorageSyncClient, SyncClient,
    SyncConfig, SyncMethod, SyncOptions, Syncers, default_registry,
};
use tokio::task::JoinSet;

use trial::Trial;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const LEARNING_RATES: [f64; 3] = [0.05, 0.3, 1.05];

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [zip, dir, uri] = arguments.as_slice() else {
        return Err("usage: tuner ZIP DIR URI".into());
    };
    let (dir, uri): (_, Location) = (std::path::absolute(dir)?, uri.parse()?);
    let results = dir.join("results");
    std::fs::create_dir_all(&results)?;
    // With real workers, leave out the last two settings: the default is rsync over ssh.
    let config = SyncConfig::default()
        .with_upload_dir(uri.clone())
        .with_sync_to_driver(SyncMethod::closure(copy_on_this_machine))
        .with_sync_to_this_machine(true);
    let syncers = Syncers::new(config)?;

    // Download everything in the bucket first, because the mirror deletes what is not on this disk.
    let cloud = syncers.cloud(&results, "").await?;
    cloud.sync_down();
    match cloud.wait().await {
        Err(error) if error.kind() == ErrorKind::NotFound => println!("starting a new sweep"),
        fetched => fetched?,
    }
    let mirror = BackgroundMirror::builder().pair(&results, uri).delete(true);
    let mirror = mirror.interval(Duration::from_secs(1)).start().await?;

    let mut trials = JoinSet::new();
    for rate in LEARNING_RATES {
        let name = format!("rate-{rate}").replace('.', "_");
        let trial = Trial {
            rate,
            archive: Archive::from_location(zip.parse()?),
            results: results.join(&name),
            on_worker: dir.join("worker").join(&name),
        };
        trials.spawn(trial.run(syncers.clone()));
    }
    let losses = trials.join_all().await;
    for outcome in mirror.finish().await {
        outcome.result?;
    }

    let losses = losses.into_iter().collect::<Result<Vec<_>>>()?;
    if let Some((loss, path)) = losses.iter().min_by(|a, b| a.0.total_cmp(&b.0)) {
        println!("best: {} with loss {loss:e}", path.display());
    }
    Ok(())
}

/// Stands in for rsync, so that the example needs no second machine.
async fn copy_on_this_machine(source: Location, target: Location) -> ckptsync::Result<()> {
    let source = Location::local(Path::new(source.path()))?;
    let client: Arc<dyn SyncClient> = match default_registry().open(&source).await? {
        Backend::Storage(storage) => Arc::new(StorageSyncClient::new(storage, source)),
        Backend::SyncClient(client) => client,
    };
    let target = Path::new(target.path());
    client
        .sync_down(&Key::root(), target, &SyncOptions::default())
        .await
}
