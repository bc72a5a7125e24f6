//! A member offers, hashes and sends its part of each checkpoint that node 0 asks for.

use std::any::Any;
use std::collections::VecDeque;
use std::path::Path;

use async_trait::async_trait;
use ckptsync_core::{Error, ErrorKind, Result};

use super::cleanup::Cleanup;
use super::messages::{Answer, CheckpointLabel, Outcome, Question, Ticket};
use super::{Member, ONE_COMMAND};
use crate::Draft;
use crate::manifest::StoredEntry;
use crate::merge::Offered;
use crate::share::Share;

/// How many uploads are remembered until node 0 says what became of them.
const UNDECIDED_KEPT: usize = 8;

/// A node's part of one checkpoint.
pub struct HeldFiles {
    /// Only its root, entries and companions are used.
    pub draft: Draft,
    /// Whether its names carry no step, so that it may be of a later save than node 0's.
    pub is_rewritable: bool,
    /// Keeps the files in place until it is dropped.
    pub guard: Box<dyn Any + Send + Sync>,
}

/// What a node has on its disk. Any of these calls may be dropped.
#[async_trait]
pub trait OfferSource: Sync {
    /// Waits until this node's part of `subject` is finished, or is known to be nothing. An error of
    /// the kind [`ErrorKind::Damaged`] is a veto.
    async fn offer(&self, ticket: Ticket, subject: &CheckpointLabel) -> Result<Option<HeldFiles>>;

    /// Node 0 may yet ask for `waiting`, and has decided `outcomes` since the last call.
    fn update_progress(&self, waiting: &[CheckpointLabel], outcomes: &[Outcome]);

    /// Returns when this node has told of all its late files.
    async fn close(&self) -> Result<()>;
}

struct Desk<'a> {
    member: &'a Member,
    holdings: &'a dyn OfferSource,
    scratch: &'a Path,
    offered: Option<(Ticket, CheckpointLabel, HeldFiles)>,
    undecided: VecDeque<(Ticket, Share)>,
}

impl Member {
    /// Answers node 0 until its last word.
    pub async fn serve(&self, holdings: &dyn OfferSource, scratch: &Path) {
        let mut desk = Desk {
            member: self,
            holdings,
            scratch,
            offered: None,
            undecided: VecDeque::new(),
        };
        let (mut news, mut answered, mut heard) = (self.news.clone(), 0, VecDeque::new());
        loop {
            let board = news.borrow_and_update().board.clone();
            let new = board.outcomes.iter().filter(|it| !heard.contains(*it));
            let new: Vec<_> = new.cloned().collect();
            heard.clone_from(&board.outcomes);
            holdings.update_progress(&board.waiting, &new);
            desk.settle(&new);
            if self.has_ended() && !news.has_changed().unwrap_or(false) {
                return self.cleanup.flush_briefly().await;
            }
            let Some(round) = self.question(&board, answered) else {
                let _ = news.changed().await;
                continue;
            };
            let mut latest = self.news.clone();
            let withdrawn = latest.wait_for(|news| {
                // A long upload must not make this node let go of what node 0 comes to wait for.
                holdings.update_progress(&news.board.waiting, &[]);
                news.board.round.as_ref().map(|it| it.number) != Some(round.number)
            });
            let withdrawn = async { drop(withdrawn.await) };
            tokio::select! {
                biased;
                () = withdrawn => {}
                said = self.answer(round.number, desk.work(round.question)) => {
                    answered = round.number;
                    if let Err(error) = said {
                        tracing::warn!("cannot answer node 0: {error}");
                    }
                }
            }
        }
    }
}

impl Desk<'_> {
    async fn work(&mut self, question: Question) -> Result<Answer> {
        match question {
            Question::Offer { ticket, subject } => {
                self.offered = None;
                let Some(held) = self.holdings.offer(ticket, &subject).await? else {
                    return Ok(Answer::Nothing);
                };
                let (entries, is_rewritable) = (Offered::all_of(&held.draft), held.is_rewritable);
                self.offered = Some((ticket, subject, held));
                Ok(Answer::Offer {
                    entries,
                    is_rewritable,
                })
            }
            Question::Hash { ticket, paths } => {
                let hashes = self.held(ticket)?.1.hash(&paths).await?.into_iter();
                let hashes = hashes.map(|(path, hash)| (path, hash.to_string()));
                Ok(Answer::Hashes(hashes.collect()))
            }
            Question::Send { ticket, senders } => {
                let (subject, draft) = self.held(ticket)?;
                let (name, rank) = (subject.name.clone(), self.member.place.rank);
                let files = draft.outgoing(&senders, rank);
                let share = Share::new(&self.member.store, ticket.0, rank, files);
                self.undecided.truncate(UNDECIDED_KEPT);
                self.undecided.push_front((ticket, share));
                let sent = self.undecided[0].1.send(&name, self.scratch).await?;
                let entries = sent
                    .into_iter()
                    .map(|(path, file)| StoredEntry::bare(path, file));
                Ok(Answer::Sent(entries.collect()))
            }
            Question::Close => self.holdings.close().await.map(|()| Answer::Nothing),
            Question::Restore { .. } => {
                Err(Error::new(ErrorKind::Invalid, "it does not restore").with_hint(ONE_COMMAND))
            }
        }
    }

    fn held(&self, ticket: Ticket) -> Result<(&CheckpointLabel, &Draft)> {
        match &self.offered {
            Some((offered, subject, held)) if *offered == ticket => Ok((subject, &held.draft)),
            _ => Err(Error::new(ErrorKind::Other, "it has made no such offer")),
        }
    }

    fn settle(&mut self, outcomes: &[Outcome]) {
        for outcome in outcomes {
            self.offered
                .take_if(|(ticket, ..)| *ticket == outcome.ticket);
            let index = self
                .undecided
                .iter()
                .position(|(it, _)| *it == outcome.ticket);
            let share = index.and_then(|index| self.undecided.remove(index));
            // Node 0 collects the rest, but cannot know when our last request has landed.
            if let Some((_, share)) = share.filter(|_| !outcome.is_committed) {
                self.member.cleanup.push(Cleanup::Share(share));
            }
        }
    }
}
