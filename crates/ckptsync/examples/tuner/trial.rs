//! One trial, as the driver sees it.

use std::fs;
use std::path::{Path, PathBuf};

use ckptsync::{
    Archive, CheckpointManager, Job, ManagedCheckpoint, Retention, StateStore, Syncers,
    TrainingState,
};
use serde::Deserialize;
use tokio::sync::watch;

use crate::Result;

pub struct Trial {
    pub rate: f64,
    pub archive: Archive,
    /// Its folder on the driver.
    pub results: PathBuf,
    /// Its folder on the worker.
    pub on_worker: PathBuf,
}

#[derive(Deserialize)]
struct Saved {
    step: u32,
    loss: f64,
}

impl Trial {
    /// Runs the trial, and returns its lowest loss and the path of the checkpoint with that loss.
    pub async fn run(self, syncers: Syncers) -> Result<(f64, PathBuf)> {
        let rate = self.rate;
        // Keep the state file outside the synced folder, or a pull would replace it with an older
        // one.
        let checkpoints = self.results.join("checkpoints");
        fs::create_dir_all(&checkpoints)?;
        fs::create_dir_all(&self.on_worker)?;
        let mut states = StateStore::open(&self.results)?;
        let run = states
            .last_saved_state()
            .map_or(0, |last| last.training_run + 1);
        println!("rate {rate}: run {run}");

        // Push the driver's checkpoints to the worker, so that it can resume from them.
        let worker = syncers
            .node(&checkpoints, &self.on_worker.to_string_lossy())
            .await?;
        worker.sync_up_to_new_location("tuner@localhost").await?;
        worker.wait().await?;

        let (report, mut reports) = watch::channel(());
        let job = Job::new("python3")
            .arg("trial.py")
            .arg(&self.on_worker)
            .arg(rate.to_string())
            .archive(self.archive)
            .restarts(2)
            .on_line(move |line| {
                println!("rate {rate}: {}", line.text());
                if line.bytes.starts_with(b"saved") {
                    report.send_replace(());
                }
            });
        let job = tokio::spawn(job.run());

        // The channel closes when the job ends.
        while reports.changed().await.is_ok() {
            worker.checkpoint_reported().await?;
            let manager = keep_the_best(&checkpoints)?;
            let step = manager.newest().and_then(ManagedCheckpoint::step);
            if let (Some(step), true) = (step, states.is_checkpoint_updated()?) {
                states.update_state(TrainingState::new(run, step.try_into()?))?;
            }
        }
        let end = job.await??;
        if !end.success() {
            return Err(format!("rate {rate} failed with status {}", end.status).into());
        }

        // Pull once more: the worker may have saved its last checkpoint just before an earlier
        // tuner was killed.
        worker.checkpoint_reported().await?;
        let manager = keep_the_best(&checkpoints)?;
        let best = manager.best_checkpoints().pop();
        let best = best.and_then(|best| Some((best.metrics()["loss"], best.path()?.to_owned())));
        Ok(best.ok_or("the trial saved nothing")?)
    }
}

/// Rebuilds the manager from the folder each time, so the result is right however the tuner was
/// killed.
fn keep_the_best(folder: &Path) -> Result<CheckpointManager> {
    let mut names = Vec::new();
    for file in fs::read_dir(folder)? {
        names.push(file?.file_name().to_string_lossy().into_owned());
    }
    names.retain(|name| name.starts_with("step-"));
    names.sort();

    let mut manager = CheckpointManager::new(Retention::keep(2)?.best("min-loss".parse()?));
    for path in names.iter().map(|name| folder.join(name)) {
        let Saved { step, loss } = serde_json::from_slice(&fs::read(&path)?)?;
        let checkpoint = ManagedCheckpoint::on_disk(path).with_step(step.into());
        manager.add(checkpoint.with_metric("loss", loss))?;
    }
    Ok(manager)
}
