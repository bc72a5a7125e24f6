//! Tests for the parsing of URIs and config files.

use async_trait::async_trait;
use ckptsync_core::{
    Backend, BackendConfig, Config, Error, ErrorKind, Key, Location, Registry, Result,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::{Deserialize, Serialize};

fn parts(text: &str) -> [String; 3] {
    let location = Location::parse(text).unwrap();
    [location.scheme(), location.authority(), location.path()].map(String::from)
}

#[test]
fn each_kind_of_location_is_parsed_into_its_parts() {
    for (text, expected) in [
        ("/runs//7/./", ["file", "", "/runs/7"]),
        ("/runs/a:b?c#d", ["file", "", "/runs/a:b?c#d"]),
        ("file:///my%20runs/7", ["file", "", "/my runs/7"]),
        ("file://localhost/runs", ["file", "", "/runs"]),
        ("S3://bucket", ["s3", "bucket", ""]),
        (
            "s3://bucket/a%20b/me@x:1/",
            ["s3", "bucket", "a%20b/me@x:1"],
        ),
        ("hdfs:///runs/7", ["hdfs", "", "runs/7"]),
        (
            "rsync://me@host:873/module/7",
            ["rsync", "me@host:873", "module/7"],
        ),
        ("webdav://[::1]:80/a@b", ["webdav", "[::1]:80", "a@b"]),
        ("me@host:runs/it's $x/", ["ssh", "me@host", "runs/it's $x"]),
        ("me@[::1]:/runs", ["ssh", "me@[::1]", "/runs"]),
        ("ssh://host:2222/runs", ["ssh", "host:2222", "/runs"]),
    ] {
        assert_eq!(parts(text), expected, "{text}");
    }
    let here = std::env::current_dir().unwrap();
    assert_eq!(parts("./a:b")[2], here.join("a:b").to_str().unwrap());
}

#[test]
fn an_invalid_location_is_rejected() {
    for text in [
        "",
        "s3://",
        "s3:/bucket/run",
        "s3:bucket",
        "host:dir",
        "://x",
        " s3://b",
        "s3://b//x",
        "s3://b/../x",
        "s3://b/x?versionId=1",
        "s3://b/x#1",
        "s3://b/x\r",
        "file://runs/7",
        "file:///%ff",
        "me@host:",
        "me@:dir",
        "me@-oProxyCommand=x:dir",
        "-me@host:dir",
        "me@host::module",
        &"a".repeat(5000),
    ] {
        assert_eq!(
            Location::parse(text).unwrap_err().kind(),
            ErrorKind::Invalid,
            "{text}"
        );
    }
}

#[test]
fn a_secret_in_a_uri_is_refused_and_not_repeated() {
    for text in [
        "s3://AKIA:hunter2@b/x",
        "s3://AKIA:a/hunter2@b/x",
        "https://h/x?sig=hunter2",
        "me:hunter2@host:dir",
    ] {
        let error = Location::parse(text).unwrap_err();
        assert!(!format!("{error:?}").contains("hunter2"), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_printed_location_parses_to_the_same_location(
        text in "(s3://|file://|ssh://|me@|me@h:|/|)[a-c/:@.%2\\[\\]? é-]{0,10}",
    ) {
        if let Ok(location) = Location::parse(&text) {
            prop_assert_eq!(Location::parse(&location.to_string()).unwrap(), location);
        }
    }

    #[test]
    fn a_joined_key_is_the_end_of_the_printed_location(
        base in "(s3://b|s3://b/x|/|/x|me@h:x|me@h:/)", path in "[a-z]{1,3}(/[a-z]{1,3}){0,2}",
    ) {
        let joined = Location::parse(&base).unwrap().join(&Key::new(&path).unwrap());
        prop_assert_eq!(joined.to_string(), format!("{}/{path}", base.trim_end_matches('/')));
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Vault {
    root: String,
}

#[typetag::serde(name = "vault")]
#[async_trait]
impl BackendConfig for Vault {
    fn description(&self) -> String {
        self.root.clone()
    }

    fn check(&self) -> Result<()> {
        if self.root.is_empty() {
            Err(Error::new(ErrorKind::Invalid, "root is empty"))
        } else {
            Ok(())
        }
    }

    async fn open(&self, location: &Location) -> Result<Backend> {
        Err(Error::new(
            ErrorKind::Other,
            format!("{}/{}", self.root, location.path()),
        ))
    }
}

fn configured(bytes: &[u8]) -> Result<Registry> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let mut registry = Registry::new();
    registry.register_left_out("gcs", &["gs", "gcs"]);
    registry.configure(&Config::load(file.path())?)?;
    Ok(registry)
}

async fn open_error(registry: &Registry, uri: &str) -> Error {
    registry.open(&uri.parse().unwrap()).await.unwrap_err()
}

const VAULT: &str = "[backends.safe]\r\ntype = \"vault\"\r\nroot = \"/mnt\"\r\n";

#[tokio::test]
async fn a_config_file_may_be_utf8_or_utf16_and_have_a_byte_order_mark() {
    let marked = format!("\u{feff}{VAULT}");
    let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [VAULT.as_bytes(), marked.as_bytes(), &utf16] {
        let registry = configured(bytes).unwrap();
        assert_eq!(
            open_error(&registry, "safe:///a").await.to_string(),
            "/mnt/a"
        );
    }
}

#[tokio::test]
async fn an_unknown_scheme_lists_the_known_ones_and_names_its_feature() {
    let error = open_error(&configured(VAULT.as_bytes()).unwrap(), "gs://b").await;
    assert!(
        error.to_string().ends_with("\"gs\" (known: safe)"),
        "{error}"
    );
    assert!(error.hint().unwrap().contains("--features gcs"));
}

#[test]
fn a_mistake_in_a_config_is_named_and_no_value_is_quoted() {
    for (text, expected) in [
        ("[backend.safe]", "line 1: unknown field `backend`"),
        ("[backends.safe]\nroot = 'x'", "missing key `type`"),
        (
            "[backends.safe]\ntype = 'valut'",
            "unknown type `valut`, expected `vault`",
        ),
        ("[backends.safe]\ntype = 'gcs'", "--features gcs"),
        (
            "[backends.safe]\ntype = 'vault'\nrot = 'hunter2'",
            "unknown key `rot`",
        ),
        (
            "[backends.safe]\ntype = 'vault'\nroot = ''",
            "root is empty",
        ),
        (
            "[backends.my_safe]\ntype = 'vault'\nroot = 'x'",
            "not a valid URI scheme",
        ),
        ("[backends.safe]\npassword = 'hunter2", "line 2"),
        (&"#".repeat(2 << 20), "larger than 1 MiB"),
    ] {
        let error = configured(text.as_bytes()).unwrap_err();
        let printed = format!("{error} {:?}", error.hint());
        assert!(
            printed.contains(expected) && !printed.contains("hunter2"),
            "{printed}"
        );
    }
}
