//! What the nodes of a job do, and the invariants that they can check by themselves.

use std::fs;
use std::future::pending;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_store::nodes::{
    CheckpointLabel, HeldFiles, Member, NodeConfig, OfferSource, Outcome, Ticket,
};
use ckptsync_store::{CheckpointId, Draft, Node, Restored, Writer};
use ckptsync_tree::{Entry, WorkDir};
use tokio::sync::{Notify, mpsc};
use tokio::time::sleep;

use crate::actors::{Actor, disk};
use crate::bucket::InjectedBug;
use crate::sharded::{self, LAUNCHES, Launch, Shape};

const JOIN_TIMEOUT: Duration = Duration::from_secs(20);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(12);
/// Requests here take longer than a node waits for its last deletes, so the simulated process stays
/// alive until they finish.
const BACKGROUND_DELETES: Duration = Duration::from_mins(1);

/// One node's role in one launch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NodeRole {
    pub launch: Launch,
    pub rank: u32,
    /// On node 0, how many checkpoints it asks for.
    pub saves: u64,
    pub restores_own: bool,
    pub quirk: Option<Quirk>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quirk {
    /// Its shard takes longer than a node may be silent.
    WritesSlowly,
    AddsLateFiles,
    /// Its part of this save is gone.
    Loses(u64),
}

impl Actor<'_> {
    pub async fn work_as_node(&self, node_role: NodeRole) -> Result<()> {
        let config = NodeConfig {
            rank: node_role.rank,
            count: node_role.launch.nodes,
            join_timeout: JOIN_TIMEOUT,
            silence_timeout: SILENCE_TIMEOUT,
        };
        let disk = disk();
        let work = WorkDir::open(&disk.path().join("out"), None)?;
        if node_role.rank > 0 {
            return self.follow(node_role, config, &work).await;
        }
        let mut writer = self.store.claim(work.scratch()?).await?;
        writer
            .wait_for_nodes(config, "sim", node_role.launch.token())
            .await?;
        let coordinator = writer.coordinator().unwrap();
        let (reported, node) = (self.newest_reported(), node_role.among(writer.nodes()));
        let restored = writer.resume(&work, &node, &[]).await;
        let restored = match self.check_restore(reported, restored) {
            Ok(restored) => restored,
            Err(error) => {
                coordinator.abort_start(&error).await;
                return Err(error);
            }
        };
        self.start_trainer(node_role.launch, &node, restored.as_ref(), &work);
        coordinator.start(restored.map(|restored| restored.checkpoint.name));
        let lead = async |changed: &Notify| self.lead(node_role, &writer, changed).await;
        let led = self.with_cleanup(&writer, lead).await;
        coordinator.finish(led.is_ok()).await;
        let cleaned = self.clean_up(&writer).await;
        sleep(BACKGROUND_DELETES).await;
        led.and(cleaned)
    }

    async fn lead(&self, node_role: NodeRole, writer: &Writer, changed: &Notify) -> Result<()> {
        let (coordinator, mut result) = (writer.coordinator().unwrap(), Ok(()));
        for save in 0..node_role.saves {
            let (mut slot, draft) = (writer.reserve(), part(node_role.launch, 0, save));
            let committed = match writer.commit(&mut slot, &draft).await {
                Err(error) if error.is_retryable() => writer.commit(&mut slot, &draft).await,
                first => first,
            };
            // A checkpoint that one node vetoed does not end the job.
            result = committed.map(|checkpoint| self.report(&checkpoint));
            changed.notify_one();
        }
        coordinator.close().await?;
        while let Some(id) = coordinator.newest_with_late_files() {
            match writer.revise(id, &Draft::default(), &[]).await {
                Err(pruned) if pruned.kind() == ErrorKind::NotFound => {}
                revised => self.report(&revised?),
            }
            changed.notify_one();
        }
        result
    }

    async fn follow(&self, node_role: NodeRole, config: NodeConfig, work: &WorkDir) -> Result<()> {
        // It may be admitted by the node 0 of another launch, and then trains in that one.
        let token = AtomicU64::new(0);
        let sees = |theirs| {
            token.store(theirs, Ordering::Relaxed);
            Launch::of_token(theirs).shape == Shape::OneFileSystem
        };
        let member = self.store.join(config, "sim", sees).await?;
        let (launch, node) = (
            Launch::of_token(token.into_inner()),
            node_role.among(config.count),
        );
        if member.shares_dir() {
            member.resume(None, &node).await?;
            return member.final_message().await.map(drop);
        }
        let restored = member.resume(Some(work), &node).await?;
        self.start_trainer(launch, &node, restored.as_ref(), work);

        let (committed, mut to_revise) = mpsc::unbounded_channel();
        let node_disk = NodeDisk {
            node_role: NodeRole {
                launch,
                ..node_role
            },
            bug: self.process.world.state().bucket.bug,
            member: &member,
            committed,
            unreported: Mutex::default(),
        };
        let add_late_files = async {
            while to_revise.recv().await.is_some() {
                let _ = node_disk.close().await;
            }
        };
        let serve = async {
            member.serve(&node_disk, work.path()).await;
            pending::<()>().await;
        };
        let final_message = tokio::select! {
            biased;
            () = serve => unreachable!(),
            () = add_late_files => unreachable!(),
            final_message = member.final_message() => final_message,
        };
        // It stays to hear what became of its parts.
        match &final_message {
            Ok(_) => member.serve(&node_disk, work.path()).await,
            Err(error) => member.leave(Some(error)).await,
        }
        sleep(BACKGROUND_DELETES).await;
        final_message.map(drop)
    }

    /// Checks that this node starts from what the others do, and has the right bytes of it.
    fn start_trainer(&self, launch: Launch, node: &Node, from: Option<&Restored>, work: &WorkDir) {
        let bucket = &mut self.process.world.state().bucket;
        let id = from.map(|restored| restored.checkpoint.id.to_string());
        let first = bucket.resumed.entry(launch.number).or_insert(id.clone());
        if *first != id {
            let fault = format!("one node resumes from {first:?}, and another from {id:?}");
            bucket.fail(fault);
        }
        if let Some(fault) = from.and_then(|restored| wrong_file(restored, node, work)) {
            bucket.fail(fault);
        }
    }
}

