//! Templates, run by the real shell.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ckptsync_command::CommandConfig;
use ckptsync_conformance::SyncClientSuite;
use ckptsync_core::{
    Backend, BackendConfig, Config, ErrorKind, Key, Location, Registry, Result, SyncClient,
    SyncOptions,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const COPY: &str = "mkdir -p {target} && cp -a {source}/. {target}";

async fn open(config: &dyn BackendConfig, uri: &str) -> Result<Arc<dyn SyncClient>> {
    match config.open(&Location::parse(uri)?).await? {
        Backend::SyncClient(client) => Ok(client),
        Backend::Storage(_) => panic!("a template backend must be a SyncClient"),
    }
}

fn configured(toml: &str) -> Result<Registry> {
    let mut registry = Registry::new();
    ckptsync_command::register(&mut registry);
    registry.configure(&Config::parse(toml)?)?;
    Ok(registry)
}

/// Runs `template` with `/local` as its source, and returns what it printed.
async fn printed(template: &str, root: Option<&str>, uri: &str, folder: &Key) -> Result<String> {
    let log = tempfile::NamedTempFile::new().unwrap();
    let mut config = CommandConfig::new(template, template).with_log(log.path());
    if let Some(root) = root {
        config = config.with_root(root);
    }
    let options = SyncOptions::default();
    open(&config, uri)
        .await?
        .sync_up(Path::new("/local"), folder, &options)
        .await?;
    Ok(fs::read_to_string(log).unwrap())
}

#[tokio::test]
async fn a_template_from_a_config_file_passes_the_suite() {
    let root = tempfile::tempdir().unwrap();
    let toml = format!(
        "[backends.vault]\ntype = 'command'\nroot = {:?}\nup = '{COPY}'\ndown = '{COPY}'\ndelete = 'rm -rf {{target}}'",
        root.path()
    );
    let registry = configured(&toml).unwrap();
    let client = open(registry.backends().next().unwrap().1, "vault://some/path")
        .await
        .unwrap();
    let remote = root.path().join("some/path");
    let read = move |key: Key| tokio::fs::read(remote.join(key));
    SyncClientSuite::new(client)
        .with_independent_reader(read)
        .run()
        .await;
}

/// Each of these templates prints its target in square brackets.
const QUOTINGS: [&str; 12] = [
    "printf '[%s]' {target}",
    "printf '[%s]' '{target}'",
    r#"printf '[%s]' "{target}""#,
    r#"printf %s "[{target}]""#,
    r#"printf %s \['{target}'"]""#,
    r#"printf '[%s]' "$(printf %s "{target}")""#,
    r#"printf '[%s]' "`printf %s {target}`""#,
    "# it's a comment\r\nprintf '[%s]' \\\r\n {target}\r\n",
    r#"sh -c 'printf "[%s]" {target}'"#,
    r#"env sh -ec "printf '[%s]' '{target}'""#,
    r#"sh -c 'printf "[%s]" "$1"' sh {target}"#,
    r#"eval "sh -c 'printf \"[%s]\" \"{target}\"'""#,
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_shell_never_interprets_a_path_however_its_placeholder_is_quoted(
        name in r#"([ '"$`\\*?;&|<>()#~!{}\[\]é-]|\$\(echo x\)|\{source\}|\$HOME){1,12}"#,
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let folder = Key::new(&name).unwrap();
        for quoting in QUOTINGS {
            let template = format!(": {{source}}; {quoting}");
            let output = runtime.block_on(printed(&template, None, "x://b", &folder));
            prop_assert_eq!(output.unwrap(), format!("[x://b/{name}]"), "{}", quoting);
        }
    }
}

#[tokio::test]
async fn the_remote_side_is_the_uri_or_the_root_with_its_path() {
    let (template, folder) = (
        "echo {source} {target} {} {a} ${target}",
        Key::new("c").unwrap(),
    );
    for (root, uri, remote) in [
        (None, "s3://b/run", "s3://b/run/c"),
        (None, "me@host:run", "me@host:run/c"),
        (None, "/mnt/run", "/mnt/run/c"),
        (Some("/mnt"), "x://b/run", "/mnt/b/run/c"),
        (Some("s3://"), "x://b", "s3://b/c"),
        (Some("remote:"), "x:///run", "remote:run/c"),
        (Some(""), "x://-rf", "./-rf/c"),
    ] {
        let output = printed(template, root, uri, &folder).await.unwrap();
        assert_eq!(output, format!("/local {remote} {{}} {{a}}\n"));
    }
    let escaping = printed(template, Some("/mnt"), "x://../etc", &folder).await;
    assert_eq!(escaping.unwrap_err().kind(), ErrorKind::Invalid);
}

#[tokio::test]
async fn a_bad_template_is_reported_when_the_backend_is_opened() {
    let nested = format!("{}{COPY}", "eval ".repeat(9));
    for (up, delete, reason) in [
        (
            "cp {source} /tmp",
            "rm {target}",
            "up template: it lacks {target}",
        ),
        ("", "rm {target}", "it lacks {source} and {target}"),
        ("cp {source} # {target}", "rm {target}", "it lacks {target}"),
        (COPY, "rm -r", "delete template: it lacks {target}"),
        (COPY, "rm {source} {target}", "it has a {source}"),
        ("cp '{source} {target}", "rm {target}", "up template"),
        (
            "mkdir {target} && A=1 no-such-tool {source}",
            "rm {target}",
            "\"no-such-tool\" was not found",
        ),
        (
            COPY,
            "no-such-tool {target}",
            "\"no-such-tool\" was not found",
        ),
        (&nested, "rm {target}", "too many shells"),
        (&COPY.repeat(1000), "rm {target}", "16 KiB"),
    ] {
        let config = CommandConfig::new(up, COPY).with_delete(delete);
        let error = open(&config, "x://b").await.unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
        assert_eq!(error.kind(), ErrorKind::Invalid);
    }
}

#[tokio::test]
async fn a_program_that_may_not_be_needed_is_not_reported_as_missing() {
    for template in [
        "no-such-tool {source} {target} || true",
        "copy() { echo {source} {target}; }; copy",
        "if false; then no-such-tool {source} {target}; fi",
        "echo {source} {target} 2>&1 >&2",
        "(echo {source}) && { echo {target}; }",
    ] {
        printed(template, None, "x://b", &Key::root())
            .await
            .unwrap();
    }
}

#[test]
fn a_config_file_with_a_typo_or_a_bad_template_is_refused() {
    for (keys, reason) in [
        (
            format!("up = '{COPY}'\ndown = '{COPY}'\ndelte = 'x'"),
            "unknown key `delte`",
        ),
        (format!("up = '{COPY}'"), "missing key `down`"),
        (
            format!("up = '{COPY}'\ndown = 'cp {{source}}'"),
            "lacks {target}",
        ),
    ] {
        let error = configured(&format!("[backends.vault]\ntype = 'command'\n{keys}")).unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
    }
}

#[tokio::test]
async fn a_failure_gives_the_command_its_status_and_stderr_but_no_secret() {
    let template = ": {source} {target}; API_TOKEN=hunter2 sh -c 'echo server busy >&2; exit 4'";
    let error = printed(template, None, "x://b", &Key::root())
        .await
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "cannot write x://b: `: {source} {target}; API_TOKEN=*** sh -c 'echo server busy >&2; exit 4'` \
         ended with status 4: server busy"
    );
    let config = CommandConfig::new(template, template);
    let client = open(&config, "x://b").await.unwrap();
    assert!(!format!("{config:?} {client:?} {}", config.description()).contains("hunter2"));
}

