//! A manifest comes from the store, and is not trusted.

use std::fs::File;

use ckptsync_core::ErrorKind;
use ckptsync_store::{Draft, Selection};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::fixture::{Fixture, keep, key, manifest_of, sealed, snapshot};

/// Why the only manifest is unreadable after `edit`.
async fn fault_after(edit: impl FnOnce(&mut Value)) -> String {
    let fixture = Fixture::new();
    fixture.edit_manifest(&fixture.save(1).await, edit);
    let error = fixture.restore(Selection::Newest).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Damaged);
    assert!(fixture.files("out").is_empty());
    error.to_string()
}

#[tokio::test]
async fn a_path_that_leaves_the_folder_is_refused() {
    for path in [
        "../escape",
        "/tmp/escape",
        "step-1/../../escape",
        "",
        "step-1/x\0",
    ] {
        let fault = fault_after(|manifest| manifest["entries"][2]["path"] = path.into()).await;
        assert!(fault.contains("is not allowed"), "{fault}");
        let fault = fault_after(|manifest| manifest["name"] = path.into()).await;
        assert!(fault.contains("is not allowed"), "{fault}");
    }
}

#[tokio::test]
async fn a_manifest_with_inconsistent_entries_is_refused() {
    let link =
        json!({"path": "step-1", "kind": "symlink", "target": "/tmp", "mode": 511, "mtime_ns": 0});
    for (place, value, expected) in [
        ("/entries/0", link, "is below a link"),
        ("/entries/2/path", json!("step-1/state"), "is repeated"),
        (
            "/entries/2/path",
            json!("step-1/unlisted/x"),
            "its folder is not listed",
        ),
        (
            "/entries/2/path",
            json!("z/.ckptsync/x"),
            "is in a work folder",
        ),
        (
            "/entries/2/data",
            json!("000000-0000000000-00000000"),
            "in another checkpoint",
        ),
        ("/entries/2/blake3", json!("abc"), "is incomplete"),
        ("/entries", json!([]), "no entries"),
        ("/name", json!("step-2"), "no entries under its name"),
        ("/entries/2/size", json!(1u64 << 60), "does not have"),
        (
            "/version",
            json!("000000-0000000000-00000000"),
            "belongs to",
        ),
    ] {
        let fault = fault_after(|manifest| *manifest.pointer_mut(place).unwrap() = value).await;
        assert!(fault.contains(expected), "{fault}");
    }
}

#[tokio::test]
async fn a_manifest_past_a_limit_is_refused() {
    let fixture = Fixture::new();
    let manifest = manifest_of(&fixture.save(1).await);
    let fault = async || fixture.store().catalog().await.unwrap().unreadable[0].to_string();

    fixture.write(
        &manifest,
        sealed(&format!(
            "{{\"format\":1,\"entries\":[{}0]}}",
            "0,".repeat(2_000_000)
        )),
    );
    assert!(
        fault()
            .await
            .ends_with("it has 2000001 entries, and the limit is 2000000")
    );
    File::create(fixture.path(&manifest))
        .unwrap()
        .set_len((512 << 20) + 1)
        .unwrap();
    assert!(fault().await.ends_with("larger than the limit of 512 MiB"));
}

#[tokio::test]
async fn a_manifest_that_is_too_new_stops_everything_except_a_restore_by_id() {
    for (field, value) in [("format", json!(2)), ("requires", json!(["holograms"]))] {
        let fixture = Fixture::new();
        let old = fixture.save(1).await;
        fixture.edit_manifest(&fixture.save(2).await, |manifest| manifest[field] = value);
        let before = fixture.files("store");

        let store = fixture.store();
        for error in [
            fixture.restore(Selection::Resume).await.unwrap_err(),
            store.claim(fixture.path("")).await.unwrap_err(),
            store.save(&fixture.draft(3)).await.unwrap_err(),
            store.prune(&keep(1)).await.unwrap_err(),
        ] {
            assert_eq!(
                (error.kind(), error.hint()),
                (ErrorKind::TooNew, Some("upgrade ckptsync"))
            );
        }
        assert_eq!(fixture.files("store"), before);
        fixture.restore(Selection::Id(old.id)).await.unwrap();
    }
}

#[tokio::test]
async fn damage_that_looks_like_a_later_format_does_not_stop_a_restore_or_a_save() {
    for (good, bad) in [
        ("\"format\":1", "\"format\":3"),
        ("\"requires\":[]", "\"requires\":[\"x\"]"),
    ] {
        let fixture = Fixture::new();
        let manifest = manifest_of(&fixture.save(1).await);
        fixture.save(2).await;
        fixture.write(&manifest, fixture.read(&manifest).replace(good, bad));

        let catalog = fixture.store().catalog().await.unwrap();
        assert_eq!(catalog.unreadable[0].kind(), ErrorKind::Damaged);
        fixture.restore(Selection::Resume).await.unwrap();
        fixture.save(3).await;
    }
}

