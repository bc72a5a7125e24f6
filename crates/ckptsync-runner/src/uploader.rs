//! Sends what waits in the queue, one checkpoint at a time, and applies retention after each.

use std::sync::Arc;
use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Result};
use ckptsync_store::display::{self, with_hint};
use ckptsync_store::{Checkpoint, Draft};
use ckptsync_sync::blocking;
use ckptsync_watch::Serial;
use tokio::time::{Instant, sleep, sleep_until};

use crate::keeper::Shared;
use crate::queue::{LONGEST_PAUSE, Target, Upload};
use crate::session::Session;
use crate::{events, keep_local, late_parts, outage};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// How often a refused upload is tried once the trainer has ended.
const LAST_TRIES: u32 = 3;
/// An upload that has stalled this long gives way to a newer one.
const STALLED_AFTER: Duration = Duration::from_secs(30);
const LOOK_UP_EVERY: Duration = Duration::from_millis(100);

/// Returns once the trainer has ended and nothing waits any more.
pub(crate) async fn send_all(shared: &Arc<Shared>) {
    let (mut is_tidy, mut late) = (false, late_parts::Turn::now());
    loop {
        let (pace, now) = (shared.pace(), Instant::now());
        if pace.is_replaced {
            shared.queue.lock().give_up_all();
        }
        // Without them the newest commit may lack what a resume needs.
        if !pace.is_replaced && !pace.is_hurried {
            late.send_if_due(shared).await;
        }
        let (next, due) = {
            let mut queue = shared.queue.lock();
            // No pause of a minute is waited out at the end.
            let horizon = if pace.is_ending {
                now + LONGEST_PAUSE
            } else {
                now
            };
            shared.tell_crew(&queue);
            (
                queue.take_next(pace.is_hurried, horizon),
                queue.next_due(now),
            )
        };
        if let Some(upload) = next {
            is_tidy |= attempt(shared, upload).await;
        } else if pace.is_ending {
            return;
        } else if !std::mem::replace(&mut is_tidy, true) {
            // An earlier writer may have been killed between a commit and its pruning.
            prune(shared).await;
        } else {
            tokio::select! {
                () = shared.wake.notified() => {}
                () = late.until_due(shared) => late.send_if_due(shared).await,
                () = sleep_until(due.unwrap_or(now + LONGEST_PAUSE)) => {}
            }
        }
    }
}

/// Returns whether it was committed.
async fn attempt(shared: &Arc<Shared>, mut upload: Upload) -> bool {
    let (started, serial) = (Instant::now(), upload.serial);
    let result = tokio::select! {
        biased;
        result = send(shared, &mut upload) => Some(result),
        () = outranked(shared, serial) => None,
    };
    match result {
        None => shared.queue.lock().put_back(upload),
        Some(Err(error)) => recover(shared, upload, error).await,
        Some(Ok(checkpoint)) => {
            report(&shared.session, &upload, &checkpoint, started.elapsed());
            shared.queue.lock().succeeded(upload, checkpoint.id);
            prune(shared).await;
            trim_dir(shared, serial).await;
            return true;
        }
    }
    false
}

async fn send(shared: &Arc<Shared>, upload: &mut Upload) -> Result<Checkpoint> {
    let (session, snapshot) = (&shared.session, &upload.snapshot);
    let draft = Draft {
        name: snapshot.name.clone(),
        step: snapshot.step,
        metrics: snapshot.scores.metrics.clone(),
        best: snapshot.scores.best.clone(),
        origin: Some(session.notes.origin.clone()),
        root: snapshot.root().to_owned(),
        entries: snapshot.entries.clone(),
        companions: snapshot.companions.clone(),
    };
    match &mut upload.target {
        Target::New(slot) => {
            let is_still = shared.is_still_at(upload.serial);
            session.role.commit_while(slot, &draft, is_still).await
        }
        Target::Revision(id) => session.role.revise(*id, &draft, &snapshot.dropped).await,
    }
}

/// Returns when the upload of `serial` should give way to a newer checkpoint. One that began after
/// the signal is left alone while the trainer lives, or a fast trainer would let none complete.
async fn outranked(shared: &Shared, serial: Serial) {
    let began_in_a_hurry = shared.pace().is_hurried;
    loop {
        sleep(LOOK_UP_EVERY).await;
        let (pace, trouble) = (shared.pace(), shared.session.link.outage());
        let is_urgent = pace.is_hurried && (pace.is_ending || !began_in_a_hurry);
        let is_stalled = trouble.is_some_and(|trouble| trouble.duration >= STALLED_AFTER);
        if (is_urgent || is_stalled) && shared.queue.lock().has_newer_than(serial) {
            return;
        }
    }
}

