//! Trainers that write one or a few files for each save.

use ckptsync_watch::Rules;

use super::{each, only_if, replay};
use crate::watched_dir::WatchedDir;

#[test]
fn stable_baselines_saves_three_files_as_one() {
    let saves = each([1000, 2000], |step| {
        format!(
            "begin {step}
             write rl_model_{step}_steps.zip rl_model_replay_buffer_{step}_steps.pkl
             export rl_model_vecnormalize_{step}_steps.pkl
             end rl_model_{step}_steps.zip
             {}",
            match step {
                1000 => "train\nbegin -\nwrite best_model.zip\nend -\ntrain",
                _ => "",
            }
        )
    });
    replay(&format!("{saves}write dqn_cartpole.zip\nend -\nexit"));
}

#[test]
fn a_single_file_with_a_number_resumes_from_the_last() {
    for name in [
        "ppo_N000_steps.zip",
        "cp-000N.keras",
        "weights-improvement-0N-0.N5.keras",
        "net_g_N000.pth",
    ] {
        replay(&each(1..=3, |count| {
            let step = count * if name.contains("N000") { 1000 } else { 1 };
            let name = name.replace('N', &count.to_string());
            format!("begin {step}\nwrite {name}\nend {name}\ntrain")
        }));
    }
}

#[test]
fn a_score_in_a_name_is_not_the_step_of_a_pattern() {
    let mut dir = WatchedDir::with(Rules::default().with_patterns(&["weights-*"]).unwrap());
    for (name, step) in [
        ("weights-improvement-05-0.8.keras", 5),
        ("weights-improvement-06-0.8.keras", 6),
        ("weights-of-7-0.25/model.pt", 7),
    ] {
        dir.save(name);
        assert_eq!(dir.wait().len(), 1, "{name}");
        assert_eq!(dir.last().step, Some(step));
    }
}

#[test]
fn xgboost_keeps_its_final_model_with_the_last_checkpoint() {
    for extension in ["ubj", "json", "pkl"] {
        let saves = each([5, 10], |round| {
            format!(
                "train
                 begin {round}
                 write model_{round}.{extension}
                 end model_{round}.{extension}"
            )
        });
        replay(&format!("{saves}write final.json\nend -\nexit"));
    }
}

#[test]
fn a_json_file_beside_weights_is_not_taken_for_an_xgboost_model() {
    replay(&each([5, 10], |step| {
        format!(
            "begin {step}
             write model_{step}.json model_{step}.pt
             end model_{step}.pt
             train"
        )
    }));
}

#[test]
fn composer_relinks_latest_after_each_file() {
    replay(&each([(0, 500), (0, 1000), (1, 1500)], |(epoch, step)| {
        format!(
            "begin {step}
             write ep{epoch}-ba{step}-rank0.pt
             end ep{epoch}-ba{step}-rank0.pt
             delete latest-rank0.pt
             link latest-rank0.pt ep{epoch}-ba{step}-rank0.pt
             delete ep0-ba{}-rank0.pt
             train",
            step - 500
        )
    }));
}

/// While `last.pth.tar` is the same file as a numbered one, either name will do.
#[test]
fn timm_resumes_from_last_when_its_history_has_stopped() {
    replay(&each(0..4, |epoch| {
        let history = format!(
            "begin {epoch}
             hardlink last.pth.tar checkpoint-{epoch}.pth.tar
             end checkpoint-{epoch}.pth.tar
             delete model_best.pth.tar
             hardlink last.pth.tar model_best.pth.tar
             end -"
        );
        format!(
            "begin -
             write tmp.pth.tar
             delete last.pth.tar
             rename tmp.pth.tar last.pth.tar
             end last.pth.tar
             {}
             train",
            only_if(epoch < 2, history)
        )
    }));
}

#[test]
fn timm_resumes_from_a_recovery_file_in_the_middle_of_an_epoch() {
    let recovery = |batch: u32| {
        format!(
            "begin 1 recovery
             write recovery_tmp.pth.tar
             rename recovery_tmp.pth.tar recovery-1-{batch}.pth.tar
             end recovery-1-{batch}.pth.tar
             train"
        )
    };
    let epoch = |epoch: u32| {
        format!(
            "begin {epoch}
             write checkpoint-{epoch}.pth.tar
             end checkpoint-{epoch}.pth.tar
             train\n"
        )
    };
    replay(&(epoch(0) + &each([49, 99], recovery) + &epoch(1)));
}

