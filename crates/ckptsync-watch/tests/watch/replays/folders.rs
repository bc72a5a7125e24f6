//! Trainers that write a folder for each save.

use super::{distributed_checkpoint, each, only_if, replay};
use crate::watched_dir::WatchedDir;

const DEEPSPEED: &str = "mp_rank_00_model_states.pt zero_pp_rank_0_mp_rank_00_optim_states.pt";

#[test]
fn deepspeed_rewrites_its_scripts_at_each_save() {
    replay(&each([10, 20, 30], |step| {
        format!(
            "begin {step}
             write global_step{step}/ {DEEPSPEED}
             other zero_to_fp32.py
             other zero_to_torch.py
             point latest global_step{step}
             end global_step{step}
             train"
        )
    }));
}

#[test]
fn openrlhf_saves_actor_critic_and_export_as_one() {
    replay(&each([10, 20], |step| {
        format!(
            "begin {step}
             delete _actor/global_step{}
             write _actor/global_step{step}/mp_rank_00_model_states.pt
             write _critic/global_step{step}/mp_rank_00_model_states.pt
             point _actor/latest global_step{step}
             point _critic/latest global_step{step}
             end _actor/global_step{step}
             write _actor/global_step{step}/metric.json
             end -
             export global_step{step}_hf/ config.json model.safetensors
             end -
             train",
            step - 10
        )
    }));
}

#[test]
fn openrlhf_sft_never_resumes_from_its_export() {
    replay(&each([10, 20], |step| {
        format!(
            "begin {step}
             write global_step{step}/ {DEEPSPEED}
             point latest global_step{step}
             end global_step{step}
             export global_step{step}_hf/ config.json model.safetensors
             end -
             train"
        )
    }));
}

#[test]
fn openrlhf_moves_latest_to_its_best() {
    let saves = [(10, ""), (15, "best_"), (20, ""), (25, "best_")];
    replay(&each(saves, |(step, best)| {
        format!(
            "begin {step} {best}
             {}
             write {best}global_step{step}/mp_rank_00_model_states.pt
             point latest {best}global_step{step}
             end {best}global_step{step}
             train",
            only_if(step == 25, "delete best_global_step15")
        )
    }));
}

#[test]
fn verl_is_finished_by_its_pointer_and_rotates_only_the_roles() {
    replay(&each([10, 20], |step| {
        let folder = format!("checkpoints/project/run/global_step_{step}");
        format!(
            "begin {step}
             write {folder}/actor/ model_world_size_1_rank_0.pt optim_world_size_1_rank_0.pt
             write {folder}/actor/ huggingface/config.json
             delete checkpoints/project/run/global_step_{}/actor
             write {folder}/ critic/model_world_size_1_rank_0.pt data.pt
             point checkpoints/project/run/latest_checkpointed_iteration.txt {step}
             end {folder}
             train",
            step - 10
        )
    }));
}

#[test]
fn megatron_saves_that_overlap_wait_for_the_first_pointer() {
    replay(
        "begin 100
         write iter_0000100/ common.pt __0_0.distcp
         train
         begin 200
         write iter_0000200/ common.pt __0_0.distcp
         train
         begin 100
         write iter_0000100/ __1_0.distcp .metadata metadata.json
         point latest_checkpointed_iteration.txt 100
         end iter_0000100
         train
         begin 200
         write iter_0000200/ __1_0.distcp .metadata metadata.json
         point latest_checkpointed_iteration.txt 200
         end iter_0000200
         train",
    );
}

#[test]
fn lerobot_is_finished_by_its_link() {
    replay(&each([5000, 10000], |step| {
        let folder = format!("checkpoints/{step:06}");
        format!(
            "begin {step}
             write {folder}/pretrained_model/ config.json model.safetensors train_config.json
             write {folder}/training_state/ training_step.json optimizer_state.safetensors
             delete checkpoints/last
             link checkpoints/last {step:06}
             end {folder}
             train"
        )
    }));
}

#[test]
fn a_script_with_a_frameworks_names_and_no_pointer_is_stored_when_it_exits() {
    for (folder, files) in [
        ("global_step_100", "actor/model.pt actor/optim.pt"),
        ("000100", "pretrained_model/model.safetensors"),
        ("iter_0000100", "mp_rank_00/model_optim_rng.pt"),
        ("iter_0000100", "model.pt"),
    ] {
        replay(&format!(
            "begin 100
             write {folder}/ {files}
             end {folder}
             exit"
        ));
    }
}

#[test]
fn a_script_that_begins_a_third_save_without_a_pointer_is_stored_while_it_runs() {
    let mut dir = WatchedDir::new();
    dir.save_unreported("global_step_", &["1/actor/model.pt", "2/actor/model.pt"]);
    dir.save("global_step_3/actor/model.pt");
    assert_eq!(
        dir.poll(),
        ["global_step_1", "global_step_2", "global_step_3"]
    );
}

