//! Node 0 takes the other nodes through the steps of a restore or a commit.

use std::collections::BTreeSet;

use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_sync::Hash;
use ckptsync_tree::WorkDir;

use super::Coordinator;
use super::messages::{Answer, CheckpointLabel, Outcome, Question, Ticket};
use crate::commit::Commit;
use crate::id::Version;
use crate::manifest::{Content, TreeRef};
use crate::merge::Offers;
use crate::restore::Choice;
use crate::share::Sent;
use crate::{Draft, Node, Restored, Selection, Writer};

impl Writer {
    /// Restores, on every node, the newest checkpoint that all of them find intact. The `spared` paths in
    /// this node's DIR are later than the store's, and stay as they are.
    pub async fn resume(
        &self,
        work: &WorkDir,
        node: &Node,
        spared: &[Key],
    ) -> Result<Option<Restored>> {
        let mut store = self.store.clone();
        store.spared = std::sync::Arc::new(spared.iter().cloned().collect());
        let ask = |version, best| async move {
            match &self.coordinator {
                Some(coordinator) => coordinator
                    .ask(None, Question::Restore { version, best })
                    .await
                    .map(drop),
                None => Ok(()),
            }
        };
        let restore = |choice: Choice| async {
            let best = choice.best.iter().flatten().map(|best| best.version).next();
            let others = ask(Some(choice.checkpoint.version), best);
            // Our own restore is not cancelled if another node fails, because its threads would go
            // on writing to the staging folder.
            let (own, others) = tokio::join!(store.restore_choice(choice, work, node), others);
            own.and_then(|restored| others.map(|()| restored))
        };
        let restored = self
            .store
            .restore_first_intact(&Selection::Resume, restore)
            .await?;
        if restored.is_none() {
            ask(None, None).await?;
        }
        Ok(restored)
    }
}

/// Coordinates the other nodes' part in the commit of one version. Without a coordinator, it does
/// nothing.
pub(crate) struct CommitRound<'a> {
    coordinator: Option<&'a Coordinator>,
    ticket: Ticket,
    subject: CheckpointLabel,
    best: Option<Key>,
    /// For a revision, the nodes that have late files.
    late: Option<BTreeSet<u32>>,
    may_be_committed: bool,
}

impl<'a> CommitRound<'a> {
    pub(crate) fn new(
        coordinator: Option<&'a Coordinator>,
        version: Version,
        draft: &Draft,
    ) -> Self {
        let coordinator = coordinator.filter(|coordinator| coordinator.count() > 1);
        let late = |coordinator: &Coordinator| coordinator.take_late(version.id);
        Self {
            coordinator,
            ticket: Ticket(version),
            subject: CheckpointLabel {
                name: draft.name.clone(),
                step: draft.step,
            },
            best: draft.best.clone(),
            late: coordinator.filter(|_| version.revision.is_some()).map(late),
            may_be_committed: false,
        }
    }

    /// Adds the other nodes' offers to node 0's. A file that is overwritten at each save has no
    /// step in its name, so `is_still_current` must confirm that the trainer has not begun another
    /// save since `draft`.
    pub(crate) async fn collect_offers(
        &self,
        offers: &mut Offers,
        draft: &Draft,
        is_still_current: impl Future<Output = bool>,
    ) -> Result<()> {
        let Some(coordinator) = self.coordinator else {
            return Ok(());
        };
        let (ticket, subject) = (self.ticket, self.subject.clone());
        let mut may_be_mixed = false;
        for (rank, answer) in coordinator
            .ask(self.late.clone(), Question::Offer { ticket, subject })
            .await?
        {
            if let Answer::Offer {
                entries,
                is_rewritable,
                tree_bases,
            } = answer
            {
                may_be_mixed |= !entries.is_empty() && (is_rewritable || draft.step.is_none());
                offers.trees.extend(tree_bases.map(|bases| (rank, bases)));
                offers.by_rank.insert(rank, entries);
            }
        }
        if may_be_mixed && !is_still_current.await {
            let message =
                "the next save began before every node had linked or copied its files of this one";
            return Err(Error::new(ErrorKind::SourceChanged, message));
        }

        let (paths, ranks) = offers.to_compare();
        let own = draft.hash(&paths);
        let others = coordinator.ask(
            Some(ranks),
            Question::Hash {
                ticket,
                paths: paths.clone(),
            },
        );
        let (own, others) = futures::try_join!(own, others)?;
        let of = |rank: u32| move |(path, hash): (Key, Hash)| ((rank, path), hash);
        offers.hashes.extend(own.into_iter().map(of(0)));
        for (rank, answer) in others {
            if let Answer::Hashes(hashes) = answer {
                let parse = |(path, hex): (Key, String)| Some((path, Hash::from_hex(hex).ok()?));
                offers
                    .hashes
                    .extend(hashes.into_iter().filter_map(parse).map(of(rank)));
            }
        }
        Ok(())
    }

    /// Asks the other nodes to send their files and trees of `commit`, and waits until they have.
    pub(crate) async fn request_uploads(&self, commit: &Commit) -> Result<(Sent, Vec<TreeRef>)> {
        let Some(coordinator) = self.coordinator else {
            return Ok(Default::default());
        };
        let (ticket, senders) = (self.ticket, commit.senders.clone());
        let answers = coordinator.ask(
            Some(commit.sending.clone()),
            Question::Send { ticket, senders },
        );
        let (mut files, mut trees) = (Sent::new(), Vec::new());
        for (rank, answer) in answers.await? {
            if let Answer::Sent { entries, tree } = answer {
                files.extend(entries.into_iter().filter_map(|entry| match entry.content {
                    Content::File(file) => Some((entry.path, file)),
                    _ => None,
                }));
                trees.extend(tree.filter(|it| it.rank == rank));
            }
        }
        Ok((files, trees))
    }

    /// From now on the manifest may be stored at any time, so the nodes must not be told to delete
    /// what they have sent.
    pub(crate) fn begin_publishing(&mut self) {
        self.may_be_committed = true;
    }

    /// Forgets the reports of late files, because nothing is left to add.
    pub(crate) fn drop_late(&mut self) {
        self.late = self.late.take().map(|_| BTreeSet::new());
    }

    pub(crate) fn committed(mut self) {
        self.begin_publishing();
        self.announce(true);
        self.drop_late();
    }

    fn announce(&self, is_committed: bool) {
        let was_anyone_asked = self.late.as_ref().is_none_or(|late| !late.is_empty());
        if let Some(coordinator) = self.coordinator.filter(|_| was_anyone_asked) {
            coordinator.announce(Outcome {
                ticket: self.ticket,
                subject: self.subject.clone(),
                best: self.best.clone(),
                is_committed,
            });
        }
    }
}

impl Drop for CommitRound<'_> {
    fn drop(&mut self) {
        if !self.may_be_committed {
            self.announce(false);
        }
        if let (Some(coordinator), Some(late)) = (
            self.coordinator,
            self.late.take().filter(|it| !it.is_empty()),
        ) {
            coordinator.put_back_late(self.ticket.id(), late);
        }
    }
}