/// The first file of a restored checkpoint that is not as `node` must have it.
pub fn wrong_file(restored: &Restored, node: &Node, work: &WorkDir) -> Option<String> {
    let checkpoint = &restored.checkpoint;
    let (launch, save) = sharded::identify(checkpoint.origin.as_ref()?, checkpoint.name.as_str())?;
    let [mut files, _] = launch.stored(save);
    if launch.writers() == node.count {
        let own = sharded::part(launch.number, node.rank, save);
        files.retain(|path, _| node.only_own_and.is_none() && !path.contains(".node-"));
        files.extend(own);
    } else if node.only_own_and.is_some() && node.rank > 0 {
        files.clear();
    }
    let is_wrong =
        |(path, bytes): &(_, _)| fs::read(work.dir().join(path)).ok().as_ref() != Some(bytes);
    let (path, _) = files.into_iter().find(is_wrong)?;
    Some(format!("{path} came back wrong on node {}", node.rank))
}

impl NodeRole {
    fn among(self, count: u32) -> Node {
        Node {
            rank: self.rank,
            count,
            only_own_and: self.restores_own.then_some(|_, _| false),
        }
    }
}

fn draft(launch: Launch, rank: u32, save: u64, paths: Vec<String>) -> Draft {
    let (root, name) = (launch.disk(rank), sharded::name(save));
    let read = |path: &String| Entry::read(&root, &Key::new(path).unwrap()).unwrap();
    Draft {
        entries: [name.clone()].iter().chain(&paths).flat_map(read).collect(),
        name: Key::new(name).unwrap(),
        step: Some(save),
        origin: Some(launch.token().to_string()),
        root,
        ..Draft::default()
    }
}

fn part(launch: Launch, rank: u32, save: u64) -> Draft {
    let files = sharded::part(launch.number, rank, save).into_iter();
    draft(launch, rank, save, files.map(|(path, _)| path).collect())
}

/// The disk of a node other than node 0.
struct NodeDisk<'a> {
    node_role: NodeRole,
    bug: Option<InjectedBug>,
    member: &'a Member,
    committed: mpsc::UnboundedSender<()>,
    unreported: Mutex<Vec<CheckpointId>>,
}

#[async_trait]
impl OfferSource for NodeDisk<'_> {
    async fn offer(&self, ticket: Ticket, subject: &CheckpointLabel) -> Result<Option<HeldFiles>> {
        let (mut launch, rank, save) = (
            self.node_role.launch,
            self.node_role.rank,
            subject.step.unwrap(),
        );
        match (self.node_role.quirk, self.bug) {
            _ if rank >= launch.writers() => return Ok(None),
            (_, Some(InjectedBug::PartLeftOut)) => return Ok(None),
            (_, Some(InjectedBug::PartOfAnotherLaunch)) => {
                launch.number = (launch.number + 1) % LAUNCHES
            }
            (Some(Quirk::WritesSlowly), _) => sleep(SILENCE_TIMEOUT * 2).await,
            (Some(Quirk::Loses(lost)), _) if lost == save => {
                return Err(Error::new(ErrorKind::Damaged, "its part is gone"));
            }
            _ => {}
        }
        let late = || vec![sharded::late(launch.number, rank, save).0];
        Ok(Some(HeldFiles {
            draft: match ticket.is_revision() {
                true => draft(launch, rank, save, late()),
                false => part(launch, rank, save),
            },
            is_rewritable: false,
            guard: Box::new(()),
        }))
    }

    fn update_progress(&self, _: &[CheckpointLabel], outcomes: &[Outcome]) {
        let is_new = |outcome: &&Outcome| outcome.is_committed && !outcome.ticket.is_revision();
        for outcome in outcomes.iter().filter(is_new) {
            if self.node_role.quirk == Some(Quirk::AddsLateFiles) {
                self.unreported.lock().unwrap().push(outcome.ticket.id());
                let _ = self.committed.send(());
            }
        }
    }

    async fn close(&self) -> Result<()> {
        let unreported = self.unreported.lock().unwrap().clone();
        for id in unreported {
            self.member.report_late_files(id).await?;
            self.unreported.lock().unwrap().retain(|other| *other != id);
        }
        Ok(())
    }
}
