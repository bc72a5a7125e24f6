use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use super::*;

/// A trainer's folder, in which each file is dated a second after the one written before it.
pub(super) struct Run {
    dir: tempfile::TempDir,
    clock: SystemTime,
    trial: Key,
    members: Vec<Key>,
    extra_files: Vec<String>,
    is_newest: bool,
}

fn key(text: &str) -> Key {
    Key::new(text).unwrap()
}

impl Run {
    pub fn with(files: &[(&str, &str)]) -> Self {
        let mut run = Self {
            dir: tempfile::tempdir().unwrap(),
            clock: SystemTime::now(),
            trial: Key::root(),
            members: Vec::new(),
            extra_files: Vec::new(),
            is_newest: true,
        };
        for (name, text) in files {
            run.write(name, text);
        }
        run
    }

    pub fn write(&mut self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = self.dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, bytes).unwrap();
        self.clock += Duration::from_secs(1);
        File::open(path).unwrap().set_modified(self.clock).unwrap();
    }

    pub fn read(&self, name: &str, step: Option<u64>, wanted: Option<&str>) -> Reading {
        read(&Source {
            root: self.dir.path(),
            dir: self.dir.path(),
            trial: &self.trial,
            name: &key(name),
            members: &self.members,
            step,
            is_newest: self.is_newest,
            wanted,
            extra_files: &self.extra_files,
        })
    }

    fn all(&self, name: &str, step: Option<u64>) -> String {
        let metrics = self.read(name, step, None).scores.metrics;
        Vec::from_iter(metrics.iter().map(|(name, it)| format!("{name} {it}"))).join(", ")
    }

    fn value(&self, name: &str, step: Option<u64>, wanted: &str) -> Option<f64> {
        let reading = self.read(name, step, Some(wanted));
        assert_eq!(reading.warnings, [""; 0], "{name}");
        reading.scores.metrics.get(wanted).copied()
    }

    fn warning(&self, name: &str, step: Option<u64>, wanted: &str) -> String {
        let reading = self.read(name, step, Some(wanted));
        assert_eq!(reading.scores.metrics.get(wanted), None, "{name}");
        let start = format!("cannot read metrics from {}/", self.dir.path().display());
        reading.warnings.join("\n").replace(&start, "")
    }
}

pub(super) const STATE: &str = r#"{"best_model_checkpoint": "/elsewhere/out/checkpoint-100",
    "log_history": [{"step": 100, "eval_loss": 0.5}, {"step": 200, "loss": NaN, "note": "x"}]}"#;
pub(super) const LIGHTNING: &str =
    "epoch,loss,step,val_loss\n0,0.9,4,\n0,,4,0.8\n1,0.7,7,\n1,0.6,9,\n1,,9,0.5\n2,0.4,10,\n";
pub(super) const YOLO: &str = "epoch,time,metrics/mAP50(B),metrics/mAP50-95(B)\n\
    1,5,0.3,0.1\n2,10,0.6,0.4\n3,15,0.5,0.3\n";

#[test]
fn metrics_are_read_from_name_value_pairs_in_a_path() {
    for (path, expected) in [
        ("epoch=1-step=10.ckpt", "epoch 1, step 10"),
        (
            "a/m-epoch=01-val_loss=0.51-v1.ckpt",
            "epoch 1, val_loss 0.51",
        ),
        ("epoch=1-val/loss=-1e-3.ckpt", "epoch 1, val/loss -0.001"),
        ("lr=0.1/epoch=2_loss=nan.ckpt", "epoch 2, loss NaN"),
        ("mode=infer-é=é=.ckpt", ""),
    ] {
        assert_eq!(Run::with(&[]).all(path, None), expected);
    }
}

