//! Finds a checkpoint's metrics in the files that a trainer keeps for the whole run.

use std::iter::successors;
use std::path::Path;
use std::time::SystemTime;

use ckptsync_core::Key;

use super::csv_file::{self, Table};
use super::own_files::Own;
use super::position::{self, Position};
use super::{Found, Metrics, Reading, Source, json_file, yolo};
use crate::formats::extension;

/// The usual files beside or above a checkpoint. If two have the same metric, the nearer one wins,
/// and then the earlier one here.
const FILES: &[&str] = &[
    "metrics.json",
    "eval_results.json",
    "all_results.json",
    "metrics.csv",
    "results.csv",
    "summary.csv",
    RAY_RESULTS,
];
/// Ray Tune logs each result on a line, with the name of the checkpoint that came with it.
const RAY_RESULTS: &str = "result.json";
const RAY_CHECKPOINT: &str = "checkpoint_dir_name";

#[derive(Default)]
pub(super) struct Shared {
    pub found: Vec<Found>,
    /// Warnings that matter only if the wanted metric is missing. A `results.csv` may well hold
    /// something other than metrics.
    pub doubts: Vec<String>,
}

/// Whether a change to a file with this name, outside a checkpoint, may change a checkpoint's
/// metrics.
pub(crate) fn is_shared_metrics_file(name: &str) -> bool {
    FILES.contains(&name)
}

pub(super) fn read(source: &Source, own: &Own, reading: &mut Reading) -> Shared {
    let folders = successors(source.name.parent(), Key::parent);
    let folders = folders.take_while(|folder| folder.strip_prefix(source.trial).is_some());
    let files = folders.flat_map(|folder| {
        let names = FILES.iter().filter_map(|name| Key::new(*name).ok());
        names.map(move |name| folder.join(&name))
    });
    let mut shared = Shared::default();
    for origin in files.filter(|file| !source.members.contains(file)) {
        let path = source.dir.join(&origin);
        let metrics = if extension(origin.name()) == "csv" {
            let table = csv_file::read(&path).unwrap_or_else(|cause| Table {
                fault: Some(cause),
                ..Table::default()
            });
            let faults = table.fault.iter();
            let doubts = faults.map(|cause| source.cannot_read(&origin, cause));
            shared.doubts.extend(doubts);
            from_csv(source, own.position, &path, &table, reading)
        } else if origin.name() == RAY_RESULTS {
            // Other scripts use this name for anything, so a fault in it is not worth a warning.
            let rows = json_file::read(&path).unwrap_or_default();
            let own = rows
                .iter()
                .rfind(|row| row[RAY_CHECKPOINT] == source.name.name());
            own.map(json_file::numbers).unwrap_or_default()
        } else if reading.scores.best.is_some() {
            // Hugging Face's Trainer may have loaded that other checkpoint before it evaluated.
            continue;
        } else {
            from_json(source, own.position, &path).unwrap_or_else(|cause| {
                reading.warnings.push(source.cannot_read(&origin, &cause));
                Metrics::new()
            })
        };
        shared.found.push(Found { origin, metrics });
    }
    shared
}

fn from_json(source: &Source, position: Position, path: &Path) -> Result<Metrics, String> {
    let rows = Vec::from_iter(json_file::read(path)?.iter().map(json_file::numbers));
    let is_counter = |name: &str| position::is_counter(name.rsplit('/').next().unwrap_or(name));
    Ok(match &rows[..] {
        [row] if !row.keys().any(|name| is_counter(name)) => {
            let times = saved_at(source).zip(modified(path));
            match source.is_newest && times.is_some_and(|(saved, written)| saved <= written) {
                true => row.clone(),
                false => Metrics::new(),
            }
        }
        _ => position.select(&rows),
    })
}

fn from_csv(
    source: &Source,
    mut position: Position,
    path: &Path,
    table: &Table,
    reading: &mut Reading,
) -> Metrics {
    if path.ends_with("results.csv") && yolo::is_author_of(table) {
        let times = saved_at(source).zip(modified(path));
        let follows_last_row = times.is_some_and(|(saved, written)| saved >= written);
        let row = yolo::row(table, source.name.name(), position.epoch, follows_last_row);
        let epoch = row.and_then(position::epoch_of);
        if source.step.is_none() {
            reading.step = reading.step.or(epoch.map(|epoch| epoch as u64));
        }
        return row.cloned().unwrap_or_default();
    }
    if path.ends_with("metrics.csv") && extension(source.name.name()) == "ckpt" {
        // Lightning names a checkpoint after the number of steps done, but logs them from 0.
        position.step = position.step.map(|step| step - 1.0);
    }
    position.select(&table.rows)
}

/// When the last of the checkpoint's files was written. A held copy may be dated later than that,
/// and so may the path in DIR once the next save has replaced it, so the earlier date is taken.
fn saved_at(source: &Source) -> Option<SystemTime> {
    let below = |root: &Path| {
        let path = root.join(source.name);
        let children = path.read_dir().into_iter().flatten().flatten();
        let members = source.members.iter().map(|member| root.join(member));
        let files = children.map(|child| child.path()).chain(members);
        let newest = files.filter_map(|file| modified(&file)).max();
        newest.or_else(|| modified(&path))
    };
    [source.root, source.dir]
        .into_iter()
        .filter_map(below)
        .min()
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().ok()?.modified().ok()
}
