use std::fs;

use ckptsync_core::ErrorKind;
use ckptsync_store::Selection;

use crate::fixture::{Fixture, keep, manifest_of, weights_of};

#[tokio::test]
async fn damage_to_the_newest_checkpoint_is_reported_and_the_previous_one_is_restored() {
    for (bytes, fault) in [
        (Some("weights of 3"), "does not match its hash"),
        (Some("weights"), "has 7 bytes, not 12"),
        (Some("weights of 2!"), "has 13 bytes, not 12"),
        (Some(""), "has 0 bytes, not 12"),
        (None, "is missing"),
    ] {
        let fixture = Fixture::new();
        fixture.save(1).await;
        let newest = fixture.save(2).await;
        match bytes {
            Some(bytes) => fixture.write(&weights_of(&newest), bytes),
            None => fs::remove_file(fixture.path(&weights_of(&newest))).unwrap(),
        }

        fixture.restore(Selection::Newest).await.unwrap();
        assert_eq!(fixture.files("out"), ["step-1/state", "step-1/weights"]);
        let error = fixture.restore(Selection::Step(2)).await.unwrap_err();
        assert!(
            error
                .to_string()
                .ends_with(&format!("step-2/weights {fault}")),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_store_with_only_damaged_checkpoints_is_not_treated_as_empty() {
    for damage in [weights_of, manifest_of] {
        let fixture = Fixture::new();
        fixture.write(&damage(&fixture.save(1).await), "{");
        let error = fixture.restore(Selection::Resume).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Damaged);
        assert!(error.hint().is_some() && fixture.files("out").is_empty());
    }
}

#[tokio::test]
async fn a_damaged_checkpoint_does_not_count_towards_keep_until_it_is_repaired() {
    let fixture = Fixture::new();
    fixture.save(1).await;
    let newest = fixture.save(2).await;
    fixture.write(&weights_of(&newest), "weights of 3");
    assert_eq!(
        fixture.store().verify(&newest).await.unwrap_err().kind(),
        ErrorKind::Damaged
    );
    fixture.store().prune(&keep(1)).await.unwrap();
    assert_eq!(fixture.steps().await, [1, 2]);

    fixture.write(&weights_of(&newest), "weights of 2");
    assert_eq!(
        fixture
            .restore(Selection::Newest)
            .await
            .unwrap()
            .checkpoint
            .step,
        Some(2)
    );
    fixture.store().prune(&keep(1)).await.unwrap();
    assert_eq!(fixture.steps().await, [2]);
}

#[tokio::test]
async fn a_checkpoint_that_was_pruned_meanwhile_is_not_called_damaged() {
    let fixture = Fixture::new();
    let first = fixture.save(1).await;
    fixture.save(2).await;
    fixture.store().prune(&keep(1)).await.unwrap();
    assert_eq!(
        fixture.store().verify(&first).await.unwrap_err().kind(),
        ErrorKind::NotFound
    );
}

#[tokio::test]
async fn a_damaged_manifest_is_skipped_by_a_restore_and_stops_all_removal() {
    let fixture = Fixture::new();
    fixture.save(1).await;
    fixture.save(2).await;
    let manifest = manifest_of(&fixture.save(3).await);
    fixture.write(
        &manifest,
        fixture.read(&manifest).replace("\"step\":3", "\"step\":7"),
    );
    let before = fixture.files("store");

    assert_eq!(
        fixture
            .restore(Selection::Newest)
            .await
            .unwrap()
            .checkpoint
            .step,
        Some(2)
    );
    let error = fixture.store().prune(&keep(1)).await.unwrap_err();
    assert!(
        error.to_string().contains("checksum does not match"),
        "{error}"
    );
    assert_eq!(fixture.files("store"), before);
}

#[tokio::test]
async fn a_store_whose_manifests_are_missing_or_void_is_not_treated_as_empty() {
    let fixture = Fixture::new();
    let writer = fixture.writer().await;
    writer
        .commit(&mut writer.reserve(), &fixture.draft(1))
        .await
        .unwrap();
    let refusal = async || {
        fixture
            .store()
            .claim(fixture.path(""))
            .await
            .unwrap_err()
            .to_string()
    };
    let rename = |from, to| fs::rename(fixture.path(from), fixture.path(to)).unwrap();

    rename("store/commits", "aside");
    fixture.writer().await;
    rename("aside", "store/commits");
    assert!(refusal().await.contains("its only commits are void"));
    fixture.store().prune(&keep(1)).await.unwrap_err();

    fs::remove_dir_all(fixture.path("store/writers")).unwrap();
    fixture.writer().await;
    assert_eq!(fixture.steps().await, [1]);
    rename("store/commits", "aside");
    assert!(refusal().await.contains("their manifests are gone"));
}

#[tokio::test]
async fn a_restore_that_downloads_nothing_does_not_mark_the_checkpoint_as_repaired() {
    let fixture = Fixture::new();
    fixture.save(1).await;
    let newest = fixture.save(2).await;
    fixture.restore(Selection::Newest).await.unwrap();
    fixture.write(&weights_of(&newest), "weights of 3");
    fixture.store().verify(&newest).await.unwrap_err();

    let restored = fixture.restore(Selection::Newest).await.unwrap();
    assert!(restored.checkpoint.damaged && restored.fetched == 0);
    fixture.store().prune(&keep(1)).await.unwrap();
    assert_eq!(fixture.steps().await, [1, 2]);
}
