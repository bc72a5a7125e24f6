//! Reads the header and the last rows of a CSV log, in bounded time however long it has grown.

use std::path::Path;

use super::{LONGEST_NAME, Metrics, position, text};

/// How much is read at each end. That is thousands of rows, and a checkpoint's own are recent.
const PART: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Table {
    /// The numbers in each row, by column. Empty cells are left out.
    pub rows: Vec<Metrics>,
    /// Whether `rows` lacks the start of the file.
    pub is_tail: bool,
    /// Why some of the rows or cells were left out.
    pub fault: Option<String>,
}

pub(super) fn read(path: &Path) -> Result<Table, String> {
    let head = text::read(path, 0, PART)?;
    let Some((header, body)) = head
        .trim_start_matches(['\r', '\n'])
        .split_once(['\r', '\n'])
    else {
        return Ok(Table::default());
    };
    let mut readings = [b',', b';', b'\t'].into_iter().filter_map(|delimiter| {
        let columns = records(header, delimiter).next()?;
        let has_counter = columns.iter().any(position::is_counter);
        has_counter.then_some((delimiter, columns))
    });
    let (delimiter, columns) = readings
        .next()
        .ok_or("its first line has no step or epoch column between commas, semicolons or tabs")?;

    let start = path.metadata().map_or(0, |file| file.len());
    let start = start.saturating_sub(PART);
    let tail;
    let body = match start {
        0 => body,
        _ => {
            tail = text::read(path, start, PART)?;
            tail.split_once(['\r', '\n']).unwrap_or_default().1
        }
    };
    // A line without its end may stop within a number.
    let (body, _) = body.rsplit_once(['\r', '\n']).unwrap_or_default();

    let mut table = Table {
        is_tail: start > 0,
        ..Table::default()
    };
    for cells in records(body, delimiter) {
        table.add_row(&columns, &cells, delimiter);
    }
    Ok(table)
}

fn records(text: &str, delimiter: u8) -> impl Iterator<Item = csv::StringRecord> {
    csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .trim(csv::Trim::All)
        .from_reader(text.as_bytes())
        .into_records()
        .flatten()
}

impl Table {
    fn add_row(&mut self, columns: &csv::StringRecord, cells: &csv::StringRecord, delimiter: u8) {
        // timm leaves out the cells that it has no value for, which moves the others.
        if cells.len() != columns.len() {
            self.fault = Some("some rows have more or fewer cells than its header".to_owned());
            return;
        }
        let mut row = Metrics::new();
        for (column, cell) in columns.iter().zip(cells) {
            if column.is_empty() || column.len() > LONGEST_NAME {
                continue;
            }
            // Spreadsheets use semicolons where the comma is the decimal mark.
            let number = match delimiter {
                b';' => cell.replace(',', ".").parse(),
                _ => cell.parse(),
            };
            if let Ok(number) = number {
                row.insert(column.to_owned(), number);
            } else if self.fault.is_none() && cell.contains(|any: char| any.is_ascii_digit()) {
                self.fault = Some(format!("{cell:?} in the column {column:?} is not a number"));
            }
        }
        if !row.is_empty() {
            self.rows.push(row);
        }
    }
}
