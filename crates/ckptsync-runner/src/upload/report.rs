//! Tells the user that a commit or a revision is in the store.

use std::time::Duration;

use ckptsync_store::{Checkpoint, display};
use ckptsync_tree::EntryKind;

use crate::events;
use crate::hold::{Target, Upload};
use crate::session::Session;

pub(super) fn saved(
    session: &Session,
    upload: &Upload,
    checkpoint: &Checkpoint,
    elapsed: Duration,
) {
    let (held, name) = (&upload.held, &checkpoint.name);
    let store = session.store().location();
    if let Target::Revision(_) = upload.target {
        let entries = held.entries.iter().chain(&held.companions);
        let files: Vec<_> = entries.filter(|it| it.kind != EntryKind::Folder).collect();
        if let Some(paths) =
            display::first_and_more(held.dropped.iter()).filter(|_| files.is_empty())
        {
            return events::revision(
                store,
                checkpoint,
                format_args!("dropped {paths} from {name}, because the trainer has deleted it"),
            );
        }
        if files.is_empty() {
            return tracing::debug!("updated the metrics or the tree of {name}");
        }
        let transfer = display::transfer(files.iter().map(|it| it.stamp.size).sum(), elapsed);
        let largest = files.iter().max_by_key(|file| file.stamp.size);
        let largest = largest.map_or("", |file| file.path.as_str());
        let more = match files.len() {
            0 | 1 => String::new(),
            count => format!(" and {} more", count - 1),
        };
        let message = format_args!("saved {largest}{more} with {name} ({transfer})");
        return events::revision(store, checkpoint, message);
    }
    let score = session.options.policy.best.as_ref().and_then(|score| {
        let value = checkpoint.metrics.get(score.metric())?;
        Some(format!("{} {}; ", score.metric(), display::number(*value)))
    });
    let transfer = display::transfer(checkpoint.bytes, elapsed);
    let message = format!("saved {name} ({}{transfer})", score.unwrap_or_default());
    events::commit(store, checkpoint, elapsed, message);
}
