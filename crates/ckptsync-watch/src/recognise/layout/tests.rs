use ckptsync_core::Key;
use ckptsync_tree::Globs;

use super::{Kind, Layout, layout};
use crate::recognise::rules::Rules;
use crate::recognise::unit::Unit;

/// The layout of `folder` if it holds `names`. As in `ls -F`, a folder ends in `/` and a link in `@`.
fn layout_of(folder: &str, names: &str, rules: &Rules) -> Layout {
    let folder = if folder.is_empty() {
        Key::root()
    } else {
        Key::new(folder).unwrap()
    };
    let item = |name: &str| {
        let kind = match name.chars().last() {
            Some('/') => Kind::Folder,
            Some('@') => Kind::Link,
            _ => Kind::File,
        };
        let name = Key::new(name.trim_end_matches(['/', '@'])).unwrap();
        (folder.join(&name), kind)
    };
    let mut listing: Vec<_> = names.split_whitespace().map(item).collect();
    listing.sort();
    layout(&folder, &listing, rules)
}

fn joined(paths: &[Key]) -> String {
    paths.iter().map(Key::as_str).collect::<Vec<_>>().join(" ")
}

/// A line for each unit in DIR: its name, its step, and its members if they differ from its name.
fn units(names: &str, rules: &Rules) -> Vec<String> {
    let line = |unit: &Unit| {
        let step = unit
            .step
            .map_or("fixed".to_owned(), |step| step.to_string());
        match joined(&unit.members) {
            members if members == unit.name.as_str() => format!("{} ({step})", unit.name),
            members => format!("{} ({step}): {members}", unit.name),
        }
    };
    layout_of("", names, rules).units.iter().map(line).collect()
}

#[test]
fn each_path_is_sorted_into_its_list() {
    let rules = Rules::default().with_excludes(Globs::new("--exclude", &["wandb"]).unwrap());
    let names = "checkpoint-5/ latest last.ckpt@ data@ runs/ .cache/ tmp-checkpoint-6/ tmp_run/ \
                 .model.pt wandb@ train.log";
    let found = layout_of("", names, &rules);
    assert_eq!(units(names, &rules), ["checkpoint-5 (5)"]);
    assert_eq!(joined(&found.pointers), "last.ckpt latest");
    assert_eq!(joined(&found.folders), "runs tmp_run");
    assert_eq!(joined(&found.staging), ".model.pt tmp-checkpoint-6");
    assert_eq!(joined(&found.excluded), "wandb");
    assert_eq!(joined(&found.others), ".cache data train.log");
    assert_eq!(joined(&found.links), "data last.ckpt");
}

#[test]
fn numbered_files_are_grouped_by_step_and_named_after_the_main_weights() {
    for (names, expected) in [
        (
            "optim_4.pt weights_4.pt meta_4.json weights_5.pt plot_4.png",
            &[
                "weights_4.pt (4): meta_4.json optim_4.pt weights_4.pt",
                "weights_5.pt (5)",
            ][..],
        ),
        (
            "ckpt-3.index ckpt-3.data-0-of-1",
            &["ckpt-3 (3): ckpt-3.data-0-of-1 ckpt-3.index"],
        ),
        (
            "a-step=1.ckpt b-step=1.ckpt",
            &["a-step=1.ckpt (1)", "b-step=1.ckpt (1)"],
        ),
        (
            "epoch_1_step_7.pt epoch_2_step_7.pt",
            &["epoch_1_step_7.pt (7)", "epoch_2_step_7.pt (7)"],
        ),
        (
            "checkpoint_2.json results_3.json",
            &["checkpoint_2.json (2)"],
        ),
    ] {
        assert_eq!(units(names, &Rules::default()), expected);
    }
}

#[test]
fn fixed_names_are_grouped_by_their_word_with_the_files_that_belong_to_them() {
    for (names, expected) in [
        (
            "best.pt last.pt last_optim.pt",
            &["best.pt (fixed)", "last.pt (fixed): last.pt last_optim.pt"][..],
        ),
        (
            "model.safetensors config.json train.log",
            &["model.safetensors (fixed): config.json model.safetensors"],
        ),
        (
            "model.pt config.json state.json",
            &["model.pt (fixed): model.pt state.json"],
        ),
        (
            "model.pt state.json step_1.pt",
            &["step_1.pt (1)", "model.pt (fixed)"],
        ),
    ] {
        assert_eq!(units(names, &Rules::default()), expected);
    }
}

#[test]
fn a_folder_with_an_ambiguous_name_is_judged_by_its_contents() {
    for (folder, names, is_checkpoint) in [
        ("anything", "__0_0.distcp", true),
        ("anything", "model.pt", false),
        ("anything", "__0_0.distcp step_1/", false),
        ("300", "model.pt", true),
        ("best", "model.pt", true),
        ("best", "step_1.pt", false),
        ("epoch_1", "model.pt", true),
        ("epoch_1", "step_100/", false),
        ("epoch_1", "global_step100/ latest", true),
        ("samples/step_1", "a.png", false),
        ("samples/step_1", "model.pt", true),
    ] {
        let found = layout_of(folder, names, &Rules::default());
        let is_unit = found.units.iter().any(|unit| unit.name.as_str() == folder);
        assert_eq!(is_unit, is_checkpoint, "{folder} with {names}");
    }
}

#[test]
fn a_pattern_or_a_marker_adds_checkpoints_whose_step_is_their_last_number() {
    let names = "dump-2-7/ dump-8.dat .dump-9/";
    assert!(units(names, &Rules::default()).is_empty());
    let rules = Rules::default().with_patterns(&["*dump-*"]).unwrap();
    assert_eq!(
        units(names, &rules),
        [".dump-9 (9)", "dump-2-7 (7)", "dump-8.dat (8)"]
    );

    let rules = Rules::default().with_marker("DONE").unwrap();
    assert!(layout_of("save7", "a.dat", &rules).units.is_empty());
    assert_eq!(
        layout_of("save7", "a.dat DONE", &rules).units[0].step,
        Some(7)
    );
}
