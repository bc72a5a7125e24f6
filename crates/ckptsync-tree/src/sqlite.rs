//! Makes consistent copies of SQLite databases, such as those of Optuna and MLflow.
//!
//! A database and its journal only make sense together and from the same instant. So a copy is always
//! one file that SQLite itself has completed, and a journal is never stored.

use std::fs;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::backup::{Backup, StepResult};
use rusqlite::{Connection, OpenFlags};

use crate::content::open_regular;

const HEADER: &[u8; 16] = b"SQLite format 3\0";
const JOURNAL_SUFFIXES: [&str; 3] = ["-journal", "-wal", "-shm"];
/// How long to wait for a writer that has the database locked.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// Whether the file at `path` is a SQLite database.
pub fn is_database(path: &Path) -> bool {
    let mut header = [0; HEADER.len()];
    let read = open_regular(path).and_then(|file| file.read_exact_at(&mut header, 0));
    read.is_ok() && header == *HEADER
}

/// The name of the database that a journal called `name` would belong to.
pub fn database_of(name: &str) -> Option<&str> {
    let mut names = JOURNAL_SUFFIXES.iter();
    names
        .find_map(|suffix| name.strip_suffix(suffix))
        .filter(|it| !it.is_empty() && !it.ends_with('/'))
}

/// The names that the journals of the database `name` may have.
pub fn journals_of(name: &str) -> [String; 3] {
    JOURNAL_SUFFIXES.map(|suffix| format!("{name}{suffix}"))
}

fn journal_paths(database: &Path) -> [PathBuf; 3] {
    JOURNAL_SUFFIXES.map(|suffix| {
        let mut path = database.as_os_str().to_owned();
        path.push(suffix);
        path.into()
    })
}

/// Copies a database that is in use, under SQLite's own locks, to the empty file `to`.
pub fn copy_live(from: &Path, to: &Path) -> io::Result<()> {
    let copy = || {
        let source = Connection::open_with_flags(from, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        source.busy_timeout(LOCK_TIMEOUT)?;
        let mut target = Connection::open(to)?;
        // The source is locked for as long as this takes, so it must not wait for the disk.
        target.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")?;
        // In several steps, it would start again after each write, and might never end.
        Backup::new(&source, &mut target)?.step(-1)
    };
    match copy().map_err(io::Error::other)? {
        StepResult::Done => Ok(()),
        _ => Err(io::Error::other("the database stayed locked")),
    }
}

/// Copies a database that nobody is writing to, without opening it. If a killed writer has left a
/// journal, SQLite applies it to the copy. The caller must check that the files did not change.
pub fn copy_idle(from: &Path, to: &Path) -> io::Result<()> {
    let copy =
        |from: &Path, to: &Path| io::copy(&mut open_regular(from)?, &mut fs::File::create(to)?);
    copy(from, to)?;
    // The third is only an index of the second, which SQLite builds again.
    let journals = journal_paths(from)
        .into_iter()
        .zip(journal_paths(to))
        .take(2);
    let journals: Vec<_> = journals.filter(|(from, _)| from.exists()).collect();
    if journals.is_empty() {
        return Ok(());
    }
    let copied = journals
        .iter()
        .try_for_each(|(from, to)| copy(from, to).map(drop));
    let recovered = copied.and_then(|()| apply_journal(to).map_err(io::Error::other));
    for journal in journal_paths(to) {
        let _ = fs::remove_file(journal);
    }
    recovered
}

/// The first read rolls back or replays a journal, and closing writes the result into the database.
fn apply_journal(database: &Path) -> rusqlite::Result<()> {
    let connection = Connection::open(database)?;
    connection.query_one("SELECT count(*) FROM sqlite_schema", [], |row| {
        row.get::<_, i64>(0)
    })?;
    connection.close().map_err(|(_, error)| error)
}

/// The number of rows in all tables of a database of ours, or `None` if it is corrupt.
pub fn count_rows(database: &Path) -> Option<u64> {
    let count = || -> rusqlite::Result<Option<u64>> {
        let connection = Connection::open(database)?;
        let verdict: String =
            connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
        let mut tables = connection
            .prepare("SELECT name FROM sqlite_schema WHERE type = 'table' AND rootpage > 0")?;
        let mut rows = 0;
        for table in tables.query_map([], |row| row.get::<_, String>(0))? {
            let query = format!("SELECT count(*) FROM \"{}\"", table?.replace('"', "\"\""));
            rows += connection
                .query_one(&query, [], |row| row.get::<_, i64>(0))?
                .unsigned_abs();
        }
        Ok((verdict == "ok").then_some(rows))
    };
    count().ok().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An open database with three committed rows, and a large transaction that is not committed.
    fn in_transaction(path: &Path, mode: &str) -> Connection {
        let connection = Connection::open(path).unwrap();
        let script = format!(
            "PRAGMA journal_mode = {mode}; PRAGMA cache_size = 1;
             CREATE TABLE \"a \"\"b\" (value); INSERT INTO \"a \"\"b\" VALUES (1), (2), (3);
             BEGIN; INSERT INTO \"a \"\"b\" VALUES (zeroblob(1000000))"
        );
        connection.execute_batch(&script).unwrap();
        connection
    }

    #[test]
    fn a_copy_of_what_a_killed_writer_left_has_the_committed_rows_and_no_journal() {
        for mode in ["DELETE", "WAL"] {
            let folder = tempfile::tempdir().unwrap();
            let (from, to) = (folder.path().join("study.db"), folder.path().join("copy"));
            let _writer = in_transaction(&from, mode);
            copy_idle(&from, &to).unwrap();
            assert!(journal_paths(&to).iter().all(|it| !it.exists()), "{mode}");
            assert_eq!(
                (is_database(&to), count_rows(&to)),
                (true, Some(3)),
                "{mode}"
            );
        }
    }

    #[test]
    fn a_live_copy_has_the_committed_rows_and_keeps_the_journal_mode() {
        let folder = tempfile::tempdir().unwrap();
        let (from, to) = (folder.path().join("study.db"), folder.path().join("copy"));
        let _writer = in_transaction(&from, "WAL");
        copy_live(&from, &to).unwrap();
        assert_eq!(count_rows(&to), Some(3));
        let mode = Connection::open(&to)
            .unwrap()
            .query_one("PRAGMA journal_mode", [], |row| row.get::<_, String>(0));
        assert_eq!(mode.unwrap(), "wal");
    }
}
