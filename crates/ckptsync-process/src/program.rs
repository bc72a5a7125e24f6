//! Finds a program, and explains why it cannot be run.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ckptsync_core::{Error, ErrorKind, Result};

/// Linux reads no more than this of a script's first line.
const SHEBANG_BYTES: u64 = 256;

/// Finds `program` as a shell would, and checks that it can be executed. It starts nothing.
pub fn find_program(program: impl AsRef<OsStr>) -> Result<PathBuf> {
    let program = Path::new(&program);
    let cannot_run = |(reason, hint): (String, String)| {
        let message = format!("cannot run {program:?}: {reason}");
        Error::new(ErrorKind::Invalid, message).with_hint(hint)
    };
    let path = which::which(program).map_err(|_| cannot_run(explain_failure(program)))?;
    match interpreter_of(&path) {
        Some(interpreter) if !interpreter.exists() => Err(cannot_run((
            format!("its interpreter {interpreter:?} does not exist"),
            "correct the `#!` line, and save the script with Unix line endings".to_owned(),
        ))),
        _ => Ok(path),
    }
}

/// Why `program` cannot be run, and a hint on how to fix that.
fn explain_failure(program: &Path) -> (String, String) {
    let name = program.to_string_lossy();
    let (reason, hint) = match (name.contains('/'), program.is_file()) {
        (true, true) => (
            "it is not executable",
            format!("run `chmod +x` on it, or put its interpreter first, as in `python {name}`"),
        ),
        (true, false) if program.is_dir() => ("it is a folder", "name a program".to_owned()),
        (true, false) => ("there is no such file", "check the path".to_owned()),
        (false, true) => (
            "it is not in PATH",
            format!("write ./{name}, or put its interpreter first, as in `python {name}`"),
        ),
        (false, false) if name.contains(' ') => (
            "it is not in PATH",
            "give the program and each argument as separate words, without quotes".to_owned(),
        ),
        (false, false) => (
            "it is not in PATH",
            format!("install {name}, or give its full path"),
        ),
    };
    (reason.to_owned(), hint)
}

fn interpreter_of(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    let file = File::open(script).ok()?;
    file.take(SHEBANG_BYTES).read_to_end(&mut start).ok()?;
    let line = start
        .strip_prefix(b"#!")?
        .split(|&byte| byte == b'\n')
        .next()?;
    let mut words = line.split(|byte| b" \t".contains(byte));
    let interpreter = words.find(|word| !word.is_empty())?;
    Some(OsStr::from_bytes(interpreter).into())
}
