//! Syncs one trial's folder until Ctrl-C. It periodically pulls the folder from a worker, if one is
//! given, and pushes it to the cloud.
//!
//! ```sh
//! printf 'upload_dir = "/tmp/bucket"\ncloud_sync_period = 5\n' > sync.toml
//! cargo run -p ckptsync --features rsync --example syncers -- sync.toml DIR [USER@WORKER]
//! ```

use std::pin::pin;
use std::time::Duration;

use ckptsync::{SyncConfig, SyncStatus, Syncers};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (config, dir, worker) = match arguments.as_slice() {
        [config, dir] => (config, dir, ""),
        [config, dir, worker] => (config, dir, worker.as_str()),
        _ => return Err("usage: syncers CONFIG DIR [USER@WORKER]".into()),
    };
    let syncers = Syncers::new(SyncConfig::load(config)?)?;
    let cloud = syncers.cloud(dir, "trial-0").await?;
    let node = syncers.node(dir, dir).await?;
    node.set_worker(worker).await?;

    let mut ctrl_c = pin!(tokio::signal::ctrl_c());
    loop {
        if node.sync_down_if_needed() == SyncStatus::Started {
            println!("pulling from {worker}");
        }
        if cloud.sync_up_if_needed() == SyncStatus::Started {
            println!("pushing to the cloud");
        }
        tokio::select! {
            _ = &mut ctrl_c => break,
            () = tokio::time::sleep(Duration::from_secs(1)) => {}
        }
    }

    let pulled = node.checkpoint_reported().await;
    cloud.sync_up();
    syncers.wait().await?;
    pulled?;
    println!("every sync succeeded");
    Ok(())
}
