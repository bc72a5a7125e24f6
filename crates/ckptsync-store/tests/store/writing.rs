use ckptsync_core::ErrorKind;
use ckptsync_store::{Draft, Selection};

use crate::fixture::{Fixture, keep, key, outgoing, prune_and_collect};

#[tokio::test]
async fn a_checkpoint_keeps_the_place_that_it_reserved() {
    let fixture = Fixture::new();
    let writer = fixture.writer().await;
    let (mut first, mut second) = (writer.reserve(), writer.reserve());
    writer.commit(&mut second, &fixture.draft(2)).await.unwrap();
    writer.commit(&mut first, &fixture.draft(1)).await.unwrap();
    assert_eq!(fixture.steps().await, [1, 2]);
}

#[tokio::test]
async fn saves_beside_a_writer_sort_between_its_commits() {
    let fixture = Fixture::new();
    let writer = fixture.writer().await;
    writer
        .commit(&mut writer.reserve(), &fixture.draft(1))
        .await
        .unwrap();
    fixture.save(2).await;
    fixture.save(3).await;
    writer
        .commit(&mut writer.reserve(), &fixture.draft(4))
        .await
        .unwrap();
    assert_eq!(fixture.steps().await, [1, 2, 3, 4]);
}

#[tokio::test]
async fn a_replaced_writer_commits_nothing_and_leaves_no_bytes() {
    let fixture = Fixture::new();
    let old = fixture.writer().await;
    old.commit(&mut old.reserve(), &fixture.draft(1))
        .await
        .unwrap();
    fixture.writer().await;

    for error in [
        old.commit(&mut old.reserve(), &fixture.draft(2))
            .await
            .unwrap_err(),
        old.prune(&keep(1), |_| false).await.unwrap_err(),
        old.collect().await.unwrap_err(),
        old.send_files(&outgoing(&fixture.path("src"), &[fixture.entry("log", "")]))
            .await
            .unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::Replaced);
    }
    assert_eq!(fixture.steps().await, [1]);
    assert_eq!(
        (
            fixture.files("store/commits").len(),
            fixture.files("store/data").len()
        ),
        (1, 2)
    );
}

#[tokio::test]
async fn records_of_old_epochs_do_not_pile_up() {
    let fixture = Fixture::new();
    for _ in 0..5 {
        prune_and_collect(&fixture.writer().await, 1).await;
    }
    assert_eq!(fixture.files("store/writers").len(), 4);
}

#[tokio::test]
async fn a_writer_collects_its_own_failed_upload() {
    let fixture = Fixture::new();
    let writer = fixture.writer().await;
    let draft = fixture.draft(1);
    fixture.write("src/step-1/weights", "rewritten meanwhile");
    let error = writer
        .commit(&mut writer.reserve(), &draft)
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::SourceChanged);

    prune_and_collect(&writer, 1).await;
    assert_eq!(
        fixture.files("store").len(),
        2,
        "only the claim and the found record"
    );
}

#[tokio::test]
async fn a_revision_keeps_its_place_shares_bytes_and_is_removed_with_its_checkpoint() {
    let fixture = Fixture::new();
    let id = fixture.save(1).await.id;
    let writer = fixture.writer().await;
    let revision = |entries, companions| Draft {
        root: fixture.path("src"),
        entries,
        companions,
        ..Draft::default()
    };
    writer
        .revise(
            id,
            &revision(vec![fixture.entry("step-1/late", "late")], vec![]),
            &[key("step-1/state")],
        )
        .await
        .unwrap();
    for round in 0..5 {
        let best = fixture.entry("best.pt", &round.to_string());
        writer
            .revise(id, &revision(vec![], vec![best]), &[])
            .await
            .unwrap();
        prune_and_collect(&writer, 1).await;
    }

    assert_eq!(
        fixture
            .restore(Selection::Newest)
            .await
            .unwrap()
            .checkpoint
            .id,
        id
    );
    assert_eq!(
        fixture.files("out"),
        ["best.pt", "step-1/late", "step-1/weights"]
    );
    assert_eq!(fixture.read("out/best.pt"), "4");
    let stored = fixture.files("store/data");
    let copies = |name: &str| stored.iter().filter(|path| path.ends_with(name)).count();
    assert_eq!(
        [copies("weights"), copies("late"), copies("best.pt")],
        [1, 1, 2]
    );

    writer
        .commit(&mut writer.reserve(), &fixture.draft(2))
        .await
        .unwrap();
    prune_and_collect(&writer, 1).await;
    assert_eq!(
        (
            fixture.files("store/commits").len(),
            fixture.files("store/data").len()
        ),
        (1, 2)
    );
    assert_eq!(
        writer
            .revise(id, &revision(vec![], vec![]), &[])
            .await
            .unwrap_err()
            .kind(),
        ErrorKind::NotFound
    );
}
