use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use ckptsync::{ErrorKind, SyncConfig, SyncMethod, SyncStatus, Syncers};

const EVERY_KEY: &str = r#"upload_dir = "s3://ml/sweep"
sync_to_driver = false
sync_on_checkpoint = false
cloud_sync_period = 60.0
node_sync_period = 0.5
ssh_user = "me"
sync_to_this_machine = true
timeout = 9.0

[sync_to_cloud]
type = "memory"
"#;

#[test]
fn a_file_with_a_byte_order_mark_is_read_and_every_key_is_written_back() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = EVERY_KEY.replace("60.0", "60").replace('\n', "\r\n");
    fs::write(&file, format!("\u{feff}{text}")).unwrap();
    let config = SyncConfig::load(&file).unwrap();
    assert_eq!(toml::to_string(&config).unwrap(), EVERY_KEY);
}

#[test]
fn a_closure_is_not_written_as_if_it_were_the_default() {
    let closure = SyncMethod::closure(|_, _| async { Ok(()) });
    let config = SyncConfig::default().with_sync_to_cloud(closure);
    let error = toml::to_string(&config).unwrap_err();
    assert!(error.to_string().contains("closure"), "{error}");
}

#[test]
fn a_malformed_file_is_refused_with_its_name_and_the_cause() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let huge = vec![b'#'; 2 << 20];
    let cases: [(&[u8], &str); 14] = [
        (b"\nupload_dri = 'x'", "line 2: unknown field `upload_dri`"),
        (b"upload_dir = 's3://b", "line 1"),
        (b"upload_dir = 's3://me:secret@b'", "password"),
        (b"upload_dir = '~/sweeps'", "not expanded"),
        (b"upload_dir = '$BUCKET/sweeps'", "not expanded"),
        (b"cloud_sync_period = -1", "seconds"),
        (b"\ntimeout = '5m'", "line 2: a time must be"),
        (b"node_sync_period = nan", "seconds"),
        (b"sync_to_cloud = 1", "a command template"),
        (b"sync_to_cloud = 'cp --password secret'", "template"),
        (b"sync_to_driver = { type = 'nope' }", "nope"),
        (b"sync_to_cloud = { type = 'memory', size = 1 }", "size"),
        (b"caf\xe9", "UTF-8"),
        (&huge, "1 MiB"),
    ];
    for (bytes, cause) in cases {
        fs::write(&file, bytes).unwrap();
        let error = SyncConfig::load(&file).unwrap_err();
        let text = error.to_string();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(text.contains(file.path().to_str().unwrap()), "{text}");
        assert!(
            text.contains(cause) && !text.contains("me:secret"),
            "{text}"
        );
    }
}

#[test]
fn a_setting_that_cannot_work_is_named_before_any_sync() {
    for (key, value) in [
        ("timeout", "0"),
        ("ssh_user", "''"),
        ("ssh_user", "'me@w1'"),
    ] {
        let config = SyncConfig::parse(&format!("{key} = {value}")).unwrap();
        let error = Syncers::new(config).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.to_string().contains(key), "{error}");
    }
}

/// Measures the period of a cloud syncer with this config, in whole seconds.
async fn cloud_period(config: SyncConfig) -> ckptsync::Result<u32> {
    let folder = tempfile::tempdir().unwrap();
    let config = config
        .with_upload_dir("x://b".parse()?)
        .with_sync_to_cloud(SyncMethod::closure(|_, _| async { Ok(()) }));
    let syncers = Syncers::new(config)?;
    let syncer = syncers.cloud(folder.path(), "").await?;
    syncer.sync_down();
    let mut seconds = 0;
    while syncer.sync_down_if_needed() == SyncStatus::NotDue {
        tokio::time::sleep(Duration::from_secs(1)).await;
        seconds += 1;
    }
    Ok(seconds)
}

/// A process cannot safely change its own environment, so this test runs copies of itself.
#[tokio::test(start_paused = true)]
async fn the_old_variable_sets_the_cloud_period_with_a_warning_unless_the_config_does() {
    if let Ok(config) = env::var("CONFIG_UNDER_TEST") {
        tracing_subscriber::fmt().init();
        match cloud_period(SyncConfig::parse(&config).unwrap()).await {
            Ok(seconds) => println!("every {seconds} s"),
            Err(error) => println!("{error}"),
        }
        return;
    }
    for (config, variable, expected, warns) in [
        ("", "", "every 300 s", false),
        ("", "20", "every 20 s", true),
        ("cloud_sync_period = 7", "20", "every 7 s", false),
        ("", "soon", "cannot use TUNE_CLOUD_SYNC_S=\"soon\"", true),
    ] {
        let output = Command::new(env::current_exe().unwrap())
            .args(["--nocapture", "the_old_variable_sets_the_cloud_period"])
            .env("CONFIG_UNDER_TEST", config)
            .env("TUNE_CLOUD_SYNC_S", variable)
            .output();
        let printed = String::from_utf8(output.unwrap().stdout).unwrap();
        assert!(printed.contains(expected), "{printed}");
        assert_eq!(printed.contains("is deprecated"), warns, "{printed}");
    }
}