#[test]
fn the_wanted_metric_is_found_however_a_name_joins_it_to_the_rest() {
    let run = Run::with(&[]);
    for (name, wanted, expected) in [
        ("epoch_48_val_loss_0.25.pt", "val_loss", 0.25),
        ("ep010-loss0.196-val_loss0.25.pth", "val_loss", 0.25),
        ("ep010-loss0.196-val_loss0.25.pth", "loss", 0.196),
        ("epoch42-val_loss0.25.ckpt", "val_loss", 0.25),
        ("epoch42-val_loss-0.25.ckpt", "val_loss", 0.25),
        ("val_f1-score=0.61", "val_f1-score", 0.61),
        ("val-loss=0.61", "val_loss", 0.61),
        ("val-loss=0.61", "loss", 0.61),
        ("loss=0.2-val-loss=0.61", "loss", 0.2),
        ("val_loss= 0.61.ckpt", "val_loss", 0.61),
        ("unet ValLoss: 0.61.h5", "val/loss", 0.61),
        ("test/val_loss_2.pth.tar", "val_loss", 2.0),
        ("epoch=1-val/loss=0.5-val/acc=0.9.ckpt", "val_loss", 0.5),
        ("epoch-3-reward-1.5.zip", "reward", 1.5),
        ("epoch-3-reward--1.5.zip", "reward", -1.5),
        ("reward_-1.5e-3-v1.zip", "reward", -0.0015),
        ("loss1e-05.pt", "loss", 0.00001),
        ("loss0.25epoch3.pt", "loss", 0.25),
        ("loss_inf.pt", "loss", f64::INFINITY),
        ("top1_75.5_top5_92.pt", "top5", 92.0),
    ] {
        assert_eq!(run.value(name, None, wanted), Some(expected), "{name}");
    }
}

#[test]
fn a_number_that_belongs_to_something_else_is_not_taken() {
    for (name, wanted) in [
        ("epoch42-val_loss0.25.ckpt", "loss"),
        ("epoch=1-val/loss=0.25.ckpt", "loss"),
        ("valloss0.25.pt", "loss"),
        ("from_loss0.3/epoch1.pt", "loss"),
        ("loss_0_25.pt", "loss"),
        ("loss_inference.pt", "loss"),
        ("mAP50_0.6.pt", "mAP"),
        ("a_1.pt", "_"),
    ] {
        assert_eq!(Run::with(&[]).value(name, None, wanted), None, "{name}");
    }
}

