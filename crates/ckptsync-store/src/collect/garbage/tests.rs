use super::*;
use crate::catalog::view_builder::{ViewBuilder, revision, version};

/// The garbage when retention removes nothing and no upload is known to be dead.
fn find(builder: ViewBuilder) -> Garbage {
    Garbage::find(&builder.build(), &BTreeSet::new(), &BTreeSet::new())
}

#[test]
fn a_removed_checkpoint_is_garbage_with_all_its_versions_and_records() {
    let (old, new) = (version(1, 1000), version(1, 2000));
    let view = ViewBuilder::default()
        .committed(&[old, revision(old, 1), new])
        .records(&[Record::Damaged(old), Record::Damaged(new)])
        .build();
    let garbage = Garbage::find(&view, &[old.id].into(), &BTreeSet::new());
    assert_eq!(garbage.versions, [old, revision(old, 1)].into());
    assert_eq!(garbage.records, [Record::Damaged(old)].into());
}

#[test]
fn the_records_of_a_finished_upload_are_garbage_but_those_of_a_running_one_are_not() {
    let (finished, running) = (version(1, 1000), version(1, 2000));
    let records = |it| [Record::Upload(it), Record::Multipart(it, 0)];
    let builder = ViewBuilder::default().found(1, &[]).committed(&[finished]);
    let garbage = find(
        builder
            .records(&records(finished))
            .records(&records(running)),
    );
    assert_eq!(garbage.versions, [].into());
    assert_eq!(garbage.records, records(finished).into());
}

#[test]
fn what_a_replaced_writer_left_is_garbage_only_while_no_writer_is_starting() {
    let (void, torn, unfinished) = (version(1, 1000), version(1, 2000), version(1, 3000));
    let builder = || {
        ViewBuilder::default()
            .committed(&[void])
            .unreadable(torn)
            .records(&[Record::Upload(torn), Record::Upload(unfinished)])
            .found(2, &[])
    };
    assert_eq!(find(builder()).versions, [void, torn, unfinished].into());
    assert_eq!(find(builder().starting(3, &[])).versions, [].into());
}

#[test]
fn a_save_from_an_earlier_epoch_is_garbage_only_once_it_is_known_to_be_dead() {
    let save = version(1, 1001);
    let records = [Record::Save(save), Record::Multipart(save, 0)];
    let builder = || ViewBuilder::default().records(&records).found(2, &[]);
    let alive = find(builder());
    assert!(alive.versions.is_empty() && alive.records.is_empty());

    let dead = Garbage::find(&builder().build(), &BTreeSet::new(), &[save].into());
    assert_eq!(dead.versions, [save].into());
    assert_eq!(dead.records, records.into());
}

#[test]
fn a_committed_version_is_kept_even_if_its_upload_is_believed_to_be_dead() {
    let save = version(1, 1001);
    let builder = ViewBuilder::default().saved(save);
    let view = builder.records(&[Record::Save(save)]).build();
    let garbage = Garbage::find(&view, &BTreeSet::new(), &[save].into());
    assert_eq!(garbage.versions, [].into());
}

#[test]
fn an_interrupted_removal_is_finished_even_while_a_writer_is_starting() {
    let removed = version(1, 1000);
    let builder = ViewBuilder::default().records(&[Record::Removal(removed)]);
    let garbage = find(builder.starting(2, &[]));
    assert_eq!(garbage.versions, [removed].into());
    assert_eq!(garbage.records, [Record::Removal(removed)].into());
}

#[test]
fn unreadable_manifests_sweep_records_and_guards_are_never_garbage() {
    let builder = ViewBuilder::default()
        .unreadable(version(1, 1000))
        .records(&[Record::Sweep(1), Record::Guard(1)]);
    let garbage = find(builder.found(2, &[]));
    assert!(garbage.versions.is_empty() && garbage.records.is_empty());
}

#[test]
fn a_checkpoint_keeps_its_last_two_intact_versions_and_those_that_they_need() {
    let first = version(1, 1000);
    let [one, two, three, four] = [1, 2, 3, 4].map(|number| revision(first, number));
    let builder = || ViewBuilder::default().committed(&[first, one, two, three, four]);
    assert_eq!(find(builder()).versions, [one, two].into());
    assert_eq!(find(builder().sharing(three, one)).versions, [two].into());
    let damaged = builder().records(&[Record::Damaged(four)]);
    assert_eq!(find(damaged).versions, [one].into());
}

#[test]
fn the_records_of_an_epoch_are_garbage_once_two_later_epochs_have_found_records() {
    let builder = || ViewBuilder::default().found(1, &[]).found(2, &[]);
    assert_eq!(find(builder().starting(3, &[])).records, [].into());
    assert_eq!(
        find(builder().found(3, &[])).records,
        [
            Record::Claim { epoch: 1, nonce: 0 },
            Record::Found { epoch: 1 }
        ]
        .into()
    );
}
