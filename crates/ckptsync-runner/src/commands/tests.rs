//! A real trainer process beside a pipeline with a planted bug.

use std::ffi::OsString;
use std::future::pending;

use ckptsync_store::retention::Policy;
use tokio_util::sync::CancellationToken;

use super::embedded::{Checkpointing, run_embedded};
use crate::job::Job;
use crate::options::Options;
use crate::testing::{Fault, FaultyStorage, Verb, step_of};

/// It would train for ever, and saves once more when it gets SIGTERM.
const TRAINER: &str = r#"
    cd "$CKPTSYNC_DIR"
    save() { mkdir checkpoint-$1; echo $1 > checkpoint-$1/model.safetensors; echo {} > checkpoint-$1/trainer_state.json; }
    trap 'save 2; exit 0' TERM
    save 1
    while :; do sleep 0.05; done"#;

#[tokio::test]
async fn a_task_that_dies_stops_the_trainer_stores_its_last_save_and_fails_the_job() {
    let root = tempfile::tempdir().unwrap();
    let (storage, store, transfers) = FaultyStorage::open(&root.path().join("store"));
    storage.fail(|verb, _| (verb == Verb::Delete).then_some(Fault::Panic));
    let job = Job::new(["sh", "-c", TRAINER].map(OsString::from));
    let job = job.prepare(|_| pending(), &transfers).await.unwrap();
    let checkpointing = Checkpointing {
        options: Options::new(root.path().join("out"), Policy::default()),
        store: store.clone(),
        transfers,
    };
    let ended = run_embedded(&job, Some(checkpointing), None, &CancellationToken::new()).await;
    assert!(ended.unwrap_err().to_string().contains("has died"));
    let stored = store.catalog().await.unwrap().checkpoints;
    assert_eq!(
        stored
            .iter()
            .map(|it| step_of(&it.name))
            .collect::<Vec<_>>(),
        [1, 2]
    );
}
