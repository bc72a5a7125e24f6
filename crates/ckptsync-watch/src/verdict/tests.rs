use super::TrainerState::{Running, Stopped, Succeeded, Terminated, Unwatched};
use super::Verdict::{Finished, Waiting};
use super::{
    Evidence, Facts, FileFacts, TrainerState, Verdict, WaitReason, judge, judge_additions,
};
use crate::formats::{EMPTY, Integrity};
use crate::recognise::Finish;

const EVERY_STATE: [TrainerState; 6] = [
    Running,
    Succeeded,
    Terminated { is_clean: true },
    Terminated { is_clean: false },
    Stopped,
    Unwatched,
];
const DONE: Finish = Finish::Marker("DONE");

fn file(path: &str, integrity: Integrity) -> FileFacts<'_> {
    FileFacts {
        path,
        mtime_ns: 0,
        integrity,
        is_replaced: false,
        is_stale: false,
    }
}

fn whole(path: &str) -> FileFacts<'_> {
    file(path, Integrity::Whole)
}

fn unknown(path: &str) -> FileFacts<'_> {
    file(path, Integrity::Unknown)
}

/// The first checkpoint folder of no known framework, which a running trainer has just written.
fn folder<'a>(files: impl Into<Vec<FileFacts<'a>>>) -> Facts<'a> {
    Facts {
        files: files.into(),
        is_folder: true,
        fixed_name: None,
        is_part: false,
        is_among_nodes: false,
        is_marked_on_node_0: false,
        finish: Finish::Unmarked,
        was_marked_unfinished: false,
        in_progress: &[],
        pointer: ("latest", false),
        is_finish_presumed: false,
        expected: None,
        last_written: None,
        bytes: (1000, None),
        is_repeated: false,
        has_successor: false,
        quiet_successor: None,
        is_quiet: false,
        first_save_wait: None,
        may_get_more: false,
        trainer: Running,
    }
}

fn marked() -> Verdict {
    Finished(Evidence::Marker("DONE".to_owned()))
}

fn lacks(name: &str) -> Verdict {
    Waiting(WaitReason::Lacks(name.to_owned()))
}

fn stale(name: &str) -> Verdict {
    Waiting(WaitReason::Stale(name.to_owned()))
}

#[test]
fn no_evidence_outweighs_a_torn_file_an_in_progress_file_or_an_empty_folder() {
    for trainer in EVERY_STATE {
        let with_all_evidence = |files: Vec<FileFacts>| {
            judge(&Facts {
                finish: DONE,
                in_progress: &["BUSY".to_owned()],
                is_quiet: true,
                has_successor: true,
                trainer,
                ..folder(files)
            })
        };
        let torn = file("model.pt", Integrity::Torn("is cut short"));
        assert_eq!(
            with_all_evidence(vec![torn, unknown("DONE")]),
            Waiting(WaitReason::Torn("model.pt".to_owned(), "is cut short"))
        );
        assert_eq!(
            with_all_evidence(vec![unknown("BUSY"), unknown("DONE")]),
            Waiting(WaitReason::InProgress("BUSY".to_owned()))
        );
        assert_eq!(with_all_evidence(Vec::new()), Waiting(WaitReason::Empty));
    }
}

#[test]
fn a_required_marker_is_enough_and_nothing_replaces_it() {
    for trainer in EVERY_STATE {
        let mut facts = Facts {
            finish: DONE,
            is_quiet: true,
            has_successor: true,
            trainer,
            ..folder([whole("model.pt")])
        };
        assert_eq!(
            judge(&facts),
            Waiting(WaitReason::NoMarker("DONE".to_owned()))
        );
        facts.files.push(file("DONE", EMPTY));
        assert_eq!(judge(&facts), marked(), "{trainer:?}");
    }
}

#[test]
fn a_presumed_marker_is_replaced_by_a_successor_or_a_clean_exit() {
    let presumed = || Facts {
        finish: DONE,
        is_finish_presumed: true,
        is_quiet: true,
        ..folder([whole("model.pt")])
    };
    assert_eq!(
        judge(&presumed()),
        Waiting(WaitReason::NoMarker("DONE".to_owned()))
    );
    let followed = Facts {
        has_successor: true,
        ..presumed()
    };
    assert_eq!(judge(&followed), Finished(Evidence::Successor));
    let exited = Facts {
        trainer: Succeeded,
        ..presumed()
    };
    assert_eq!(judge(&exited), Finished(Evidence::CleanExit));
}

#[test]
fn a_marker_that_is_older_than_a_shard_is_stale() {
    let finish = Finish::MarkerAfterShards {
        marker: "DONE",
        shards: "*.distcp",
    };
    let mut facts = Facts {
        finish,
        ..folder([unknown("0.distcp"), unknown("DONE")])
    };
    assert_eq!(judge(&facts), marked());
    facts.files[0].mtime_ns = 1;
    assert_eq!(judge(&facts), stale("DONE"));
}

#[test]
fn after_a_kill_a_marked_checkpoint_may_lack_a_log_but_not_weights() {
    for (missing, after_a_kill) in [
        ("train.log", marked()),
        ("optimizer.pt", lacks("optimizer.pt")),
    ] {
        let expected = ["model.pt", "DONE", missing].map(String::from);
        let mut facts = Facts {
            finish: DONE,
            expected: Some(&expected),
            ..folder([whole("model.pt"), unknown("DONE")])
        };
        assert_eq!(judge(&facts), lacks(missing));
        facts.is_quiet = true;
        assert_eq!(judge(&facts), marked());
        facts.trainer = Stopped;
        assert_eq!(judge(&facts), after_a_kill);
    }
}

