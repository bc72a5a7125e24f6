//! A member offers, hashes and sends its part of each checkpoint that node 0 asks for.

use std::any::Any;
use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use ckptsync_core::{Error, ErrorKind, Result};

use super::cleanup::Cleanup;
use super::messages::{Answer, CheckpointLabel, Outcome, Question, Ticket};
use super::{Member, ONE_COMMAND};
use crate::Draft;
use crate::manifest::StoredEntry;
use crate::merge::Offered;
use crate::share::Share;
use crate::tree::TreeShare;

/// How many uploads are remembered until node 0 announces their outcomes.
const UNDECIDED_KEPT: usize = 8;

/// A node's part of one checkpoint.
pub struct HeldFiles {
    /// Only its root, entries, companions and tree are used.
    pub draft: Draft,
    /// Whether its names contain no step, so that the files may come from a later save than node
    /// 0's.
    pub is_rewritable: bool,
    /// Keeps the files in place until it is dropped.
    pub guard: Box<dyn Any + Send + Sync>,
}

/// What a node has on its disk. Any of these calls may be dropped.
#[async_trait]
pub trait OfferSource: Sync {
    /// Waits until this node's part of `subject` is finished, or is known to be empty. An error of
    /// the kind [`ErrorKind::Damaged`] stops the checkpoint from being committed.
    async fn offer(&self, ticket: Ticket, subject: &CheckpointLabel) -> Result<Option<HeldFiles>>;

    /// Reports the checkpoints that node 0 may still ask for, and the outcomes that it has
    /// announced since the last call.
    fn update_progress(&self, waiting: &[CheckpointLabel], outcomes: &[Outcome]);

    /// Returns when this node has reported all its late files.
    async fn close(&self) -> Result<()>;
}

struct Responder<'a> {
    member: &'a Member,
    source: &'a dyn OfferSource,
    scratch: &'a Path,
    offered: Option<(Ticket, CheckpointLabel, HeldFiles)>,
    /// The tree that goes with `offered`.
    tree: Option<Arc<TreeShare>>,
    undecided: VecDeque<(Ticket, Share, Option<Arc<TreeShare>>)>,
}

impl Member {
    /// Answers node 0 until its final message.
    pub async fn serve(&self, source: &dyn OfferSource, scratch: &Path) {
        let mut responder = Responder {
            member: self,
            source,
            scratch,
            offered: None,
            tree: None,
            undecided: VecDeque::new(),
        };
        let (mut status, mut answered, mut seen) = (self.status.clone(), 0, VecDeque::new());
        loop {
            let board = status.borrow_and_update().board.clone();
            let new = board.outcomes.iter().filter(|it| !seen.contains(*it));
            let new: Vec<_> = new.cloned().collect();
            seen.clone_from(&board.outcomes);
            source.update_progress(&board.waiting, &new);
            responder.apply_outcomes(&new);
            if self.has_ended() && !status.has_changed().unwrap_or(false) {
                return self.cleanup.flush_briefly().await;
            }
            let Some(round) = self.question(&board, answered) else {
                let _ = status.changed().await;
                continue;
            };
            let mut latest = self.status.clone();
            let withdrawn = latest.wait_for(|status| {
                // Keep reporting what node 0 is waiting for, so that this node does not release
                // those files during a long upload.
                source.update_progress(&status.board.waiting, &[]);
                status.board.round.as_ref().map(|it| it.number) != Some(round.number)
            });
            let withdrawn = async { drop(withdrawn.await) };
            tokio::select! {
                biased;
                () = withdrawn => {}
                written = self.answer(round.number, responder.work(round.question)) => {
                    answered = round.number;
                    if let Err(error) = written {
                        tracing::warn!("cannot answer node 0: {error}");
                    }
                }
            }
        }
    }
}

impl Responder<'_> {
    async fn work(&mut self, question: Question) -> Result<Answer> {
        match question {
            Question::Offer { ticket, subject } => {
                self.offered = None;
                let Some(held) = self.source.offer(ticket, &subject).await? else {
                    return Ok(Answer::Nothing);
                };
                let (entries, is_rewritable) = (Offered::all_of(&held.draft), held.is_rewritable);
                self.tree = held
                    .draft
                    .tree
                    .as_ref()
                    .map(|it| Arc::new(TreeShare::new(it, ticket.0)));
                self.offered = Some((ticket, subject, held));
                Ok(Answer::Offer {
                    entries,
                    is_rewritable,
                    tree_bases: self.tree.as_ref().map(|it| it.bases()),
                })
            }
            Question::Hash { ticket, paths } => {
                let hashes = self.held(ticket)?.1.hash(&paths).await?.into_iter();
                let hashes = hashes.map(|(path, hash)| (path, hash.to_string()));
                Ok(Answer::Hashes(hashes.collect()))
            }
            Question::Send { ticket, senders } => {
                let (subject, draft) = self.held(ticket)?;
                let (name, rank) = (subject.name.clone(), self.member.config.rank);
                let files = draft.outgoing(&senders, rank);
                let share = Share::new(&self.member.store, ticket.0, rank, files);
                self.undecided.truncate(UNDECIDED_KEPT);
                self.undecided
                    .push_front((ticket, share, self.tree.clone()));
                let sent = self.undecided[0].1.send(&name, self.scratch).await?;
                let entries = sent
                    .into_iter()
                    .map(|(path, file)| StoredEntry::bare(path, file));
                let tree = match &self.tree {
                    Some(tree) => tree.send(&self.member.store).await?,
                    None => None,
                };
                Ok(Answer::Sent {
                    entries: entries.collect(),
                    tree,
                })
            }
            Question::Close => self.source.close().await.map(|()| Answer::Nothing),
            Question::Restore { .. } => Err(Error::new(
                ErrorKind::Invalid,
                "it was asked to restore, but its command does not restore",
            )
            .with_hint(ONE_COMMAND)),
        }
    }

    fn held(&self, ticket: Ticket) -> Result<(&CheckpointLabel, &Draft)> {
        match &self.offered {
            Some((offered, subject, held)) if *offered == ticket => Ok((subject, &held.draft)),
            _ => Err(Error::new(
                ErrorKind::Other,
                "it has not offered any files for this commit",
            )),
        }
    }

    fn apply_outcomes(&mut self, outcomes: &[Outcome]) {
        for outcome in outcomes {
            self.offered
                .take_if(|(ticket, ..)| *ticket == outcome.ticket);
            let index = self
                .undecided
                .iter()
                .position(|(it, ..)| *it == outcome.ticket);
            let Some((_, share, tree)) = index.and_then(|index| self.undecided.remove(index))
            else {
                continue;
            };
            // We delete our own files, because node 0 cannot know when our last upload has
            // finished. It collects whatever we leave.
            match (outcome.is_committed, tree) {
                (false, _) => self.member.cleanup.push(Cleanup::Share(Box::new(share))),
                (true, Some(tree)) => tree.committed(),
                (true, None) => {}
            }
        }
    }
}
