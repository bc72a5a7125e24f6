use super::*;
use crate::catalog::view_builder::{ViewBuilder, revision, version};

fn valid(view: &View) -> Vec<Version> {
    let versions = view.manifests.keys().copied();
    versions.filter(|&it| view.summary(it).is_some()).collect()
}

#[test]
fn a_replaced_writers_commit_counts_only_if_the_next_writer_found_it() {
    let (found, late, current) = (version(1, 1000), version(1, 2000), version(2, 1000));
    let view = ViewBuilder::default()
        .committed(&[found, late, current])
        .found(2, &[found])
        .build();
    assert_eq!(valid(&view), [found, current]);
}

#[test]
fn a_save_counts_even_if_the_next_writer_did_not_find_it() {
    let saved = version(1, 1001);
    let view = ViewBuilder::default().saved(saved).found(2, &[]).build();
    assert_eq!(valid(&view), [saved]);
}

#[test]
fn a_removal_record_voids_a_version_and_everything_that_depends_on_it() {
    let first = version(1, 1000);
    let [one, two, three] = [1, 2, 3].map(|number| revision(first, number));
    let valid_without = |removed| {
        let builder = ViewBuilder::default()
            .committed(&[first, one, three])
            .sharing(two, one);
        valid(&builder.records(&[Record::Removal(removed)]).build())
    };
    assert_eq!(valid_without(one), [first, three]);
    assert_eq!(valid_without(first), []);
}

#[test]
fn a_revision_counts_if_its_first_version_is_unreadable_but_not_if_it_is_missing() {
    let first = version(1, 1000);
    let revised = revision(first, 1);
    let builder = || ViewBuilder::default().committed(&[revised]);
    assert_eq!(valid(&builder().unreadable(first).build()), [revised]);
    assert_eq!(valid(&builder().build()), []);
}

#[test]
fn an_unreadable_manifest_is_torn_only_if_it_has_an_upload_record_and_was_never_found() {
    let it = version(1, 1000);
    for (records, found, is_torn) in [
        (vec![Record::Upload(it)], vec![], true),
        (vec![Record::Save(it)], vec![], true),
        (vec![Record::Upload(it)], vec![it], false),
        (vec![], vec![], false),
    ] {
        let builder = ViewBuilder::default().unreadable(it).records(&records);
        let view = builder.found(2, &found).build();
        let state = &view.manifests[&it];
        assert_eq!(matches!(state, ManifestState::Torn), is_torn, "{records:?}");
        // The next writer must record it as found unless it is torn, or a repair could not help.
        assert_eq!(view.seen().versions.contains(&it), !is_torn, "{records:?}");
    }
}

#[test]
fn while_a_writer_starts_only_saves_and_the_commits_that_it_has_seen_are_certain() {
    let (seen, saved, unseen) = (version(1, 1000), version(1, 1001), version(1, 2000));
    let view = ViewBuilder::default()
        .committed(&[seen, unseen])
        .saved(saved)
        .found(1, &[])
        .starting(2, &[seen])
        .build();
    assert!(!view.is_settled());
    assert_eq!(valid(&view), [seen, saved, unseen]);
    assert_eq!(
        [seen, saved, unseen].map(|it| view.is_certain(it)),
        [true, true, false]
    );
}

#[test]
fn each_checkpoint_is_listed_once_as_of_its_last_valid_version() {
    let (old, new) = (version(1, 1000), version(1, 2000));
    let (revised, removed) = (revision(old, 1), revision(old, 2));
    let view = ViewBuilder::default()
        .committed(&[old, revised, removed, new])
        .records(&[Record::Removal(removed), Record::Damaged(new)])
        .build();
    let listed = view.checkpoints(&Location::parse("memory://store").unwrap());
    let listed: Vec<_> = listed.iter().map(|it| (it.version, it.damaged)).collect();
    assert_eq!(listed, [(revised, false), (new, true)]);
    assert_eq!(Vec::from_iter(view.versions_of(old.id)), [old, revised]);
}

#[test]
fn the_last_epoch_and_sequence_include_claims_and_unfinished_uploads() {
    assert_eq!(View::default().last_epoch(), 0);
    let view = ViewBuilder::default()
        .committed(&[version(1, 9000), version(2, 1000)])
        .records(&[Record::Upload(version(2, 3000))])
        .starting(3, &[])
        .build();
    assert_eq!(view.last_epoch(), 3);
    assert_eq!([1, 2, 3].map(|it| view.last_sequence(it)), [9000, 3000, 0]);
}
