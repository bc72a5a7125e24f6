//! What can be checked without a server. The integration tests bring real ones.

use std::sync::Arc;

use ckptsync_conformance::StorageSuite;
use ckptsync_core::{Backend, Config, ErrorKind, Location, Registry, Result, Storage};

fn configure(settings: &str) -> Result<Registry> {
    let config = Config::parse(&format!("[backends.x]\ntype = 'opendal'\n{settings}"))?;
    let mut registry = Registry::new();
    ckptsync_opendal::register(&mut registry);
    registry.configure(&config).map(|()| registry)
}

async fn open(settings: &str) -> Arc<dyn Storage> {
    let location = Location::parse("x://runs/7").unwrap();
    match configure(settings).unwrap().open(&location).await.unwrap() {
        Backend::Storage(storage) => storage,
        other => panic!("{other:?} is no storage"),
    }
}

#[tokio::test]
async fn a_service_known_only_by_its_capabilities_keeps_the_contract() {
    StorageSuite::new(open("service = 'memory'").await)
        .run()
        .await;
}

#[test]
fn a_wrong_setting_is_named_and_its_value_is_not() {
    for (settings, reason) in [
        ("", "missing key `service`"),
        ("service = 'webdev'", "(known: azblob, "),
        (
            "service = 'webdav'\npassword = 'hunter2'",
            "unknown key `password`",
        ),
        ("service = 'webdav'\noptions = 'hunter2'", "must be a table"),
        (
            "service = 'webdav'\noptions.pasword = 'hunter2'",
            "no option \"pasword\"",
        ),
        (
            "service = 'webdav'\noptions.password = ['hunter2']",
            "must be text",
        ),
        (
            "service = 'webdav'\noptions.password = 0x10",
            "must be text",
        ),
        (
            "service = 'webdav'\noptions.token = \"hunter2\\n\"",
            "control character",
        ),
        (
            "service = 'azblob'\noptions.skip_signature = 'hunter2'",
            "true or false",
        ),
    ] {
        let error = configure(settings).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.to_string().contains(reason), "{error}");
        assert!(!format!("{error:?}").contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn debug_output_holds_no_secret() {
    let settings =
        "service = 'webdav'\noptions = { endpoint = 'http://127.0.0.1', password = 'hunter2' }";
    let printed = format!("{:?} {:?}", configure(settings), open(settings).await);
    assert!(
        printed.contains("password") && !printed.contains("hunter2"),
        "{printed}"
    );
}
