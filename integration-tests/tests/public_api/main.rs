//! Keeps the public API in `snapshot.txt`, so that a change to it shows in review.

mod deprecated_names;
mod source;

use std::fs;

use integration_tests::tools::in_checkout;

const PUBLIC_CRATES: [&str; 3] = ["ckptsync", "ckptsync-cli", "ckptsync-conformance"];

#[test]
fn the_public_api_is_as_in_its_snapshot() {
    let section = |name| format!("// {name}\n\n{}", source::api_of(name));
    let api = PUBLIC_CRATES.map(section).join("\n");
    let path = in_checkout("integration-tests/tests/public_api/snapshot.txt");
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        fs::write(&path, &api).unwrap();
    }
    assert!(
        fs::read_to_string(&path).unwrap() == api,
        "the public API has changed: run this with UPDATE_SNAPSHOTS=1, and check that the diff breaks no existing program"
    );
}

/// Because of this, the snapshot of `ckptsync` also covers `ckptsync-core`.
#[test]
fn all_of_the_core_is_exported_by_the_library() {
    let library = source::exports("ckptsync");
    let core = source::exports("ckptsync-core");
    assert!(core.contains_key("Storage"));
    for name in core.keys() {
        assert!(library.contains_key(name), "{name} is not re-exported");
    }
}
