use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use ckptsync::{ErrorKind, StateStore, TrainingState};
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use crate::log::logged_by;

/// A file that was written by smdebug's own `StateStore`.
const FROM_SMDEBUG: &str = include_str!("fixtures/smdebug-1.0.34-metadata.json");

fn folder_with(metadata: impl AsRef<[u8]>) -> TempDir {
    let dir = tempdir().unwrap();
    fs::write(dir.path().join("metadata.json"), metadata).unwrap();
    dir
}

fn records(dir: &TempDir) -> Value {
    serde_json::from_slice(&fs::read(dir.path().join("metadata.json")).unwrap()).unwrap()
}

fn step_117() -> TrainingState {
    let state = TrainingState::new(0, 117).with_saved_step(100);
    state
        .with_mode_step("GLOBAL", 117)
        .with_mode_step("TRAIN", 105)
}

#[test]
fn the_last_state_of_smdebugs_file_is_the_one_with_the_highest_seen_step_in_any_encoding() {
    let marked = format!("\u{feff}{FROM_SMDEBUG}\r\n");
    let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [FROM_SMDEBUG.into(), marked.into_bytes(), utf16] {
        let dir = folder_with(bytes);
        let store = StateStore::open(&dir).unwrap();
        assert_eq!(store.last_saved_state(), Some(&step_117()));
    }
}

#[test]
fn an_integer_may_be_written_as_a_float() {
    let dir = folder_with(
        r#"[{"training-run": 0.0, "latest-global-step-saved": 1e2, "latest-global-step-seen": 117.0,
             "latest-mode-step": {"GLOBAL": 117.0, "TRAIN": 105}}]"#,
    );
    let store = StateStore::open(&dir).unwrap();
    assert_eq!(store.last_saved_state(), Some(&step_117()));
}

#[test]
fn the_same_records_give_the_file_that_smdebug_wrote() {
    let dir = tempdir().unwrap();
    let mut store = StateStore::open(&dir).unwrap();
    assert_eq!(store.last_saved_state(), None);
    let first = TrainingState::new(0, -1).with_mode_step("GLOBAL", -1);
    let mut last = TrainingState::new(1, 60).with_saved_step(50);
    last.mode_steps = [("GLOBAL", 60), ("TRAIN", 55), ("EVAL", 5)]
        .map(|(mode, step)| (mode.into(), step))
        .into();
    for state in [first, step_117(), last] {
        store.update_state(state).unwrap();
    }
    assert_eq!(
        records(&dir),
        serde_json::from_str::<Value>(FROM_SMDEBUG).unwrap()
    );
    assert_eq!(store.last_saved_state(), Some(&step_117()));
}

#[test]
fn empty_strings_are_written_back_as_defaults_and_unknown_keys_are_kept() {
    let dir = folder_with(
        r#"[{"training-run": "", "latest-global-step-saved": "", "latest-global-step-seen": "",
             "latest-mode-step": "", "note": "mine"}]"#,
    );
    let mut store = StateStore::open(&dir).unwrap();
    assert_eq!(store.last_saved_state(), Some(&TrainingState::default()));
    store.update_state(step_117()).unwrap();
    let expected = json!({"training-run": 0, "latest-global-step-saved": null,
        "latest-global-step-seen": 0, "latest-mode-step": {}, "note": "mine"});
    assert_eq!(records(&dir)[0], expected);
}

#[test]
fn the_old_file_is_never_written_to_so_a_crash_cannot_corrupt_it() {
    let dir = folder_with(FROM_SMDEBUG);
    let mut old = File::open(dir.path().join("metadata.json")).unwrap();
    StateStore::open(&dir)
        .unwrap()
        .update_state(step_117())
        .unwrap();
    let mut text = String::new();
    old.read_to_string(&mut text).unwrap();
    assert_eq!(text, FROM_SMDEBUG);
    assert_eq!(records(&dir).as_array().unwrap().len(), 4);
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
}