async fn recover(shared: &Shared, mut upload: Upload, error: Error) {
    let (name, is_new) = (
        upload.snapshot.name.clone(),
        matches!(upload.target, Target::New(_)),
    );
    if shared.note_if_replaced(&error) {
        return shared.queue.lock().failed(upload);
    }
    if error.kind() == ErrorKind::NotFound && !is_new {
        tracing::debug!("{error}");
        return shared.queue.lock().vanished(upload);
    }
    let has_crew = shared.session.role.nodes() > 1;
    if error.kind() == ErrorKind::Damaged && is_new && has_crew {
        let last_safe = outage::safe_so_far(shared.queue.lock().last_safe());
        events::setback(format_args!("cannot save {name}: {error}; {last_safe}"));
        return shared.queue.lock().failed(upload);
    }
    // The watcher reports a file that was overwritten again, once it is finished again.
    if upload.snapshot.drop_overwritten() && is_new {
        tracing::info!("dropped {name}: it was overwritten during its upload");
        return shared.queue.lock().vanished(upload);
    }
    let is_ending = shared.pace().is_ending;
    upload.failures += 1;
    // The link has already retried a passing fault for as long as is allowed.
    if is_ending && (error.is_retryable() || upload.failures >= LAST_TRIES) {
        tracing::error!("cannot save {name}: {}", with_hint(&error));
        let mut queue = shared.queue.lock();
        queue.failed(upload);
        if error.is_retryable() {
            queue.give_up_all();
            // Otherwise it is a node that does not answer.
            let is_store_down = !has_crew || shared.session.link.outage().is_some();
            shared.update_pace(|pace| {
                (pace.is_store_down, pace.has_lost_a_node) = (is_store_down, !is_store_down)
            });
        }
        return;
    }
    let pause = (FIRST_PAUSE * (1 << (upload.failures - 1).min(8))).min(LONGEST_PAUSE);
    let is_news = upload.failures == 1 || upload.failures.is_multiple_of(10);
    if is_news && !is_ending && (error.kind() != ErrorKind::SourceChanged || upload.failures > 1) {
        let last_safe = outage::safe_so_far(shared.queue.lock().last_safe());
        let error = with_hint(&error);
        events::setback(format_args!("cannot save {name} yet: {error}; {last_safe}"));
    }
    upload.not_before = Instant::now() + pause;
    shared.queue.lock().put_back(upload);
    if is_ending {
        sleep(pause).await;
    }
}

fn report(session: &Session, upload: &Upload, checkpoint: &Checkpoint, elapsed: Duration) {
    let (snapshot, name) = (&upload.snapshot, &checkpoint.name);
    let store = session.store().location();
    if let Target::Revision(_) = upload.target {
        let entries = snapshot.entries.iter().chain(&snapshot.companions);
        let files: Vec<_> = entries
            .filter(|entry| entry.kind != ckptsync_tree::EntryKind::Folder)
            .collect();
        let transfer = display::transfer(files.iter().map(|file| file.stamp.size).sum(), elapsed);
        let largest = files
            .iter()
            .max_by_key(|file| file.stamp.size)
            .map_or("", |file| file.path.as_str());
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

/// What a failure leaves is removed after the next commit.
async fn prune(shared: &Shared) {
    // Until those files are stored, the one before is the last that a trainer can resume from.
    if shared.queue.lock().is_newest_short() {
        return;
    }
    let session = &shared.session;
    let pruned = async {
        let pruned = session
            .role
            .prune(&session.options.policy, |_| false)
            .await?;
        session.role.collect().await?;
        pruned.failure.map_or(Ok(pruned.removed), Err)
    };
    match pruned.await {
        Ok(removed) => {
            let mut queue = shared.queue.lock();
            queue.removed(&removed);
            for checkpoint @ Checkpoint { name, .. } in &removed {
                let which = if queue.has_stored(name) {
                    "an older "
                } else {
                    ""
                };
                let message = format_args!("removed {which}{name}");
                events::prune(session.store().location(), checkpoint, message);
            }
        }
        Err(error) if shared.note_if_replaced(&error) => {}
        Err(error) => events::setback(format_args!(
            "cannot remove old checkpoints: {}",
            with_hint(&error)
        )),
    }
}

async fn trim_dir(shared: &Arc<Shared>, committed: Serial) {
    if shared.session.options.keep_local.is_none() {
        return;
    }
    let (shared, now) = (shared.clone(), Instant::now().into_std());
    let trimmed = blocking(move || {
        // No poll may come between: the ledger and the best must be of one moment.
        let mut local = shared.local.lock();
        if !shared.queue.lock().has_all_of(committed) {
            return Ok(());
        }
        let best = shared.queue.lock().named_best().cloned();
        let Session { options, work, .. } = &*shared.session;
        keep_local::trim(
            &mut local,
            committed,
            options.keep_local,
            best.as_ref(),
            work,
            now,
        );
        Ok(())
    });
    if let Err(error) = trimmed.await {
        tracing::warn!("{error}");
    }
}
