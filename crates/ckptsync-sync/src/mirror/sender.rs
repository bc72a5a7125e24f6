//! A `SyncClient` as the target of a mirror.
//!
//! We cannot see what the target holds without fetching it. So a client that sends only differences
//! is given the whole source in every pass. Any other client is given it in the first pass, and
//! later only when something has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use ckptsync_core::{Error, ErrorKind, Key, Result, SyncOptions};

use super::cache::Cache;
use super::client::Client;
use super::listing::{Item, Items, Listing, ancestors};
use super::local;
use super::options::{MirrorOptions, Rules};
use super::pass::{self, may_delete};
use super::report::Report;
use super::scratch::Scratch;
use super::side::{Side, files_among};
use super::stage::{self, Stage};
use crate::Hash;
use crate::concurrency::run_file_jobs;

/// The hash of each file's bytes, and of each link's target. An entry without a hash is sent in
/// every pass.
type Contents = BTreeMap<Key, Option<Hash>>;

#[derive(Debug)]
pub(super) struct Sender {
    source: PathBuf,
    target: Client,
    /// The globs for what the client must not delete.
    protected: Vec<String>,
    /// What this process has sent to the target. It is not saved for the next process, which could
    /// not tell whether the target had been wiped in between.
    sent: Contents,
    /// The target may hold files that the source lacks.
    may_have_extras: bool,
}

impl Sender {
    pub(super) fn new(source: PathBuf, target: Client, options: &MirrorOptions) -> Result<Self> {
        let capabilities = target.client.capabilities();
        if options.delete && !capabilities.delete_extra && !capabilities.delete {
            return Err(
                Error::new(ErrorKind::Unsupported, "the target's backend cannot delete")
                    .with_hint("leave out --delete, or give a delete template"),
            );
        }
        let work_folders = [".ckptsync", ".*.ckptsync"].map(str::to_owned);
        Ok(Self {
            source,
            target,
            protected: options
                .exclude
                .iter()
                .cloned()
                .chain(work_folders)
                .collect(),
            sent: Contents::new(),
            may_have_extras: true,
        })
    }

    pub(super) async fn send(&mut self, rules: &Rules, cache: &Arc<Cache>) -> Result<Report> {
        let mut listing = local::list(&self.source, &rules.filter, false).await?;
        if rules.dry_run {
            return self.dry_run(rules, cache).await;
        }
        let contents = self.read_all(&mut listing, cache).await?;
        let delete = may_delete(&listing, rules, cache);
        let Listing { items, failures } = listing;
        self.may_have_extras |= self.sent.keys().any(|path| !contents.contains_key(path));
        let deletes_only_by_sending = !self.target.client.capabilities().delete;
        let chosen = match delete && self.may_have_extras && deletes_only_by_sending {
            true => contents.keys().cloned().collect(),
            false => self.choose(&contents),
        };
        let mut report = Report {
            bytes: chosen.iter().map(|path| items[path].size()).sum(),
            unchanged: contents.len() - chosen.len(),
            sent_by_tool: true,
            copied: chosen,
            failures,
            ..Report::default()
        };

        let is_all = report.unchanged == 0 && report.failures.is_empty();
        let client_deletes = delete && is_all && self.target.client.capabilities().delete_extra;
        if !report.copied.is_empty() {
            // If sending fails, the target may hold any part of these files.
            self.sent
                .extend(report.copied.iter().map(|path| (path.clone(), None)));
            self.send_files(&items, &report.copied, is_all, client_deletes, rules)
                .await?;
        }
        self.sent = contents;
        if delete && self.may_have_extras && !client_deletes {
            report.deleted = self.delete_extras(&items, rules).await?;
        }
        self.may_have_extras &= !delete;
        Ok(report)
    }

    /// The files and links to send, which is all of them if any has changed. The tool may be one
    /// that mirrors, and would then delete whatever it is not given.
    fn choose(&self, contents: &Contents) -> Vec<Key> {
        let is_new =
            |path: &Key| contents[path].is_none() || self.sent.get(path) != contents.get(path);
        if contents.keys().any(is_new) {
            contents.keys().cloned().collect()
        } else {
            Vec::new()
        }
    }

    /// Hashes the files. Those that cannot be read are removed from `listing`, because a tool might
    /// stop at the first one.
    async fn read_all(&self, listing: &mut Listing, cache: &Arc<Cache>) -> Result<Contents> {
        cache.source.keep_only(&listing.items);
        let mut items: Vec<_> = listing.items.clone().into_iter().collect();
        items.retain(|(_, item)| !item.is_folder());
        let is_incremental = self.target.is_incremental();
        let jobs = items.into_iter().map(|(path, item)| {
            let (source, cache) = (self.source.clone(), Arc::clone(cache));
            async move {
                let hash = match &item {
                    Item::File(_) if is_incremental => local::check_readable(source.join(&path))
                        .await
                        .map(|()| None),
                    Item::File(file) => Side::Local(source)
                        .hash(&path, file, &cache.source)
                        .await
                        .map(Some),
                    Item::Link(text) => Ok(Some(
                        blake3::derive_key("ckptsync link", text.as_bytes()).into(),
                    )),
                    _ => Ok(None),
                };
                Ok((path, hash.map(|hash| hash.filter(|_| !is_incremental))))
            }
        });
        let mut contents = Contents::new();
        for (path, hash) in run_file_jobs(jobs).await? {
            match hash {
                Err(failure) if failure.kind() != ErrorKind::SourceChanged => {
                    listing.items.remove(&path);
                    listing.failures.push(failure);
                }
                hash => {
                    contents.insert(path, hash.ok().flatten());
                }
            }
        }
        Ok(contents)
    }

