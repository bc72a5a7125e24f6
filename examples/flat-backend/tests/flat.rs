//! Every backend should have these tests: the conformance suite, and a round trip through its
//! binary.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use ckptsync::{Backend, BackendConfig, Location};
use ckptsync_conformance::StorageSuite;
use ckptsync_flat::FlatConfig;

#[tokio::test]
async fn it_passes_the_conformance_suite() {
    let root = tempfile::tempdir().unwrap();
    let config = FlatConfig {
        root: root.path().to_owned(),
    };
    let location = Location::parse("flat://empty").unwrap();
    let Backend::Storage(storage) = config.open(&location).await.unwrap() else {
        panic!("the backend is not a Storage");
    };
    StorageSuite::new(storage).run().await;
}

fn ckptsync_flat(folder: &Path, settings: &str, arguments: &[&str]) -> Output {
    let config = format!("[backends.shelf]\ntype = 'example.flat'\n{settings}");
    fs::write(folder.join("config.toml"), config).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_ckptsync-flat"));
    command.current_dir(folder).env_clear().args(arguments);
    command.args(["--config", "config.toml"]).output().unwrap()
}

#[test]
fn its_binary_saves_and_restores_through_a_config_file() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    fs::write(folder.join("model.pt"), "weights").unwrap();
    let settings = format!("root = {:?}", folder.join("shelf"));
    for arguments in [
        ["save", "model.pt", "shelf://run-7"],
        ["restore", "shelf://run-7", "back"],
    ] {
        let output = ckptsync_flat(folder, &settings, &arguments);
        assert!(output.status.success(), "{output:?}");
    }
    assert_eq!(fs::read(folder.join("back/model.pt")).unwrap(), b"weights");
    let mut stored = fs::read_dir(folder.join("shelf/run-7")).unwrap();
    assert!(stored.all(|entry| entry.unwrap().path().is_file()));
}

#[test]
fn its_binary_refuses_a_misspelt_setting() {
    let folder = tempfile::tempdir().unwrap();
    let output = ckptsync_flat(folder.path(), "rot = '/'", &["backends"]);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        !output.status.success() && stderr.contains("`rot`"),
        "{stderr}"
    );
}

#[test]
fn its_binary_prints_the_context_that_anyhow_added_to_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    fs::write(folder.join("model.pt"), "weights").unwrap();
    // A broken symlink lists as an empty store, but a folder cannot be created in its place.
    std::os::unix::fs::symlink("unmounted", folder.join("run-7")).unwrap();
    let settings = format!("root = {folder:?}");
    let output = ckptsync_flat(folder, &settings, &["save", "model.pt", "shelf://run-7"]);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success());
    assert_eq!(
        stderr
            .matches("cannot create its folder: File exists")
            .count(),
        1,
        "{stderr}"
    );
}
