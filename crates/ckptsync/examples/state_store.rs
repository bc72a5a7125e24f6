//! Pretends to train for 30 steps, and records the training state at each checkpoint. If you run it
//! again, it resumes. Without DIR, it uses the folder in SageMaker's checkpoint config.
//!
//! ```sh
//! cargo run -p ckptsync --example state_store -- [DIR]
//! ```

use std::fs;

use ckptsync::{StateStore, TrainingState};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut store = match std::env::args_os().nth(1) {
        Some(dir) => StateStore::open(dir)?,
        None => StateStore::from_env()?,
    };
    let dir = store
        .dir()
        .ok_or("no checkpoint folder is configured: give DIR")?
        .to_owned();
    fs::create_dir_all(&dir)?;

    let last = store.last_saved_state();
    let (run, start) = last.map_or((0, 0), |last| (last.training_run + 1, last.seen_step));
    println!("run {run} starts after step {start}");
    for step in start + 1..=start + 30 {
        if step % 10 == 0 {
            fs::write(dir.join("model.pt"), format!("weights of step {step}"))?;
        }
        if store.is_checkpoint_updated()? {
            let state = TrainingState::new(run, step).with_saved_step(step);
            store.update_state(state.with_mode_step("GLOBAL", step))?;
            println!("recorded step {step}");
        }
    }
    Ok(())
}
