//! Lightning with its strategies, and NeMo, which is built on it.

use super::{distributed_checkpoint, each, only_if, replay};

const RUN: &str = "lightning_logs/version_0/checkpoints";

/// Each save is better than the last until `best_until`, after which only `last.ckpt` goes on.
fn top_one_and_last(best_until: u32, write: impl Fn(&str) -> String) -> String {
    let name = |epoch: u32| format!("{RUN}/epoch={epoch}-step={}.ckpt", 100 * (epoch + 1));
    each(0..3, |epoch| {
        let (step, own, last) = (100 * (epoch + 1), name(epoch), format!("{RUN}/last.ckpt"));
        let numbered = format!(
            "begin {step}
             {}
             end {own}
             {}",
            write(&own),
            only_if(epoch > 0, format!("delete {}", name(epoch.max(1) - 1)))
        );
        format!(
            "{}
             begin -
             {}
             end {last}
             train",
            only_if(step <= best_until, numbered),
            write(&last)
        )
    })
}

#[test]
fn lightning_resumes_from_last_when_the_top_k_has_stopped() {
    for best_until in [100, 200] {
        replay(&top_one_and_last(best_until, |it| format!("write {it}")));
    }
}

#[test]
fn lightning_with_deepspeed_saves_the_outer_folder() {
    replay(&top_one_and_last(200, |folder| {
        format!(
            "write {folder}/checkpoint/ mp_rank_00_model_states.pt zero_pp_rank_0_mp_rank_00_optim_states.pt
             write {folder}/zero_to_fp32.py
             text {folder}/latest checkpoint"
        )
    }));
}

#[test]
fn lightning_with_deepspeed_waits_for_a_rank_that_is_slower_than_latest() {
    replay(&each([100, 200], |step| {
        let folder = format!("epoch=0-step={step}.ckpt");
        format!(
            "begin {step}
             write {folder}/checkpoint/ mp_rank_00_model_states.pt zero_pp_rank_0_mp_rank_00_optim_states.pt
             text {folder}/latest checkpoint
             write {folder}/checkpoint/zero_pp_rank_1_mp_rank_00_optim_states.pt
             end {folder}
             train"
        )
    }));
}

#[test]
fn lightning_with_fsdp_writes_meta_after_the_metadata() {
    replay(&top_one_and_last(200, |folder| {
        distributed_checkpoint(folder) + &format!("\nwrite {folder}/meta.pt")
    }));
}

#[test]
fn lightning_may_make_last_a_link() {
    replay(&each([100, 200], |step| {
        format!(
            "begin {step}
             write epoch=0-step={step}.ckpt
             end epoch=0-step={step}.ckpt
             delete epoch=0-step={}.ckpt last.ckpt
             link last.ckpt epoch=0-step={step}.ckpt
             train",
            step - 100
        )
    }));
}

#[test]
fn lightning_goes_on_in_a_new_version_folder() {
    replay(&each([(0, 100), (0, 200), (1, 300)], |(version, step)| {
        let run = format!("lightning_logs/version_{version}");
        format!(
            "other {run}/hparams.yaml
             begin {step}
             write {run}/checkpoints/epoch=0-step={step}.ckpt
             end {run}/checkpoints/epoch=0-step={step}.ckpt
             train"
        )
    }));
}

#[test]
fn lightning_with_only_last_goes_on_in_a_new_version_folder() {
    replay(&each([0, 0, 1, 1], |version| {
        let last = format!("lightning_logs/version_{version}/checkpoints/last.ckpt");
        format!("begin - {version}\nwrite {last}\nend {last}\ntrain")
    }));
}

#[test]
fn lightning_resumes_from_the_last_that_it_wrote_beside_an_older_one() {
    replay(&each([(100, "last"), (200, "last-v1")], |(step, last)| {
        format!(
            "begin {step}
             write epoch=0-step={step}.ckpt
             end epoch=0-step={step}.ckpt
             write {last}.ckpt
             end {last}.ckpt
             train"
        )
    }));
}

/// Under Slurm it saves `hpc_ckpt_N.ckpt` before a requeue. That number counts the requeues, so it is a
/// series of its own.
#[test]
fn lightning_resumes_from_a_save_for_a_requeue() {
    replay(
        "begin 100
         write epoch=0-step=100.ckpt
         end epoch=0-step=100.ckpt
         train
         begin 1 requeues
         write hpc_ckpt_1.ckpt
         end hpc_ckpt_1.ckpt
         train
         begin 200
         write epoch=1-step=200.ckpt
         end epoch=1-step=200.ckpt
         train",
    );
}

fn nemo_name(samples: u32) -> String {
    let epoch = samples / 800;
    format!("checkpoints/gpt--val_loss=1.{epoch}345-epoch={epoch}-consumed_samples={samples}.0")
}

fn nemo_folder(folder: &str) -> String {
    format!(
        "log {folder}-unfinished
         write {folder}/ weights/__0_0.distcp weights/.metadata context/io.json
         delete {folder}-unfinished
         end {folder}"
    )
}

#[test]
fn nemo_resumes_from_the_last_folder_even_when_the_top_k_has_stopped() {
    replay(&each([800, 1600, 2400], |samples| {
        let (name, old) = (nemo_name(samples), nemo_name(samples - 800));
        let delete_old = format!(
            "log {old}-last-unfinished
             delete {old}-last/weights {old}-last {old}-last-unfinished"
        );
        format!(
            "begin {samples}
             {}
             {}
             {}
             train",
            only_if(samples < 2400, nemo_folder(&name)),
            nemo_folder(&format!("{name}-last")),
            only_if(samples == 1600, delete_old)
        )
    }));
}

#[test]
fn nemo_may_make_last_a_link() {
    replay(&each([800, 1600], |samples| {
        let name = nemo_name(samples);
        format!(
            "begin {samples}
             {}
             link {name}-last {}
             delete {}-last
             train",
            nemo_folder(&name),
            name.trim_start_matches("checkpoints/"),
            nemo_name(samples - 800)
        )
    }));
}
