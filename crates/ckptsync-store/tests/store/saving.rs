use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use ckptsync_core::ErrorKind;
use ckptsync_store::{Draft, Selection};
use jiff::{SignedDuration, Timestamp};

use crate::fixture::{Fixture, keep, snapshot};

#[tokio::test]
async fn a_tree_comes_back_with_its_names_links_modes_and_times() {
    let fixture = Fixture::new();
    fixture.write("src/ckpt/size=(32, 32),h=[64] it's $x/é%20#1", "odd");
    fixture.write("src/ckpt/empty", "");
    fixture.write("src/ckpt/run.sh", "true");
    fixture.write("src/ckpt.d/x", "a sibling");
    fs::create_dir(fixture.path("src/ckpt/nothing")).unwrap();
    fs::set_permissions(
        fixture.path("src/ckpt/run.sh"),
        fs::Permissions::from_mode(0o750),
    )
    .unwrap();
    symlink("run.sh", fixture.path("src/ckpt/link")).unwrap();
    symlink("/nowhere", fixture.path("src/ckpt/dangling")).unwrap();

    let saved = fixture
        .store()
        .save(&Draft::of_path(&fixture.path("src/ckpt")).unwrap())
        .await
        .unwrap();
    fixture.restore(Selection::Newest).await.unwrap();

    fs::remove_dir_all(fixture.path("src/ckpt.d")).unwrap();
    assert_eq!(
        snapshot(&fixture.path("out")),
        snapshot(&fixture.path("src"))
    );
    assert_eq!(
        fs::read(saved.uri.as_local().unwrap().join("run.sh")).unwrap(),
        b"true"
    );
    assert_eq!(saved.bytes, 7);
}

#[tokio::test]
async fn the_newest_is_the_last_saved_whatever_its_step() {
    let fixture = Fixture::new();
    for step in [800, 1000, 400] {
        fixture.save(step).await;
    }
    assert_eq!(fixture.steps().await, [800, 1000, 400]);
}

#[tokio::test]
async fn a_source_that_changes_is_not_committed() {
    let changes: [fn(&Fixture); 3] = [
        |fixture| fixture.write("src/step-1/weights", "longer than it was before"),
        |fixture| fixture.write("src/step-1/late", ""),
        |fixture| fs::remove_file(fixture.path("src/step-1/state")).unwrap(),
    ];
    for change in changes {
        let fixture = Fixture::new();
        let draft = fixture.draft(1);
        change(&fixture);
        assert_eq!(
            fixture.store().save(&draft).await.unwrap_err().kind(),
            ErrorKind::SourceChanged
        );
        assert_eq!(fixture.steps().await, [0; 0]);
    }
}

#[tokio::test]
async fn a_failed_save_frees_its_bytes_and_its_record_goes_after_a_day() {
    let fixture = Fixture::new();
    let draft = fixture.draft(1);
    fixture.write("src/step-1/late", "");
    fixture.store().save(&draft).await.unwrap_err();

    for (hours, files_left) in [(23, 1), (25, 0)] {
        let later = fixture.store().repeatable(0, move || {
            Timestamp::now() + SignedDuration::from_hours(hours)
        });
        later.prune(&keep(1)).await.unwrap();
        assert_eq!(
            fixture.files("store").len(),
            files_left,
            "after {hours} hours"
        );
    }
}

#[tokio::test]
async fn a_prefix_with_other_files_is_refused_and_untouched() {
    for foreign in [
        "checkpoint-5/model.pt",
        "data/train.csv",
        "commits/notes.txt",
    ] {
        let fixture = Fixture::new();
        fixture.write(&format!("store/{foreign}"), "mine");
        let error = fixture.store().save(&fixture.draft(1)).await.unwrap_err();
        assert!(
            error.to_string().contains(foreign) && error.hint().unwrap().contains("import"),
            "{error}"
        );
        assert!(fixture.store().claim(fixture.path("")).await.is_err());
        assert_eq!(fixture.files("store"), [foreign]);
    }
}

#[tokio::test]
async fn a_prefix_with_only_ignored_files_and_sentinels_is_empty() {
    let fixture = Fixture::new();
    fixture.write("store/.DS_Store", "");
    fixture.write("store/commits/ckptsync-sentinel/sentinel.txt", "");
    fixture.save(1).await;
    assert_eq!(fixture.steps().await, [1]);
}

#[tokio::test]
async fn an_empty_folder_and_a_folder_that_holds_the_store_are_refused() {
    let fixture = Fixture::new();
    fs::create_dir_all(fixture.path("src/empty")).unwrap();
    assert!(
        Draft::of_path(&fixture.path("src"))
            .unwrap_err()
            .to_string()
            .contains("holds no file")
    );

    fixture.draft(1);
    let error = fixture
        .store()
        .save(&Draft::of_path(&fixture.path("")).unwrap())
        .await
        .unwrap_err();
    assert!(error.to_string().contains("it is inside"), "{error}");
}

#[tokio::test]
async fn a_prune_leaves_exactly_what_is_kept_and_what_is_not_ours() {
    let fixture = Fixture::new();
    let first = fixture.save(1).await;
    let foreign = format!("data/{}/step-1/notes.txt", first.id);
    fixture.write(&format!("store/{foreign}"), "mine");
    let id = fixture.save(2).await.id;

    let plan = fixture.store().plan_prune(&keep(1)).await.unwrap();
    assert_eq!((plan[0].kept, fixture.steps().await), (None, vec![1, 2]));
    fixture.store().prune(&keep(1)).await.unwrap();
    let kept = [
        format!("commits/{id}/manifest.json"),
        foreign,
        format!("data/{id}/step-2/state"),
        format!("data/{id}/step-2/weights"),
    ];
    assert_eq!(fixture.files("store"), kept);
}
