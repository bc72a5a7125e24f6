//! Which row of YOLO's `results.csv` belongs to a weights file. Each epoch appends its row, and
//! then writes `last.pt`, `best.pt` if it is the best, and perhaps `epochN.pt`.

use super::Metrics;
use super::csv_file::Table;
use super::position::epoch_of;

pub(super) fn is_author_of(table: &Table) -> bool {
    let mut columns = table.rows.first().into_iter().flat_map(Metrics::keys);
    columns.any(|column| column.to_lowercase().starts_with("metrics"))
}

/// `follows_last_row` says whether the weights were written after the table last grew.
pub(super) fn row<'a>(
    table: &'a Table,
    name: &str,
    epoch: Option<f64>,
    follows_last_row: bool,
) -> Option<&'a Metrics> {
    let mut rows = table.rows.iter();
    let index = match name {
        "last.pt" => table.rows.len().checked_sub(1)?,
        "best.pt" => fittest(table)?,
        _ => {
            let epoch = epoch? + first_epoch(table)?;
            return rows.rfind(|row| epoch_of(row) == Some(epoch));
        }
    };
    // Otherwise the file still holds an earlier epoch, and is about to be replaced.
    let is_saved = follows_last_row || index + 1 < table.rows.len();
    rows.nth(index).filter(|_| is_saved)
}

/// `epochN.pt` always counts from 0. The table does so in YOLOv5 and early 8.0 releases, and counts
/// from 1 in later ones, the newer of which also have a `time` column.
fn first_epoch(table: &Table) -> Option<f64> {
    let first = table.rows.first()?;
    match first.contains_key("time") {
        true => Some(1.0),
        false => epoch_of(first).filter(|epoch| *epoch <= 1.0),
    }
}

/// The row of `best.pt`. Fitness is mAP50-95 in Ultralytics 8.4, and gives mAP50 a tenth of the
/// weight in older releases. The table does not name its release, so both must choose the same row.
fn fittest(table: &Table) -> Option<usize> {
    if table.is_tail || epoch_of(table.rows.first()?)? > 1.0 {
        return None;
    }
    // Masks and poses have columns of their own, which are added to those of the boxes.
    let sum = |row: &Metrics, prefix: &str| {
        let columns = row.iter().filter(|(name, _)| name.starts_with(prefix));
        let sum = columns.map(|(_, value)| *value).reduce(|a, b| a + b);
        sum.filter(|sum| sum.is_finite())
    };
    let [new, old] = [0.0, 0.1].map(|share| {
        let fitness = table.rows.iter().map(|row| {
            let (loose, strict) = (sum(row, "metrics/mAP50(")?, sum(row, "metrics/mAP50-95(")?);
            Some(share * loose + (1.0 - share) * strict)
        });
        let fitness = fitness.collect::<Option<Vec<_>>>()?;
        // A tie goes to the later epoch, here as in Ultralytics.
        (0..fitness.len()).max_by(|a, b| fitness[*a].total_cmp(&fitness[*b]))
    });
    new.filter(|_| new == old)
}
