//! What each simulated process does, and the invariants that it can check by itself.

use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use ckptsync_core::{ErrorKind, Key, Result};
use ckptsync_store::retention::Policy;
use ckptsync_store::{Checkpoint, Draft, Node, Restored, RunState, Selection, Store, Writer};
use ckptsync_tree::{Entry, WorkDir};
use tempfile::TempDir;
use tokio::sync::Notify;

use crate::chores::Chore;
use crate::nodes::{NodeRole, wrong_file};
use crate::world::Process;

const STEPS: u64 = 24;

/// The trainer's output, which all schedules share and none changes.
static SOURCES: LazyLock<PathBuf> = LazyLock::new(|| {
    let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join("simulation");
    for step in 0..STEPS {
        for name in [
            format!("step-{step}/weights"),
            format!("step-{step}/state"),
            format!("tuned-{step}/weights"),
            format!("tuned-{step}/state"),
            format!("drifted-{step}/weights"),
            format!("drifted-{step}/state"),
            format!("final-{step}"),
        ] {
            let path = root.join(&name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            if fs::read(&path).ok() != Some(contents(&name)) {
                fs::write(path, contents(&name)).unwrap();
            }
        }
    }
    root
});

/// The weights of `step-N` take two parts. Those of `tuned-N` have layers that change at every step,
/// every few steps and never, and need each codec. Those of `drifted-N` change in every number, in a few
/// and in none, so that their chains of deltas have different lengths.
fn contents(path: &str) -> Vec<u8> {
    let tuned = path.strip_prefix("tuned-");
    if let Some(step) = tuned.and_then(|rest| rest.strip_suffix("/weights")) {
        let step: u64 = step.parse().unwrap();
        let layer = |(period, mask): (u64, [u8; 4])| {
            let mut rng = fastrand::Rng::with_seed(step / period * 100 + period);
            (0..700).map(move |at| rng.u8(..) & mask[at % 4])
        };
        let (noise, floats, text) = ([255; 4], [255, 255, 255, 1], [15; 4]);
        let layers = [(STEPS, noise), (1, text), (4, floats), (2, noise)];
        return layers.into_iter().flat_map(layer).collect();
    }
    let drifted = path.strip_prefix("drifted-");
    if let Some(step) = drifted.and_then(|rest| rest.strip_suffix("/weights")) {
        let (mut rng, mut weights) = (fastrand::Rng::with_seed(0), vec![0; 2800]);
        rng.fill(&mut weights);
        for _ in 0..step.parse().unwrap() {
            let dense = (0..700).step_by(4);
            for at in dense.chain((700..2100).step_by(101)) {
                weights[at] = weights[at].wrapping_add_signed(rng.i8(-1..=1));
            }
        }
        return weights;
    }
    path.bytes()
        .cycle()
        .take(if path.ends_with("weights") { 1500 } else { 20 })
        .collect()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Writer {
        commits: u64,
        revisions: u64,
    },
    Node(NodeRole),
    Save,
    Prune,
    Restore,
    BitRot,
    Chore(Chore),
    /// Repeats the copy to the second store, and collects there.
    FinishCopy,
}

pub struct Actor<'a> {
    pub process: &'a Process,
    pub store: Store,
    /// The store that copies go to.
    pub second: Store,
    /// Whether a writer shows that it is alive. Version 0.1.0 does not.
    pub has_heartbeat: bool,
    pub keep: usize,
    /// Whether its checkpoints have bytes in common.
    /// Which of the trainer's outputs it saves.
    pub kind: &'static str,
    pub next_step: &'a AtomicU64,
}