#[tokio::test]
async fn a_later_format_may_start_in_another_way() {
    let fixture = Fixture::new();
    let manifest = manifest_of(&fixture.save(1).await);
    for (text, kind) in [
        (r#"{"format":2}"#, ErrorKind::TooNew),
        (r#"{"format":1}"#, ErrorKind::Damaged),
    ] {
        fixture.write(&manifest, text);
        let catalog = fixture.store().catalog().await.unwrap();
        assert_eq!(catalog.unreadable[0].kind(), kind);
    }
}

#[tokio::test]
async fn a_later_versions_guard_stops_removals_and_nothing_else() {
    let fixture = Fixture::new();
    fixture.save(1).await;
    let guard = sealed(r#"{"format":1,"requires":["pins"]}"#);
    fixture.write("store/writers/guard-0000002a/record.json", guard);
    fixture.save(2).await;
    fixture.restore(Selection::Resume).await.unwrap();
    let store = fixture.store();
    let writer = store.claim(fixture.path("")).await.unwrap();
    let before = fixture.files("store");

    for error in [
        store.prune(&keep(1)).await.unwrap_err(),
        writer.prune(&keep(1), |_| false).await.unwrap_err(),
        writer.collect().await.unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::TooNew);
        assert!(error.to_string().contains("guard-0000002a"), "{error}");
    }
    assert_eq!(fixture.files("store"), before);
}

#[tokio::test]
async fn unknown_fields_are_ignored_and_set_id_bits_are_dropped() {
    use std::os::unix::fs::MetadataExt;
    let fixture = Fixture::new();
    fixture.edit_manifest(&fixture.save(1).await, |manifest| {
        manifest["note"] = "added later".into();
        manifest["entries"][2]["mode"] = 0o6755.into();
    });
    fixture.restore(Selection::Newest).await.unwrap();
    assert_eq!(
        fixture
            .path("out/step-1/weights")
            .metadata()
            .unwrap()
            .mode()
            & 0o7777,
        0o755
    );
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap()
        .block_on(work)
}

fn hostile_value() -> impl Strategy<Value = Value> {
    let texts = [
        "",
        "..",
        "a",
        "step-1",
        "step-1/state/x",
        "../outside",
        "symlink",
        "folder",
        "file",
        "NaN",
    ];
    prop_oneof![
        prop::sample::select(texts.to_vec()).prop_map(Value::from),
        prop::sample::select(vec![
            json!(0),
            json!(-1),
            json!(i64::MIN),
            json!(i64::MAX),
            json!(u64::MAX),
            json!(1e300)
        ]),
        prop::sample::select(vec![json!(null), json!(true), json!([]), json!({})]),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_name_step_and_metrics_read_back(
        name in "[^/\\p{Cc}.]{1,12}",
        step in any::<Option<u64>>(),
        metrics in prop::collection::btree_map(".{0,8}", prop::num::f64::ANY, 0..4),
    ) {
        let fixture = Fixture::new();
        fixture.write(&format!("src/{name}"), &name);
        let draft = Draft::of_path(&fixture.path(&format!("src/{name}"))).unwrap();
        block_on(fixture.store().save(&Draft { step, metrics: metrics.clone(), ..draft })).unwrap();
        let read = block_on(fixture.restore(Selection::Newest)).unwrap().checkpoint;
        prop_assert_eq!((read.name, read.step), (key(&name), step));
        prop_assert_eq!(format!("{:?}", read.metrics), format!("{metrics:?}"));
    }

    #[test]
    fn a_changed_byte_is_always_detected(place in any::<prop::sample::Index>(), flip in 1..=255u8) {
        let fixture = Fixture::new();
        let manifest = manifest_of(&block_on(fixture.save(1)));
        let mut bytes = fixture.read(&manifest).into_bytes();
        *place.get_mut(&mut bytes) ^= flip;
        fixture.write(&manifest, bytes);
        let catalog = block_on(fixture.store().catalog()).unwrap();
        prop_assert_eq!((catalog.checkpoints.len(), catalog.unreadable.len()), (0, 1));
    }

    #[test]
    fn a_crafted_manifest_changes_nothing_outside_the_folder(
        edits in prop::collection::vec((0..3usize, "path|kind|mode|mtime_ns|size|data|target|companion", hostile_value()), 1..4),
    ) {
        let fixture = Fixture::new();
        fixture.write("outside/x", "");
        fixture.edit_manifest(&block_on(fixture.save(1)), |manifest| {
            manifest["entries"][0]["target"] = "../outside".into();
            for (entry, field, value) in edits {
                manifest["entries"][entry][field] = value;
            }
        });
        let elsewhere = || {
            let mut all = snapshot(&fixture.path(""));
            all.retain(|path, _| !["out", "store"].contains(&path.as_str().split('/').next().unwrap()));
            all
        };
        let before = elsewhere();
        let _ = block_on(fixture.restore(Selection::Newest));
        prop_assert_eq!(elsewhere(), before);
    }
}