/// The second of its three epochs is the best.
fn ultralytics(save_period: Option<u32>) -> String {
    let (run, weights) = ("runs/detect/train", "runs/detect/train/weights");
    let epochs = each([(1, 0.3), (2, 0.5), (3, 0.4)], |(epoch, score)| {
        let numbered = format!(
            "begin {0}
             copy {weights}/last.pt {weights}/epoch{0}.pt
             end {weights}/epoch{0}.pt",
            epoch - 1
        );
        let best = format!("copy {weights}/last.pt {weights}/best.pt\nend -");
        format!(
            "log {run}/results.csv {epoch},9.5,{score},{score}
             begin {epoch}
             write {weights}/last.pt
             end {weights}/last.pt
             {}
             {}
             train",
            only_if(epoch < 3, best),
            only_if(
                save_period.is_some_and(|it| (epoch - 1) % it == 0),
                numbered
            )
        )
    });
    format!("log {run}/results.csv epoch,time,metrics/mAP50(B),metrics/mAP50-95(B)\n{epochs}")
}

#[test]
fn ultralytics_gives_last_an_epoch_and_a_score() {
    let store = replay(&ultralytics(None));
    let commits = store.commits.values();
    let scores = commits.map(|it| (it.step.unwrap(), it.metrics["metrics/mAP50(B)"]));
    assert_eq!(Vec::from_iter(scores), [(1, 0.3), (2, 0.5), (3, 0.4)]);
}

#[test]
fn ultralytics_resumes_from_last_between_its_periodic_saves() {
    for save_period in [2, 5] {
        replay(&ultralytics(Some(save_period)));
    }
}

#[test]
fn mmengine_keeps_its_best_and_its_pointer_follows_dir() {
    let store = replay(&each(1..=4, |epoch| {
        let best = format!(
            "delete best_coco_bbox_mAP_epoch_{}.pth
             export best_coco_bbox_mAP_epoch_{epoch}.pth
             end -
             train",
            epoch - 1
        );
        format!(
            "begin {epoch}
             delete epoch_{}.pth
             write epoch_{epoch}.pth
             end epoch_{epoch}.pth
             point last_checkpoint $DIR/epoch_{epoch}.pth
             train
             {}",
            epoch - 1,
            only_if(epoch < 3, best)
        )
    }));
    let newest = store.commits.values().last().unwrap();
    assert_eq!(
        Vec::from_iter(newest.files.keys()),
        [
            "best_coco_bbox_mAP_epoch_2.pth",
            "epoch_4.pth",
            "last_checkpoint"
        ]
    );
}

#[test]
fn tensorflows_pointer_follows_dir() {
    replay(&each([1, 2], |step| {
        format!(
            r#"begin {step}
               write tf/ ckpt-{step}.data-00000-of-00001 ckpt-{step}.index
               point tf/checkpoint model_checkpoint_path: "$DIR/tf/ckpt-{step}"
               end tf/ckpt-{step}
               train"#
        )
    }));
}

/// It resumes from `checkpoint_last.pt`, which has the same bytes as the numbered file.
#[test]
fn fairseq_copies_each_save_over_last() {
    let saves = [(1, "1"), (2, "_2_500"), (2, "2")];
    let store = replay(&each(saves, |(epoch, number)| {
        let name = format!("checkpoint{number}.pt");
        format!(
            "begin {epoch}
             write {name}.tmp
             rename {name}.tmp {name}
             end {name}
             {}
             copy {name} checkpoint_last.pt
             end -
             train",
            only_if(epoch == 1, format!("copy {name} checkpoint_best.pt\nend -"))
        )
    }));
    for commit in store.commits.values() {
        let files = &commit.files;
        assert_eq!(files["checkpoint_last.pt"], files[commit.name.as_str()]);
    }
}

#[test]
fn nanogpt_overwrites_one_file() {
    let store = replay(&"begin -\nwrite ckpt.pt\nend ckpt.pt\ntrain\n".repeat(3));
    assert_eq!(store.commits.len(), 3);
}

#[test]
fn nanochat_writes_its_optimizer_after_its_json() {
    replay(&each([500, 1000], |step| {
        format!(
            "begin {step}
             write base_checkpoints/d20/ model_{step:06}.pt meta_{step:06}.json
             write base_checkpoints/d20/ optim_{step:06}_rank0.pt optim_{step:06}_rank1.pt
             end base_checkpoints/d20/model_{step:06}.pt
             train"
        )
    }));
}