#[test]
fn an_exact_key_wins_and_an_ambiguous_one_gives_a_warning() {
    let run = Run::with(&[("c/metrics.json", r#"{"val/loss": 1, "Val Loss": 2}"#)]);
    assert_eq!(run.value("c", None, "val/loss"), Some(1.0));
    assert_eq!(
        run.warning("c", None, "val_loss"),
        r#"c/metrics.json: "val_loss" could be "Val Loss" (2) or "val/loss" (1)"#
    );
    for (name, wanted, candidates) in [
        (
            "train-loss=1-val-loss=2",
            "loss",
            r#"(1) or "val loss" (2)"#,
        ),
        ("kl_loss0.1_rec_loss0.2", "loss", r#"or "rec loss" (0.2)"#),
        ("ep3_reward-1.5", "reward", r#"(-1.5) or "reward" (1.5)"#),
    ] {
        assert!(run.warning(name, None, wanted).ends_with(candidates));
    }
}

#[test]
fn only_the_checkpoints_own_step_is_read_from_a_trainer_state() {
    let run = Run::with(&[("a/checkpoint-200/trainer_state.json", STATE)]);
    assert_eq!(run.all("a/checkpoint-200", Some(200)), "loss NaN");
    let scores = run.read("a/checkpoint-200", Some(200), None).scores;
    assert_eq!(scores.best, Some(key("a/checkpoint-100")));
}

#[test]
fn the_usual_files_and_the_users_own_are_read_with_nested_numbers_and_text() {
    let mut run = Run::with(&[
        ("3/metrics.json", "\u{feff}{\"a\": {\"b\": \" 1e-2\"}}\r\n"),
        ("3/metrics/metrics", r#"{"c": -Infinity}"#),
        ("3/_CHECKPOINT_METADATA", r#"{"t": 9, "metrics": {"d": 1}}"#),
        ("3/eval_results.json", r#"{"d": 2, "e": 3, "f": [4]}"#),
        (
            "3/mine.json",
            r#"[{"step": 3, "g": 5}, {"step": 4, "g": 6}]"#,
        ),
    ]);
    run.extra_files = vec!["mine.json".into()];
    assert_eq!(run.all("3", Some(3)), "a/b 0.01, c -inf, d 1, e 3, g 5");
    assert_eq!(run.value("3", Some(3), "A_b"), Some(0.01));
}

#[test]
fn the_nested_settings_in_a_sibling_are_not_metrics() {
    let text = r#"{"loss": 1, "config": {"depth": 2}, "val": {"bpb": 3}}"#;
    let mut run = Run::with(&[("meta_40.json", text)]);
    run.members = vec![key("meta_40.json"), key("model_40.pt")];
    assert_eq!(run.all("model_40.pt", Some(40)), "loss 1");
    assert_eq!(run.value("model_40.pt", Some(40), "val_bpb"), Some(3.0));
}

#[test]
fn the_limits_hold_but_never_leave_out_the_wanted_metric() {
    let many = String::from_iter((0..2000).map(|index| format!("\"m{index}\": 1, ")));
    let text = format!(r#"{{"a\n": 1, "{}": 1, {many} "z": 2}}"#, "a".repeat(201));
    let run = Run::with(&[("c/metrics.json", &text)]);
    let metrics = run.read("c", None, Some("z")).scores.metrics;
    assert_eq!((metrics.len(), metrics["z"]), (MOST_METRICS, 2.0));
    assert_eq!(metrics.keys().next().unwrap(), "m0");
}

#[test]
fn a_pipe_is_not_opened() {
    let run = Run::with(&[("c/model.pt", "")]);
    let pipes = ["c/metrics.json", "results.csv"].map(|name| run.dir.path().join(name));
    let status = std::process::Command::new("mkfifo").args(pipes).status();
    assert!(status.unwrap().success());
    assert_eq!(run.all("c", None), "");
}

#[test]
fn a_syntax_error_is_named_but_a_file_that_is_being_written_is_not() {
    let mut run = Run::with(&[]);
    for (text, cause) in [
        ("{\"a\": NaN,\n}", "a trailing comma (line 2)"),
        ("{\n// why\n\"a\": 1}", "a comment (line 2)"),
        ("{\"a\": 1} # why", "a comment (line 1)"),
        ("{'a': 1}", "single quotes (line 1)"),
        ("{\"a\": nan}", "at line 1 column 8)"),
    ] {
        run.write("c/metrics.json", text);
        let warning = run.warning("c", None, "a");
        assert!(warning.starts_with("c/metrics.json: "), "{warning}");
        assert!(warning.ends_with(cause), "{warning}");
    }
    let text = "{\"é\": -Infinity, \"b\": [true, NaN], \"a\": -1.5e-3}".as_bytes();
    for end in 0..text.len() {
        run.write("c/metrics.json", &text[..end]);
        assert_eq!(run.value("c", None, "a"), None);
    }
}

#[test]
fn a_shared_json_file_counts_only_for_its_own_step_or_epoch() {
    for (text, name, step, expected) in [
        (r#"{"step": 5, "a": 1}"#, "checkpoint-5", 5, Some(1.0)),
        (r#"{"step": 6, "a": 1}"#, "checkpoint-5", 5, None),
        (r#"{"epoch": 5.0, "a": 1}"#, "epoch_5.pt", 5, Some(1.0)),
        (r#"{"epoch": 5, "a": 1}"#, "step_5.pt", 5, None),
        (
            r#"{"iter": 5, "a": 1}|{"iter": 6, "a": 2}|{"#,
            "5.pt",
            5,
            Some(1.0),
        ),
        (r#"{"step": 5, "a": 1}"#, "step_5_a=2.pt", 5, Some(2.0)),
        (r#"{"step": 5, "a": 1}"#, "step_5_A_2.pt", 5, Some(2.0)),
    ] {
        let run = Run::with(&[(name, ""), ("metrics.json", &text.replace('|', "\n"))]);
        assert_eq!(run.value(name, Some(step), "a"), expected, "{text} {name}");
    }
}

#[test]
fn a_trainer_state_says_which_epoch_its_step_is() {
    let run = Run::with(&[
        (
            "c-2/trainer_state.json",
            r#"{"global_step": 2, "epoch": 1}"#,
        ),
        (
            "c-4/trainer_state.json",
            r#"{"global_step": 4, "epoch": 2}"#,
        ),
        ("all_results.json", r#"{"epoch": 2.0, "a": 1}"#),
    ]);
    assert_eq!(run.value("c-2", Some(2), "a"), None);
    assert_eq!(run.value("c-4", Some(4), "a"), Some(1.0));
}

#[test]
fn a_file_without_a_step_belongs_to_the_newest_save_before_it_in_the_same_trial() {
    let mut run = Run::with(&[("t/c/model.pt", ""), ("eval_results.json", r#"{"a": 1}"#)]);
    assert_eq!(run.all("t/c", None), "a 1");
    run.trial = key("t");
    assert_eq!(run.all("t/c", None), "");
    (run.trial, run.is_newest) = (Key::root(), false);
    assert_eq!(run.all("t/c", None), "");
    run.is_newest = true;
    run.write("t/c/model.pt", "");
    assert_eq!(run.all("t/c", None), "");
}

#[test]
fn lightning_logs_a_checkpoints_metrics_one_step_before_the_step_in_its_name() {
    let run = Run::with(&[("v/metrics.csv", LIGHTNING)]);
    for (name, expected) in [
        (
            "epoch=1-step=10",
            "epoch 1, loss 0.6, step 10, val_loss 0.5",
        ),
        ("epoch=0-step=10", "epoch 0, step 10"),
        ("epoch=1", "epoch 1, val_loss 0.5"),
        ("last", ""),
    ] {
        let name = format!("v/checkpoints/{name}.ckpt");
        assert_eq!(run.all(&name, None), expected);
    }
}

#[test]
fn yolo_numbers_its_files_from_zero_whichever_way_its_table_counts() {
    let old = "   epoch,   metrics/mAP50(B)\n       0,   0.3\n       1,   0.6\n";
    let padded = "   epoch,   metrics/mAP50(B)\n       1,   0.3\n       2,   0.6\n";
    for table in [YOLO, old, padded, &YOLO.to_uppercase()] {
        let run = Run::with(&[("results.csv", table)]);
        assert_eq!(run.value("weights/epoch1.pt", Some(1), "map50"), Some(0.6));
        assert_eq!(run.read("weights/epoch1.pt", Some(1), None).step, None);
    }
}

#[test]
fn yolos_last_and_best_get_a_row_only_when_it_is_certain() {
    let [last, best] = ["weights/last.pt", "weights/best.pt"];
    let mut run = Run::with(&[(best, ""), ("results.csv", YOLO), (last, "")]);
    let epochs = |run: &Run| [last, best].map(|name| run.read(name, None, None).step);
    assert_eq!(epochs(&run), [Some(3), Some(2)]);
    assert_eq!(run.value(best, None, "mAP50-95"), Some(0.4));

    run.write("results.csv", format!("{YOLO}4,20,0.9,0.8\n"));
    assert_eq!(epochs(&run), [None, None]);
    // Releases disagree on whether this row is the fittest.
    run.write("results.csv", format!("{YOLO}4,20,0.9,0.39\n"));
    run.write(last, "");
    run.write(best, "");
    assert_eq!(epochs(&run), [Some(4), None]);
}

#[test]
fn a_table_is_read_as_spreadsheets_save_it_or_the_cause_is_named() {
    let mut run = Run::with(&[]);
    let name = "checkpoint-1.pth.tar";
    for table in [
        "epoch,top1\n0,1\n1,7\nepoch,top1\n1,2.5\n",
        "\u{feff}\"Epoch\",top1\r\n1,2.5\r\n\r\n",
        "epoch;top1\n1;2,5\n",
        "epoch\ttop1\n1\t2.5\n1\t3",
    ] {
        run.write("summary.csv", table);
        assert_eq!(run.value(name, Some(1), "top1"), Some(2.5), "{table}");
        assert_eq!(run.all("recovery-1-50.pth.tar", Some(1)), "");
    }
    for (table, cause) in [
        (&b"Title\nepoch,top1\n1,2\n"[..], "no step or epoch column"),
        (b"epoch,top1,lr\n1,2\n", "fewer cells"),
        (b"epoch,top1\n1,2%\n", "is not a number"),
        (b"\xff\xfee\0", "UTF-16"),
    ] {
        run.write("summary.csv", table);
        assert!(run.warning(name, Some(1), "top1").contains(cause));
        assert_eq!(run.read(name, Some(1), None).warnings, [""; 0]);
    }
}

#[test]
fn only_the_end_of_a_long_table_is_read() {
    let rows = String::from_iter((0..30_000).map(|step| format!("{step},{step:50}\n")));
    let run = Run::with(&[("metrics.csv", &format!("step,a\n{rows}"))]);
    assert_eq!(run.value("step_29000.pt", None, "a"), Some(29_000.0));
    assert_eq!(run.value("step_1.pt", None, "a"), None);
}