#[tokio::test]
async fn only_a_failure_that_may_be_temporary_is_retryable() {
    for (script, kind) in [
        ("false", ErrorKind::Unavailable),
        ("echo lost {target} >&2; false", ErrorKind::Unavailable),
        (
            "echo 'An error occurred (InvalidAccessKeyId)' >&2; false",
            ErrorKind::Denied,
        ),
        ("cd /; no-such-tool", ErrorKind::Invalid),
    ] {
        let template = format!(": {{source}} {{target}}; {script}");
        let error = printed(&template, None, "x://forbidden", &Key::root())
            .await
            .unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
    }
}

#[tokio::test]
async fn a_template_that_hangs_times_out_with_a_retryable_error() {
    let hanging = "sleep 600; : {source} {target}";
    let client = open(&CommandConfig::new(hanging, hanging), "x://b")
        .await
        .unwrap();
    let options = SyncOptions::default().with_timeout(Duration::from_millis(200));
    let error = client
        .sync_up(Path::new("/local"), &Key::root(), &options)
        .await
        .unwrap_err();
    assert!(
        error.is_retryable() && error.to_string().contains("no progress"),
        "{error}"
    );
}

#[tokio::test]
async fn without_a_delete_template_the_backend_says_that_it_cannot_delete() {
    let client = open(&CommandConfig::new(COPY, COPY), "x://b")
        .await
        .unwrap();
    assert!(!client.capabilities().delete);
    let error = client
        .delete(&Key::root(), &SyncOptions::default())
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
}

#[test]
fn every_recipe_is_a_valid_config() {
    for name in ["aws", "gcloud", "hdfs", "rclone"] {
        let registry = configured(&recipe(name)).unwrap();
        assert_eq!(registry.backends().next().unwrap().0, name);
    }
}

#[tokio::test]
async fn the_hdfs_recipe_uploads_hidden_files_too() {
    let folder = tempfile::tempdir().unwrap();
    let (program, local, calls) = (
        folder.path().join("hdfs"),
        folder.path().join("a b"),
        folder.path().join("calls"),
    );
    fs::write(&program, format!("#!/bin/sh\necho \"$*\" >>{calls:?}")).unwrap();
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
    fs::create_dir_all(local.join(".metadata")).unwrap();
    let registry =
        configured(&recipe("hdfs").replace("hdfs dfs", &format!("{} dfs", program.display())))
            .unwrap();
    let client = open(registry.backends().next().unwrap().1, "hdfs:///run")
        .await
        .unwrap();
    client
        .sync_up(&local, &Key::root(), &SyncOptions::default())
        .await
        .unwrap();
    assert_eq!(
        fs::read_to_string(calls).unwrap(),
        "dfs -mkdir -p hdfs:///run\ndfs -put -f ./.metadata hdfs:///run\n"
    );
}

fn recipe(name: &str) -> String {
    let recipes = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/templates");
    fs::read_to_string(recipes.join(name).with_extension("toml")).unwrap()
}