#[test]
fn composer_links_to_its_sharded_folder() {
    replay(&each([500, 1000], |step| {
        format!(
            "begin {step}
             write ep0-ba{step}/ __0_0.distcp __1_0.distcp .metadata.tmp
             rename ep0-ba{step}/.metadata.tmp ep0-ba{step}/.metadata
             end ep0-ba{step}
             delete latest-rank0.pt
             link latest-rank0.pt ep0-ba{step}
             delete ep0-ba{}
             train",
            step - 500
        )
    }));
}

#[test]
fn levanter_trains_on_while_it_writes() {
    replay(&each([100, 200], |step| {
        let folder = format!("checkpoints/x7k2p9/step-{step}");
        format!(
            "begin {step}
             write {folder}/ d/4f{step}c manifest.ocdbt
             train
             write {folder}/ d/9a{step}e metadata.json.tmp
             rename {folder}/metadata.json.tmp {folder}/metadata.json
             end {folder}
             delete checkpoints/x7k2p9/step-{}
             train",
            step - 100
        )
    }));
}

fn torchtitan(last_save: &str) -> String {
    let saves = each([100, 200], |step| {
        format!(
            "begin {step}
             {}
             end checkpoint/step-{step}
             train",
            distributed_checkpoint(&format!("checkpoint/step-{step}"))
        )
    });
    format!("{saves}begin 250\n{last_save}\nexit")
}

/// torchtitan itself takes the highest step that has `.metadata`, so the model alone counts.
#[test]
fn torchtitan_ends_with_the_model_alone() {
    replay(&torchtitan(
        "export checkpoint/step-250/ __0_0.distcp .metadata.tmp
         rename checkpoint/step-250/.metadata.tmp checkpoint/step-250/.metadata
         end checkpoint/step-250",
    ));
}

#[test]
fn torchtitan_does_not_resume_from_its_export() {
    for shards in ["sharded/shard-00001-model-00001-of-00001.safetensors ", ""] {
        let store = replay(&torchtitan(&format!(
            "export checkpoint/step-250/ {shards}model-00001-of-00001.safetensors
             export checkpoint/step-250/model.safetensors.index.json
             end -"
        )));
        assert!(store.restore().path("checkpoint/step-200").exists());
    }
}

#[test]
fn diffusers_deletes_first_and_ends_with_a_pipeline() {
    let saves = each([500, 1000], |step| {
        format!(
            "begin {step}
             delete checkpoint-{}
             write checkpoint-{step}/unet/ config.json diffusion_pytorch_model.safetensors
             write checkpoint-{step}/ optimizer.bin scheduler.bin random_states_0.pkl
             end checkpoint-{step}
             train",
            step - 500
        )
    });
    replay(&format!(
        "{saves}
         begin -
         other vae/config.json
         export vae/diffusion_pytorch_model.safetensors
         end -
         other unet/config.json
         export unet/diffusion_pytorch_model.safetensors
         end -
         other model_index.json
         exit"
    ));
}

#[test]
fn keras_backs_up_weights_and_epoch_together() {
    for is_double in [false, true] {
        replay(&each(1..=3, |epoch| {
            let copies = "other backup/latest.weights.h5.bkp
                          other backup/training_metadata.json.bkp";
            format!(
                r#"begin -
                   {}
                   write backup/latest.weights.h5
                   {}
                   text backup/training_metadata.json {{"epoch": {epoch}, "batch": 0}}
                   end backup
                   train"#,
                only_if(is_double && epoch > 1, copies),
                // Nothing shows yet that Keras wrote them, and it starts at epoch 0 with them alone.
                only_if(epoch == 1, "end backup/latest.weights.h5")
            )
        }));
    }
}

const KOHYA_STATE: &str = "model.safetensors optimizer.bin random_states_0.pkl train_state.json";

#[test]
fn kohya_resumes_from_the_state_folder_of_a_step() {
    let saves = each([200, 400], |step| {
        let (name, old) = (
            format!("style-step{step:08}"),
            format!("style-step{:08}", step - 200),
        );
        format!(
            "begin {step}
             export {name}.safetensors
             write {name}-state/ {KOHYA_STATE}
             end {name}-state
             delete {old}.safetensors {old}-state
             train"
        )
    });
    replay(&format!(
        "{saves}
         begin -
         write style-state/ {KOHYA_STATE}
         end -
         export style.safetensors
         end -
         exit"
    ));
}

#[test]
fn kohya_resumes_from_the_state_folder_of_an_epoch() {
    replay(&each([1, 2], |epoch| {
        format!(
            "begin {epoch}
             export style-{epoch:06}.safetensors
             delete style-{:06}.safetensors
             write style-{epoch:06}-state/ {KOHYA_STATE}
             end style-{epoch:06}-state
             train",
            epoch - 1
        )
    }));
}