#[test]
fn a_frameworks_pointer_must_name_the_checkpoint() {
    let mut facts = Facts {
        finish: Finish::Pointer,
        is_quiet: true,
        ..folder([whole("model.pt")])
    };
    assert_eq!(
        judge(&facts),
        Waiting(WaitReason::NotNamed("latest".to_owned()))
    );
    facts.pointer.1 = true;
    assert_eq!(judge(&facts), Finished(Evidence::Pointer));
}

#[test]
fn a_first_save_of_an_unknown_format_is_judged_by_the_trainers_state() {
    let no_evidence = || Waiting(WaitReason::NoEvidence);
    for (trainer, is_quiet, expected) in [
        (Running, false, no_evidence()),
        (Running, true, Finished(Evidence::Quiet)),
        (Succeeded, false, Finished(Evidence::CleanExit)),
        (
            Terminated { is_clean: true },
            false,
            Finished(Evidence::LastSave),
        ),
        (Terminated { is_clean: false }, true, no_evidence()),
        (Stopped, true, no_evidence()),
        (Unwatched, false, Finished(Evidence::Quiet)),
    ] {
        let facts = Facts {
            trainer,
            is_quiet,
            ..folder([unknown("state")])
        };
        assert_eq!(judge(&facts), expected, "{trainer:?}");
    }
}

#[test]
fn a_save_after_a_signal_must_be_about_as_large_as_the_previous_one() {
    for (is_clean, smallest) in [(true, 9000), (false, 9936)] {
        let of_size = |bytes| {
            judge(&Facts {
                trainer: Terminated { is_clean },
                bytes: (bytes, Some(10_000)),
                ..folder([unknown("state")])
            })
        };
        assert_eq!(of_size(smallest), Finished(Evidence::LastSave));
        assert_eq!(of_size(smallest - 1), Waiting(WaitReason::NoEvidence));
    }
}

#[test]
fn whole_files_finish_a_folder_only_if_it_has_as_many_as_the_previous_one() {
    let mut facts = folder([whole("rank_0.pt")]);
    assert_eq!(judge(&facts), Waiting(WaitReason::NoEvidence));
    let expected = ["rank_#.pt", "rank_#.pt"].map(String::from);
    facts.expected = Some(&expected);
    assert_eq!(judge(&facts), lacks("rank_#.pt"));
    facts.files.push(whole("rank_1.pt"));
    assert_eq!(judge(&facts), Finished(Evidence::SameFiles));
}

#[test]
fn files_from_two_saves_under_one_name_are_not_finished_by_waiting() {
    let mut facts = Facts {
        is_folder: false,
        is_quiet: true,
        ..folder([whole("model.pt"), whole("optimizer.pt")])
    };
    assert_eq!(judge(&facts), Finished(Evidence::WholeFiles));
    facts.files[1].is_stale = true;
    assert_eq!(judge(&facts), stale("optimizer.pt"));
    facts.is_repeated = true;
    assert_eq!(judge(&facts), Finished(Evidence::Successor));
}

#[test]
fn missing_shards_block_a_single_node_but_may_be_on_the_other_nodes_of_a_job() {
    let half = || Facts {
        is_quiet: true,
        ..folder([whole("model-1-of-2.safetensors")])
    };
    let missing = || lacks("model-#-of-#.safetensors");
    assert_eq!(
        judge(&Facts {
            trainer: Succeeded,
            ..half()
        }),
        missing()
    );
    assert_eq!(
        judge(&Facts {
            is_part: true,
            ..half()
        }),
        Finished(Evidence::Quiet)
    );

    let mut node_0 = Facts {
        is_among_nodes: true,
        ..half()
    };
    assert_eq!(judge(&node_0), missing());
    node_0.files.push(whole("model.safetensors.index.json"));
    assert_eq!(judge(&node_0), Finished(Evidence::Quiet));
}

#[test]
fn node_0s_marker_counts_only_for_files_that_it_proves_complete() {
    for (name, expected) in [
        ("__1_0.distcp", Finished(Evidence::MarkedOnNode0)),
        ("shard.dat", Waiting(WaitReason::NoEvidence)),
    ] {
        let facts = Facts {
            is_part: true,
            is_marked_on_node_0: true,
            trainer: Stopped,
            ..folder([unknown(name)])
        };
        assert_eq!(judge(&facts), expected);
    }
}

#[test]
fn a_first_save_that_must_wait_is_released_by_a_clean_exit() {
    let mut facts = Facts {
        is_folder: false,
        first_save_wait: Some(WaitReason::Temporary),
        ..folder([whole("model.pt")])
    };
    assert_eq!(judge(&facts), Waiting(WaitReason::Temporary));
    facts.trainer = Succeeded;
    assert_eq!(judge(&facts), Finished(Evidence::WholeFiles));
}

#[test]
fn an_added_file_counts_at_once_if_it_is_whole_and_otherwise_when_it_is_quiet() {
    for (added, is_quiet, expected) in [
        (whole("metrics.json"), false, Finished(Evidence::WholeFiles)),
        (unknown("eval.txt"), false, Waiting(WaitReason::NoEvidence)),
        (unknown("eval.txt"), true, Finished(Evidence::Quiet)),
        (
            unknown("eval.tmp"),
            true,
            Waiting(WaitReason::InProgress("eval.tmp".to_owned())),
        ),
    ] {
        assert_eq!(
            judge_additions(&Facts {
                is_quiet,
                ..folder([added])
            }),
            expected
        );
    }
}
