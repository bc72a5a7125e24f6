//! Writes six checkpoints, and keeps the two with the lowest loss and the newest.
//!
//! ```sh
//! cargo run -p ckptsync --example checkpoint_manager
//! ```

use std::fs;

use ckptsync::{CheckpointManager, ManagedCheckpoint, Retention};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let retention = Retention::keep(2)?.best("min-loss".parse()?);
    let mut manager: CheckpointManager = CheckpointManager::new(retention);
    for (step, loss) in (1..).zip([0.9, 0.4, f64::NAN, 0.2, 0.5, 0.6]) {
        let path = dir.path().join(format!("step-{step}.pt"));
        fs::write(&path, "weights")?;
        let checkpoint = ManagedCheckpoint::on_disk(path).with_step(step);
        manager.add(checkpoint.with_metric("loss", loss))?;
    }

    for checkpoint in manager.best_checkpoints() {
        println!("among the best: {:?}", checkpoint.metrics());
    }
    for file in fs::read_dir(dir.path())? {
        println!("on disk: {}", file?.file_name().display());
    }
    Ok(())
}
