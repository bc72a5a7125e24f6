//! Has the store restore the checkpoint to resume from, and reports that.

use ckptsync_core::{Key, Result};
use ckptsync_store::{Restored, display};
use ckptsync_watch::repair_pointers;
use tokio::time::Instant;

use crate::events;
use crate::session::{Session, StoreAccess};

/// Returns `None` if the store has no checkpoint. The `spared` paths stay as they are.
pub(super) async fn fetch_newest(
    session: &Session<impl StoreAccess>,
    spared: &[Key],
) -> Result<Option<Restored>> {
    let (started, node) = (Instant::now(), session.node());
    let Some(restored) = session.access.resume(&session.work, &node, spared).await? else {
        return Ok(None);
    };
    let (name, elapsed) = (&restored.checkpoint.name, started.elapsed());
    let best = match &restored.best {
        Some(best) => format!(" and its best, {}", best.name),
        None => String::new(),
    };
    repair_pointers(session.work.dir(), &session.options.rules, &restored.paths)?;
    let best = match restored.others.len() {
        0 => best,
        count => format!("{best} and {count} more"),
    };
    let transfer = match restored.fetched {
        0 => "already in place".to_owned(),
        bytes => display::transfer(bytes, elapsed),
    };
    let message = format!("restored {name}{best} ({transfer})");
    events::restore(session.store().location(), &restored, elapsed, message);
    Ok(Some(restored))
}
