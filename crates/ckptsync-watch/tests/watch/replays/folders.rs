//! Trainers that write a folder for each save.

use super::{distributed_checkpoint, each, only_if, replay};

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

#[test]
fn the_final_model_is_stored_although_keras_has_deleted_its_backup() {
    let store = replay(
        "begin -
         write backup/latest.weights.h5
         end backup/latest.weights.h5
         write backup/training_metadata.json
         end backup
         train
         delete backup
         write final.keras
         end -
         exit",
    );
    assert!(store.restore().path("final.keras").exists());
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