#[test]
fn a_malformed_state_file_is_named_and_left_intact() {
    for (bytes, cause) in [
        (&b""[..], "it is empty"),
        (&FROM_SMDEBUG.as_bytes()[..200], "EOF"),
        (b"{}", "expected a sequence"),
        (b"[{}]", "training-run"),
        (
            br#"[{"training-run": "first"}]"#,
            "`training-run`: invalid type: string \"first\"",
        ),
        (br#"[{"training-run": 1.5}]"#, "1.5"),
        (b"[\xe9]", "not UTF-8"),
        (&vec![b' '; (16 << 20) + 1], "larger than 16 MiB"),
    ] {
        let dir = tempdir().unwrap();
        let path = dir.path().join("metadata.json");
        let mut store = StateStore::open(&dir).unwrap();
        fs::write(&path, bytes).unwrap();
        for error in [
            store.update_state(step_117()).unwrap_err(),
            StateStore::open(&dir).unwrap_err(),
        ] {
            let text = error.to_string();
            assert_eq!(error.kind(), ErrorKind::Invalid);
            assert!(
                text.contains("metadata.json") && text.contains(cause),
                "{text}"
            );
        }
        assert!(fs::read(path).unwrap() == bytes);
    }
}

#[test]
fn each_kind_of_change_at_any_depth_is_reported_once() {
    let dir = tempdir().unwrap();
    let (a, b) = (dir.path().join("deep/er/a"), dir.path().join("b"));
    fs::create_dir_all(a.parent().unwrap()).unwrap();
    fs::write(dir.path().join("old"), "").unwrap();
    let mut store = StateStore::open(&dir).unwrap();
    assert!(!store.is_checkpoint_updated().unwrap());
    let mut reported_once = |what: &str| {
        assert!(store.is_checkpoint_updated().unwrap(), "{what}");
        assert!(!store.is_checkpoint_updated().unwrap(), "{what}");
    };
    for round in 0..10 {
        fs::write(&a, round.to_string()).unwrap();
        reported_once("added, or rewritten with the same size");
    }
    let mtime = fs::metadata(&a).unwrap().modified().unwrap();
    fs::write(&a, "x").unwrap();
    File::open(&a).unwrap().set_modified(mtime).unwrap();
    reported_once("rewritten, with its mtime put back");
    fs::rename(&a, &b).unwrap();
    reported_once("renamed");
    fs::remove_file(&b).unwrap();
    reported_once("removed");
}

#[test]
fn the_state_file_upload_markers_and_empty_folders_do_not_count_as_updates() {
    let parent = tempdir().unwrap();
    let dir = parent.path().join("not yet");
    let mut store = StateStore::open(&dir).unwrap();
    assert!(!store.is_checkpoint_updated().unwrap());
    store.update_state(step_117()).unwrap();
    assert!(!store.is_checkpoint_updated().unwrap());

    fs::write(dir.join("model.pt"), "").unwrap();
    assert!(store.is_checkpoint_updated().unwrap());
    store.update_state(step_117()).unwrap();
    fs::write(dir.join("model.pt.sagemaker-uploaded"), "").unwrap();
    fs::create_dir(dir.join("empty")).unwrap();
    assert!(!store.is_checkpoint_updated().unwrap());
    fs::remove_file(dir.join("model.pt")).unwrap();
    assert!(!store.is_checkpoint_updated().unwrap());
}

#[test]
fn an_unreadable_entry_causes_one_warning_and_other_changes_are_still_seen() {
    let dir = folder_with(FROM_SMDEBUG);
    fs::write(dir.path().join(OsStr::from_bytes(b"caf\xe9")), "").unwrap();
    let lines = logged_by(|| {
        let mut store = StateStore::open(&dir).unwrap();
        assert_eq!(store.last_saved_state(), Some(&step_117()));
        fs::write(dir.path().join("model.pt"), "").unwrap();
        assert!(store.is_checkpoint_updated().unwrap());
    });
    assert!(lines.len() == 1 && lines[0].contains("caf"), "{lines:?}");
    let error = StateStore::open(dir.path().join("model.pt")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Io);
}

#[test]
fn files_that_vanish_during_the_scan_are_not_an_error() {
    let dir = tempdir().unwrap();
    let mut store = StateStore::open(&dir).unwrap();
    let folder = dir.path().join("step");
    let trainer = std::thread::spawn(move || {
        for _ in 0..200 {
            fs::create_dir(&folder).unwrap();
            (0..10).for_each(|n| fs::write(folder.join(n.to_string()), "").unwrap());
            fs::remove_dir_all(&folder).unwrap();
        }
    });
    while !trainer.is_finished() {
        store.is_checkpoint_updated().unwrap();
    }
    trainer.join().unwrap();
    assert!(!store.is_checkpoint_updated().unwrap());
}

#[test]
fn without_a_config_or_its_key_nothing_is_updated_and_a_malformed_one_is_refused() {
    let dir = tempdir().unwrap();
    let config = dir.path().join("config.json");
    let has_no_folder = || {
        let mut store = StateStore::from_config_file(&config).unwrap();
        store.update_state(step_117()).unwrap();
        assert_eq!((store.dir(), store.last_saved_state()), (None, None));
        assert!(!store.is_checkpoint_updated().unwrap());
    };
    has_no_folder();
    fs::write(&config, r#"{"S3Uri": "s3://bucket"}"#).unwrap();
    has_no_folder();
    for text in ["", "{", r#"{"LocalPath": 7}"#, r#"{"LocalPath": ""}"#] {
        fs::write(&config, text).unwrap();
        let error = StateStore::from_config_file(&config).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.to_string().contains("config.json"), "{error}");
    }
}

/// A test cannot safely set a variable of its own process, so this one starts itself again.
#[test]
fn the_environment_names_the_config() {
    if std::env::var_os("IS_SECOND_START").is_some() {
        return StateStore::from_env()
            .unwrap()
            .update_state(step_117())
            .unwrap();
    }
    let dir = tempdir().unwrap();
    let config = dir.path().join("config.json");
    fs::write(
        &config,
        format!("\u{feff}{}", json!({"LocalPath": dir.path()})),
    )
    .unwrap();
    let mut again = Command::new(std::env::current_exe().unwrap());
    again
        .arg("the_environment_names_the_config")
        .env("IS_SECOND_START", "1");
    again
        .env("CHECKPOINT_CONFIG_FILE_PATH", config)
        .output()
        .unwrap();
    assert_eq!(records(&dir)[0]["latest-global-step-seen"], 117);
}
