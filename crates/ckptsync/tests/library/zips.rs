//! Helpers for the job runner's tests: they build zip archives and collect a job's output.

use std::io::{Cursor, Write};
use std::sync::{Arc, Mutex};

use ckptsync::{Archive, Job, JobEnd, Result};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

/// A zip with these names and contents. A name that ends in `.sh` is executable, and content that
/// starts with `-> ` makes a symbolic link.
pub fn zip(entries: &[(&str, &str)]) -> Vec<u8> {
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    for &(name, content) in entries {
        let mode = if name.ends_with(".sh") { 0o755 } else { 0o644 };
        let options = SimpleFileOptions::default().unix_permissions(mode);
        if let Some(target) = content.strip_prefix("-> ") {
            writer.add_symlink(name, target, options).unwrap();
        } else {
            writer.start_file(name, options).unwrap();
            writer.write_all(content.as_bytes()).unwrap();
        }
    }
    writer.finish().unwrap().into_inner()
}

pub fn archive(entries: &[(&str, &str)]) -> Archive {
    Archive::from_bytes(zip(entries))
}

pub fn shell(script: &str) -> Job {
    Job::new("sh").args(["-c", script])
}

/// Runs `job`, and returns how it ended and the lines of its stdout and stderr.
pub async fn lines_of(job: Job) -> Result<(JobEnd, Vec<String>)> {
    let lines = Arc::new(Mutex::new(Vec::new()));
    let collected = Arc::clone(&lines);
    let job = job.on_line(move |line| collected.lock().unwrap().push(line.text().into_owned()));
    let end = job.run().await?;
    let lines = lines.lock().unwrap().clone();
    Ok((end, lines))
}
