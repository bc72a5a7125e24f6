//! Simulates a job that is told to write to a bucket. It writes to a local folder instead, which is
//! mirrored while the job runs and once more at the end.
//!
//! ```sh
//! cargo run -p ckptsync --example background_mirror -- memory://ml/run-7 /tmp/staging 2
//! ```

use std::time::Duration;

use ckptsync::{BackgroundMirror, MirrorStaging};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [uri, staging_root, node_rank] = arguments.as_slice() else {
        return Err("usage: background_mirror URI STAGING_ROOT NODE_RANK".into());
    };
    let output = MirrorStaging::new(staging_root, uri, Some(node_rank.parse()?))?;
    let mirror = BackgroundMirror::builder()
        .staged(&output)
        .interval(Duration::from_secs(1))
        .start()
        .await?;

    for step in 1..=5 {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let file = output.local().join(format!("step-{step}.txt"));
        std::fs::write(file, format!("loss {}\n", 1.0 / f64::from(step)))?;
    }

    for outcome in mirror.finish().await {
        let report = outcome.result?;
        println!(
            "{}: {} copied by the last pass, {} before it",
            outcome.remote, report.copied, report.unchanged
        );
    }
    Ok(())
}