    /// Has the client send the `chosen` files. It gets the source folder itself if everything in it
    /// is to be sent, and otherwise a folder of hard links.
    async fn send_files(
        &self,
        items: &Items,
        chosen: &[Key],
        is_all: bool,
        delete: bool,
        rules: &Rules,
    ) -> Result<()> {
        let stage =
            if is_all && !stage::has_hidden_files(&self.source, items, &rules.filter).await? {
                None
            } else {
                let chosen: BTreeSet<&Key> = chosen.iter().collect();
                let wanted = items
                    .iter()
                    .filter(|(path, item)| chosen.contains(path) || (is_all && item.is_folder()));
                let wanted = wanted.map(|(path, item)| (path.clone(), item.clone()));
                Some(Stage::new(&self.source, wanted.collect()).await?)
            };
        let folder = stage.as_ref().map_or(self.source.as_path(), Stage::path);
        let root = &Key::root();
        let attempt = |options: SyncOptions| async move {
            let options = options
                .with_delete_extra(delete)
                .with_spare(self.protected.clone());
            self.target.client.sync_up(folder, root, &options).await
        };
        self.target.context.call_client(attempt).await
    }

    /// Fetches the target, and returns the items that are mirrored and those that are excluded.
    async fn list_target(&self, scratch: &Scratch, rules: &Rules) -> Result<(Items, Items)> {
        let view = scratch.new_folder()?;
        self.target.fetch(&view.0).await?;
        let all = local::list(&view.0, &Default::default(), false).await?;
        if let Some(failure) = all.failures.into_iter().next() {
            return Err(failure);
        }
        Ok(all
            .items
            .into_iter()
            .partition(|(path, _)| !rules.filter.hides(path)))
    }

    /// Fetches the target to learn what it holds, and has the client delete each extra path.
    async fn delete_extras(&self, source: &Items, rules: &Rules) -> Result<Vec<Key>> {
        let scratch = Scratch::anywhere();
        let (target, hidden) = self.list_target(&scratch, rules).await?;
        // With a template that copies into the wrong folder, our own files would look extra.
        let is_absent = |(path, item): &(&Key, &Item)| {
            item.as_file().is_some()
                && !target.contains_key(path)
                && self.source.join(path).exists()
        };
        if let Some((path, _)) = source.iter().find(is_absent) {
            let message = format!(
                "cannot find {} after sending it, so nothing is deleted",
                self.target.location.join(path)
            );
            return Err(Error::new(ErrorKind::Invalid, message).with_hint(
                "the template must copy what {source} holds into {target}, at any depth",
            ));
        }
        let kept: BTreeSet<Key> = hidden.keys().flat_map(ancestors).collect();
        // A tool may have followed a link, and stored the files that it points to.
        let is_link = |path: Key| matches!(source.get(&path), Some(Item::Link(_)));
        let is_extra = |path: &&Key| {
            !source.contains_key(path) && !kept.contains(path) && !ancestors(path).any(is_link)
        };
        let extra: BTreeSet<Key> = target.keys().filter(is_extra).cloned().collect();

        let topmost = extra
            .iter()
            .filter(|path| path.parent().is_none_or(|parent| !extra.contains(&parent)));
        let topmost: Vec<&Key> = topmost.collect();
        for &path in &topmost {
            let attempt = |options| async move { self.target.client.delete(path, &options).await };
            self.target.context.call_client(attempt).await?;
        }
        // A client is only required to delete folders, and may silently ignore a file.
        if topmost.iter().any(|path| !target[*path].is_folder()) {
            let (left, _) = self.list_target(&scratch, rules).await?;
            if let Some(path) = topmost.iter().find(|path| left.contains_key(path)) {
                let message = format!(
                    "cannot delete {}: it is still there",
                    self.target.location.join(path)
                );
                return Err(Error::new(ErrorKind::Unsupported, message)
                    .with_hint("for --delete, the delete template must work on a file too"));
            }
        }
        Ok(files_among(&Vec::from_iter(extra), &target))
    }

    /// Makes a dry run against a fetched copy of the target.
    async fn dry_run(&self, rules: &Rules, cache: &Arc<Cache>) -> Result<Report> {
        let scratch = Scratch::anywhere();
        let view = scratch.new_folder()?;
        match self.target.fetch(&view.0).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            // A template fails in the same way for a missing folder as for an unreachable host.
            Err(error) if error.is_retryable() && !self.target.is_incremental() => {
                tracing::warn!("assuming that the target is empty: {error}");
            }
            fetched => fetched?,
        }
        pass::mirror(
            &Side::Local(self.source.clone()),
            &Side::Local(view.0.clone()),
            rules,
            cache,
        )
        .await
    }
}
