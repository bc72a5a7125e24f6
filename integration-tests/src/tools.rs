//! Finds what `scripts/install` installed, and the ckptsync binary.

use std::env;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::Run;

/// The folder that `scripts/install` fills. `scripts/environment.sh` names the same one.
pub fn cache() -> PathBuf {
    let variable = |name| {
        env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    variable("CKPTSYNC_TOOLS").unwrap_or_else(|| {
        variable("XDG_CACHE_HOME")
            .or_else(|| Some(variable("HOME")?.join(".cache")))
            .expect("HOME is set")
            .join("ckptsync-tools")
    })
}

/// A file or folder of the checkout, such as `examples/train.py`.
pub fn in_checkout(path: &str) -> PathBuf {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    package
        .parent()
        .expect("the package is in a workspace")
        .join(path)
}

/// An installed server or client: `minio`, `rclone`, `s5cmd`, `aws`, `rsync`, `ssh` and so on.
pub fn program(name: &str) -> PathBuf {
    search_path()
        .into_iter()
        .map(|dir| dir.join(name))
        .find(|path| path.is_file())
        .unwrap_or_else(|| not_installed(name))
}

/// A program that comes with the training frameworks: `python`, `torchrun`, `accelerate`.
pub fn framework_program(name: &str) -> PathBuf {
    installed("frameworks/bin").join(name)
}

/// The ckptsync binary: `$CKPTSYNC_BIN`, or else a debug build of this checkout.
pub fn ckptsync() -> &'static Path {
    static BINARY: LazyLock<PathBuf> =
        LazyLock::new(|| env::var_os("CKPTSYNC_BIN").map_or_else(build_ckptsync, PathBuf::from));
    &BINARY
}

/// The native part of the Python package, which must be beside [`ckptsync()`].
pub fn native_module() -> PathBuf {
    let module = ckptsync().with_file_name("libckptsync_native.so");
    assert!(
        module.is_file(),
        "{} is missing: run `cargo build --package ckptsync-python`",
        module.display()
    );
    module
}

/// The binary of an earlier release, such as `0.1.0`.
pub fn released_ckptsync(version: &str) -> PathBuf {
    let binary = cache().join(format!("released/{version}/ckptsync"));
    assert!(
        binary.is_file(),
        "ckptsync {version} is missing: run `scripts/install released`, which builds it"
    );
    binary
}

/// The folders to search for programs: first the pinned tools, then the system's.
pub(crate) fn search_path() -> Vec<PathBuf> {
    let system = env::var_os("PATH").unwrap_or_default();
    let mut dirs = vec![installed("servers/bin")];
    dirs.extend(env::split_paths(&system));
    dirs.push("/usr/sbin".into());
    dirs
}

/// The image that `scripts/choose-images` recorded, or `None` for a child process.
pub(crate) fn image(variable: &str) -> Option<String> {
    let record = fs::read_to_string(installed("images.env")).expect("images.env is readable");
    let image = record
        .lines()
        .find_map(|line| line.strip_prefix(variable)?.strip_prefix('='))
        .unwrap_or_else(|| not_installed(variable));
    (!image.is_empty()).then(|| image.to_owned())
}

fn installed(path: &str) -> PathBuf {
    let path = cache().join(path);
    if !path.exists() {
        not_installed(&path.to_string_lossy());
    }
    path
}

fn not_installed(what: &str) -> ! {
    panic!("{what} is missing: run scripts/test, which installs it")
}

// Cargo builds only the binaries of a test's own package for it.
fn build_ckptsync() -> PathBuf {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| OsString::from("cargo")));
    cargo.current_dir(in_checkout(""));
    cargo.args([
        "build",
        "--package=ckptsync-cli",
        "--message-format=json-render-diagnostics",
    ]);
    // Some build scripts run again whenever these variables change.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    let built = cargo.output().expect("cargo starts");
    assert!(
        built.status.success(),
        "cannot build ckptsync:\n{}",
        String::from_utf8_lossy(&built.stderr)
    );
    String::from_utf8_lossy(&built.stdout)
        .lines()
        .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok())
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .expect("cargo names the binary that it built")
}

/// The login name of whoever runs the tests.
pub(crate) fn user_name() -> String {
    Command::new("id")
        .arg("-un")
        .succeeds()
        .stdout
        .trim()
        .to_owned()
}