impl Actor<'_> {
    pub async fn run_role(&self, role: Role) -> Result<()> {
        match role {
            Role::Writer { commits, revisions } => return self.write(commits, revisions).await,
            Role::Node(node_role) => return self.work_as_node(node_role).await,
            Role::Save => {
                self.report(&self.store.save(&self.draft()).await?);
                self.store.prune(&self.policy()).await?;
            }
            Role::Prune => drop(self.store.prune(&self.policy()).await?),
            Role::Restore => drop(self.restore(&disk()).await?),
            Role::BitRot => self.process.world.state().bucket.damage_the_newest(),
            Role::Chore(chore) => return Box::pin(self.do_chore(chore)).await,
            Role::FinishCopy => return Box::pin(self.finish_copy()).await,
        }
        Ok(())
    }

    async fn write(&self, commits: u64, revisions: u64) -> Result<()> {
        let disk = disk();
        let writer = self.store.claim(disk.path().to_owned()).await?;
        let heartbeat = writer.heartbeat(self.process.name.clone());
        let written = tokio::select! {
            biased;
            () = heartbeat.run(drop), if self.has_heartbeat => Ok(()),
            written = Box::pin(self.write_with(&writer, &disk, commits, revisions)) => written,
        };
        if self.has_heartbeat {
            heartbeat.end(RunState::Finished).await;
        }
        written
    }

    async fn write_with(
        &self,
        writer: &Writer,
        disk: &TempDir,
        commits: u64,
        revisions: u64,
    ) -> Result<()> {
        let mut newest = self.restore(disk).await?;
        let upload = async |changed: &Notify| {
            for _ in 0..commits {
                let (mut slot, draft) = (writer.reserve(), self.draft());
                let committed = match writer.commit(&mut slot, &draft).await {
                    Err(error) if error.kind() != ErrorKind::Replaced => {
                        writer.commit(&mut slot, &draft).await
                    }
                    first => first,
                };
                self.report(newest.insert(committed?));
                changed.notify_one();
            }
            for checkpoint in (0..revisions).filter_map(|_| newest.as_ref()) {
                let (draft, dropped) = self.final_model();
                self.report(&writer.revise(checkpoint.id, &draft, &dropped).await?);
                changed.notify_one();
            }
            Ok(())
        };
        self.with_cleanup(writer, upload).await?;
        self.clean_up(writer).await
    }

    /// Runs `upload` beside a task that prunes whenever it is notified, and one that collects after
    /// each prune. Both are dropped when `upload` ends, wherever they are.
    pub async fn with_cleanup(
        &self,
        writer: &Writer,
        upload: impl AsyncFnOnce(&Notify) -> Result<()>,
    ) -> Result<()> {
        let (changed, pruned) = (Notify::new(), Notify::new());
        let prune = async {
            loop {
                let _ = writer.prune(&self.policy(), |_| false).await;
                pruned.notify_one();
                changed.notified().await;
            }
        };
        let collect = async {
            loop {
                pruned.notified().await;
                let _ = writer.collect().await;
            }
        };
        tokio::select! {
            biased;
            uploaded = upload(&changed) => uploaded,
            never = prune => never,
            never = collect => never,
        }
    }

    /// The last prune and collection of a run.
    pub async fn clean_up(&self, writer: &Writer) -> Result<()> {
        let pruned = writer.prune(&self.policy(), |_| false).await?;
        writer.collect().await?;
        pruned.failure.map_or(Ok(()), Err)
    }

    async fn restore(&self, disk: &TempDir) -> Result<Option<Checkpoint>> {
        let reported = self.newest_reported();
        let work = WorkDir::open(&disk.path().join("out"), None)?;
        let restored = self.store.restore(&Selection::Resume, &work).await;
        let Some(restored) = self.check_restore(reported, restored)? else {
            return Ok(None);
        };
        let bucket = &mut self.process.world.state().bucket;
        let name = &restored.checkpoint.name;
        if restored.checkpoint.origin.is_some() {
            if let Some(fault) = wrong_file(&restored, &Node::ALONE, &work) {
                bucket.fail(fault);
            }
            return Ok(Some(restored.checkpoint));
        }
        let companions = restored.paths.iter().filter(|path| *path != name);
        let own = [format!("{name}/weights"), format!("{name}/state")];
        for path in companions.map(Key::to_string).chain(own) {
            if fs::read(work.dir().join(&path)).ok() != Some(contents(&path)) {
                bucket.fail(format!("{path} came back wrong"));
            }
        }
        Ok(Some(restored.checkpoint))
    }

    pub fn newest_reported(&self) -> Option<String> {
        self.process.world.state().bucket.reported.last().cloned()
    }

    /// Checks that a restore gave nothing older than what was `reported` saved before it began, and
    /// passes it on.
    pub fn check_restore(
        &self,
        reported: Option<String>,
        restored: Result<Option<Restored>>,
    ) -> Result<Option<Restored>> {
        let bucket = &mut self.process.world.state().bucket;
        let restored = match restored {
            Err(error) if error.kind() == ErrorKind::Damaged && !bucket.may_refuse(&error) => {
                bucket.fail(format!(
                    "nothing was damaged, but the restore failed: {error}"
                ));
                return Err(error);
            }
            restored => restored?,
        };
        let id = restored
            .as_ref()
            .map(|restored| restored.checkpoint.id.to_string());
        if id < reported && (id.is_none() || bucket.damaged.is_empty()) && !bucket.is_being_emptied
        {
            bucket.fail(format!(
                "{reported:?} was reported saved, and then {id:?} was restored"
            ));
        }
        Ok(restored)
    }

    fn draft(&self) -> Draft {
        self.store.set_earlier_files(&SOURCES, Path::new(""));
        Draft::of_path(&SOURCES.join(format!("{}-{}", self.kind, self.step()))).unwrap()
    }

    /// A new companion. It replaces most earlier ones, and shares the bytes of the others.
    fn final_model(&self) -> (Draft, Vec<Key>) {
        let path = |step| Key::new(format!("final-{step}")).unwrap();
        let companions = Entry::read(&SOURCES, &path(self.step()))
            .unwrap()
            .into_iter()
            .collect();
        let draft = Draft {
            root: SOURCES.clone(),
            companions,
            ..Draft::default()
        };
        (
            draft,
            (0..STEPS).filter(|step| step % 4 != 0).map(path).collect(),
        )
    }

    fn step(&self) -> u64 {
        self.next_step.fetch_add(1, Ordering::Relaxed) % STEPS
    }

    pub fn policy(&self) -> Policy {
        Policy {
            keep: NonZeroUsize::new(self.keep),
            ..Policy::default()
        }
    }

    pub fn report(&self, checkpoint: &Checkpoint) {
        self.process
            .world
            .state()
            .bucket
            .report_saved(checkpoint.id.to_string());
    }
}

/// An empty disk. It is in memory if the system allows, because thousands are created.
pub fn disk() -> TempDir {
    tempfile::tempdir_in("/dev/shm")
        .or_else(|_| tempfile::tempdir())
        .unwrap()
}
