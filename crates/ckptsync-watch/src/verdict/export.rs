//! Judges a folder such as `final/` that the trainer wrote just before it failed.
//!
//! Such a folder usually has no marker and no earlier version, so only `--settle` would show that
//! it has finished. An exit status cannot take the place of that: a launcher exits with 1 both when
//! the script raises an exception and when it is killed in the middle of a save. The files
//! themselves must show that the save had ended.

use super::facts::{Facts, FileFacts, TrainerState};
use crate::recognise::names::{self, is_model_file};
use crate::recognise::patterns;

/// What Hugging Face's `save_model` writes last.
const ENDS_EXPORT: &str = "training_args.bin";

impl Facts<'_> {
    /// Whether it is a folder with a fixed name that was complete when the trainer failed.
    pub(super) fn is_whole_export(&self) -> bool {
        let has_failed = matches!(
            self.trainer,
            TrainerState::Stopped | TrainerState::Terminated { is_clean: false }
        );
        let Some(fixed) = self.fixed_name.as_ref().filter(|_| has_failed) else {
            return false;
        };
        if self.is_part || !self.has_only_whole_weights() {
            return false;
        }
        let checkpoint = fixed.newest_checkpoint.as_deref();
        // To resume, a script needs more than the model, and may have been about to write the rest.
        let may_be_resumed_from = match fixed.word {
            Some("last" | "latest") => true,
            Some("final") => false,
            _ => checkpoint.is_none(),
        };
        let is_export = !may_be_resumed_from && self.is_only_a_model();
        let is_ended = |file: &FileFacts| file.path == ENDS_EXPORT;
        if is_export && self.files.iter().any(is_ended) {
            return true;
        }
        checkpoint.is_some_and(|checkpoint| {
            self.is_last_file_whole()
                && (self.has_all(checkpoint.iter())
                    || (is_export && self.has_the_model_of(checkpoint)))
        })
    }

    fn has_only_whole_weights(&self) -> bool {
        let weights = || self.files.iter().filter(|it| names::is_weights(it.name()));
        weights().next().is_some() && weights().all(FileFacts::is_whole)
    }

    /// Whether it has a model and its configuration, and none of the trainer's own state.
    fn is_only_a_model(&self) -> bool {
        let names = || self.files.iter().map(FileFacts::name);
        let is_trainers = |name| {
            !is_model_file(name)
                && (names::is_secondary(name)
                    || (names::is_weights(name) && !names::is_pretrained(name)))
        };
        names().any(names::is_pretrained)
            && names().any(|name| patterns::matches("*config.json", name))
            && !names().any(is_trainers)
    }

    /// Whether it has the configuration and the tokenizer that `checkpoint` has beside its model.
    fn has_the_model_of(&self, checkpoint: &[String]) -> bool {
        checkpoint.iter().any(|name| names::is_pretrained(name))
            && self.has_all(checkpoint.iter().filter(|name| is_model_file(name)))
    }

    fn has_all<'n>(&self, mut masked_names: impl Iterator<Item = &'n String>) -> bool {
        let mut counts = self.masked_name_counts();
        masked_names.all(|masked| {
            let left = counts.get_mut(masked).filter(|count| **count > 0);
            left.map(|count| *count -= 1).is_some()
        })
    }

    /// A file of an unknown format may have been cut short, unless another was written after it.
    fn is_last_file_whole(&self) -> bool {
        let newest = self.files.iter().map(|file| file.mtime_ns).max();
        let mut last = self.files.iter().filter(|it| Some(it.mtime_ns) == newest);
        last.all(FileFacts::is_whole)
    }
}
