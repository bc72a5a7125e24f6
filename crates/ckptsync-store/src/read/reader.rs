//! Decides which blocks of a file to fetch ahead of the caller, and which to keep.

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use bytes::Bytes;
use ckptsync_core::{Error, ErrorKind, Result};
use tokio_util::task::AbortOnDropHandle;

use super::blocks::Blocks;

/// How many blocks are kept besides those ahead. A zip file is read at its end and its start in turn.
const KEPT_BEHIND: usize = 2;

/// One stored file. It holds up to half the memory budget, in addition to that budget.
pub struct FileReader {
    blocks: Arc<Blocks>,
    /// The most recently used come last.
    held: VecDeque<(usize, Block)>,
    most_ahead: u64,
    /// What is left of the last request, and its whole length.
    request: (Range<u64>, u64),
    /// How many bytes were asked for before that request, without a jump.
    sequential: u64,
}

enum Block {
    Fetching(AbortOnDropHandle<Result<Bytes>>),
    Fetched(Bytes),
}

impl FileReader {
    pub(super) fn new(blocks: Blocks, memory: u64) -> Self {
        Self {
            blocks: Arc::new(blocks),
            held: VecDeque::new(),
            most_ahead: memory / 2,
            request: (0..0, 0),
            sequential: 0,
        }
    }

    /// The size of the file.
    pub fn size(&self) -> u64 {
        self.blocks.size()
    }

    /// The first bytes of `range`, but no more than `limit`. It is empty only if the range or the file
    /// ends there. The rest of the range is fetched meanwhile, and more if the file is read in order.
    pub async fn read(&mut self, range: Range<u64>, limit: usize) -> Result<Bytes> {
        let range = range.start..range.end.min(self.size());
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        let number = self.blocks.number_at(range.start);
        if self.request.0 != range {
            let is_near = self
                .held
                .iter()
                .any(|(it, _)| number.wrapping_sub(*it) <= 1);
            self.sequential = if is_near {
                self.sequential.saturating_add(self.request.1)
            } else {
                0
            };
            self.request = (range.clone(), range.end - range.start);
        }
        let ahead = (range.end - range.start)
            .max(self.sequential)
            .min(self.most_ahead);
        self.hold(number..=self.blocks.number_at(range.start + ahead - 1));

        let block = self.wait_for(number).await?;
        let start = (range.start - self.blocks.range(number).start) as usize;
        let length = (range.end - range.start).min(limit.min(block.len() - start) as u64);
        self.request.0.start += length;
        Ok(block.slice(start..start + length as usize))
    }

    /// Starts to fetch those of `wanted` that are not held, and drops the oldest of the others.
    fn hold(&mut self, wanted: RangeInclusive<usize>) {
        let others = self.held.iter().filter(|it| !wanted.contains(&it.0));
        let mut surplus = others.count().saturating_sub(KEPT_BEHIND);
        // What a jump back has left ahead of us is likely to be wanted soon.
        let reach = self
            .blocks
            .range(*wanted.start())
            .start
            .saturating_add(self.most_ahead);
        let is_ahead =
            |number: usize| number >= *wanted.start() && self.blocks.range(number).start < reach;
        self.held.retain(|(number, _)| {
            let is_dropped = surplus > 0 && !is_ahead(*number);
            surplus -= usize::from(is_dropped);
            !is_dropped
        });
        for number in wanted {
            if !self.held.iter().any(|it| it.0 == number) {
                let blocks = self.blocks.clone();
                let task = tokio::spawn(async move { blocks.fetch(number).await });
                self.held
                    .push_back((number, Block::Fetching(AbortOnDropHandle::new(task))));
            }
        }
    }

    async fn wait_for(&mut self, number: usize) -> Result<Bytes> {
        let failed = || Error::new(ErrorKind::Other, "cannot read a block");
        let index = self.held.iter().position(|it| it.0 == number);
        let bytes = match index
            .and_then(|it| self.held.remove(it))
            .ok_or_else(failed)?
            .1
        {
            Block::Fetched(bytes) => bytes,
            Block::Fetching(task) => task.await.map_err(|cause| failed().with_cause(cause))??,
        };
        self.held.push_back((number, Block::Fetched(bytes.clone())));
        Ok(bytes)
    }
}
