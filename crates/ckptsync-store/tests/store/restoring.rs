use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::time::SystemTime;

use ckptsync_core::ErrorKind;
use ckptsync_store::{Draft, Selection};
use ckptsync_tree::{Entry, set_mtime};

use crate::fixture::{Fixture, key, outgoing};

#[tokio::test]
async fn only_an_empty_store_restores_nothing() {
    let fixture = Fixture::new();
    assert!(
        fixture
            .store()
            .restore(&Selection::Step(1), &fixture.work())
            .await
            .unwrap()
            .is_none()
    );
    assert!(!fixture.path("store").exists());

    fixture.save(1).await;
    assert_eq!(
        fixture
            .restore(Selection::Step(2))
            .await
            .unwrap_err()
            .kind(),
        ErrorKind::NotFound
    );
}

#[tokio::test]
async fn a_checkpoint_is_chosen_by_step_score_or_id() {
    let fixture = Fixture::new();
    let mut ids = Vec::new();
    for (step, loss) in [(1, 0.5), (2, 0.4), (3, f64::NAN), (4, 0.9)] {
        let draft = Draft {
            metrics: [("loss".to_owned(), loss)].into(),
            ..fixture.draft(step)
        };
        ids.push(fixture.store().save(&draft).await.unwrap().id);
    }
    let best = |score: &str| Selection::Best(score.parse().unwrap());
    for (selection, step) in [
        (Selection::Step(1), 1),
        (best("min-loss"), 2),
        (Selection::Id(ids[2]), 3),
        (best("loss"), 4),
    ] {
        assert_eq!(
            fixture.restore(selection).await.unwrap().checkpoint.step,
            Some(step)
        );
    }
    let error = fixture.restore(best("accuracy")).await.unwrap_err();
    assert!(
        error
            .to_string()
            .contains("metrics found in the store: loss"),
        "{error}"
    );
}

#[tokio::test]
async fn matching_files_stay_and_a_tree_that_differs_is_set_aside_whole() {
    let fixture = Fixture::new();
    fixture.save(1).await;
    assert_eq!(
        fixture.restore(Selection::Newest).await.unwrap().fetched,
        17
    );
    let inode = || fs::metadata(fixture.path("out/step-1")).unwrap().ino();
    let before = inode();
    assert_eq!(
        (
            fixture.restore(Selection::Newest).await.unwrap().fetched,
            inode()
        ),
        (0, before)
    );

    fixture.write("out/step-1/weights", "weights of 7");
    fixture.write("out/step-1/extra", "mine");
    assert_eq!(
        fixture.restore(Selection::Newest).await.unwrap().fetched,
        12
    );
    assert_eq!(fixture.files("out"), ["step-1/state", "step-1/weights"]);
    assert_eq!(fixture.read("out/step-1/weights"), "weights of 1");
    assert_eq!(
        fixture.read(".out.ckptsync/set-aside/1/step-1/weights"),
        "weights of 7"
    );
    assert_eq!(
        fixture.read(".out.ckptsync/set-aside/1/step-1/extra"),
        "mine"
    );
}

#[tokio::test]
async fn a_killed_restore_is_continued_and_its_incomplete_file_is_fetched_again() {
    let fixture = Fixture::new();
    let stage = format!(".out.ckptsync/restore/{}/step-1", fixture.save(1).await.id);
    fixture.write(&format!("{stage}/state"), "state");
    fixture.write(&format!("{stage}/weights"), "weights \0\0\0\0");

    assert_eq!(
        fixture.restore(Selection::Newest).await.unwrap().fetched,
        12
    );
    assert_eq!(fixture.read("out/step-1/weights"), "weights of 1");
    assert!(!fixture.path(".out.ckptsync").exists());
}

#[tokio::test]
async fn resuming_brings_the_named_best_and_the_newest_pointer_with_times_in_order_and_in_the_past()
{
    let fixture = Fixture::new();
    let writer = fixture.writer().await;
    let year_2200 = 7_258_118_400_000_000_000;
    for step in [1, 2] {
        let name = fixture.draft(step).name;
        set_mtime(
            &fixture.path(&format!("src/{name}")),
            year_2200 + step as i64 * 1_000_000_000,
        )
        .unwrap();
        let companions = vec![fixture.entry("latest", name.as_str())];
        let draft = Draft {
            best: Some(key("step-1")),
            companions,
            ..fixture.draft(step)
        };
        writer.commit(&mut writer.reserve(), &draft).await.unwrap();
    }

    let restored = fixture.restore(Selection::Resume).await.unwrap();
    assert_eq!(restored.best.unwrap().step, Some(1));
    assert_eq!(fixture.read("out/latest"), "step-2");
    let mtime = |path: &str| {
        fs::metadata(fixture.path(path))
            .unwrap()
            .modified()
            .unwrap()
    };
    assert!(mtime("out/step-1") < mtime("out/step-2") && mtime("out/step-2") <= SystemTime::now());
}

#[tokio::test]
async fn a_link_from_one_restore_does_not_lead_the_next_outside() {
    let fixture = Fixture::new();
    let writer = fixture.writer().await;
    fixture.write("outside/untouched", "");
    let nested = Draft {
        name: key("way/last.pt"),
        entries: vec![fixture.entry("way/last.pt", "x")],
        ..fixture.draft(1)
    };
    let nested = writer.commit(&mut writer.reserve(), &nested).await.unwrap();
    writer
        .send_files(&outgoing(
            &fixture.path("src"),
            &[fixture.entry("way/log", "x")],
        ))
        .await
        .unwrap();
    fs::remove_dir_all(fixture.path("src/way")).unwrap();
    symlink(fixture.path("outside"), fixture.path("src/way")).unwrap();
    let companions = Entry::read(&fixture.path("src"), &key("way"))
        .unwrap()
        .into_iter()
        .collect();
    writer
        .commit(
            &mut writer.reserve(),
            &Draft {
                companions,
                ..fixture.draft(2)
            },
        )
        .await
        .unwrap();

    fixture.restore(Selection::Newest).await.unwrap();
    let error = fixture.restore(Selection::Id(nested.id)).await.unwrap_err();
    assert!(error.to_string().contains("leads out of"), "{error}");
    assert!(
        fixture
            .store()
            .restore_files(&fixture.work())
            .await
            .unwrap()
            .is_empty()
    );
    assert_eq!(fixture.files("outside"), ["untouched"]);
}

#[tokio::test]
async fn other_files_come_back_only_where_they_are_absent() {
    let fixture = Fixture::new();
    let logs = [
        fixture.entry("logs/a", "stored"),
        fixture.entry("b", "stored"),
    ];
    fixture.write("src/logs/a", "stored, and grown since");
    fixture
        .writer()
        .await
        .send_files(&outgoing(&fixture.path("src"), &logs))
        .await
        .unwrap();
    fixture.write("out/b", "local");

    assert_eq!(
        fixture
            .store()
            .restore_files(&fixture.work())
            .await
            .unwrap(),
        [key("logs/a")]
    );
    assert_eq!(
        [fixture.read("out/logs/a"), fixture.read("out/b")],
        ["stored", "local"]
    );
}
