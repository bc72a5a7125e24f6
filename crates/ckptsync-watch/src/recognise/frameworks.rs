//! What training frameworks write. To support another, add a row to [`FRAMEWORKS`] and a replay of
//! its write order to `tests/watch/frameworks.rs`.
//!
//! Names are patterns: `*` is any text, `#` a number and `?` one digit.

use ckptsync_core::Key;

use super::patterns::{matches, matches_any};

/// How one framework's checkpoints look on disk.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Framework {
    pub name: &'static str,
    /// The names of its checkpoint folders. If there are none, any folder that holds one of the
    /// `typical_names` is a checkpoint.
    pub folders: &'static [&'static str],
    /// Names directly inside a checkpoint that tell this framework from others.
    pub typical_names: &'static [&'static str],
    /// The names of its checkpoint files, for checkpoints that are not folders.
    pub files: &'static [&'static str],
    /// Whether each such file is a whole checkpoint, even if another has its number.
    pub self_contained: bool,
    /// Whether it may write a copy called `last` after each checkpoint, and resume only from that
    /// copy.
    pub may_add_last: bool,
    pub finish: Finish<'static>,
    /// Files that are inside a checkpoint only while it is being written.
    pub in_progress: &'static [&'static str],
    /// Temporary names, which it writes to first and renames afterwards.
    pub staging: &'static [&'static str],
    /// Files beside the checkpoints that say which is the latest.
    pub pointers: &'static [&'static str],
    /// Files that belong to a final model, if they lie beside its weights.
    pub model_files: &'static [&'static str],
    /// The file that it writes last when it exports a model.
    pub ends_export: &'static [&'static str],
    pub metrics: &'static [MetricsFile],
}

/// How a framework shows that a checkpoint is finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Finish<'a> {
    /// It writes this file last.
    Marker(&'a str),
    /// It writes `marker` last. A second save to the same folder leaves the old marker in place
    /// while it rewrites the `shards`, so the marker counts only if no shard is newer.
    MarkerAfterShards { marker: &'a str, shards: &'a str },
    /// The first file in its `pointers` names the checkpoint.
    Pointer,
    /// It renames the checkpoint into place.
    Rename,
    /// It gives no sign.
    Unmarked,
}

/// A JSON file inside a checkpoint that holds its metrics.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum MetricsFile {
    /// An object of numbers.
    Object(&'static str),
    /// An object whose `metrics` field is an object of numbers.
    Nested(&'static str),
    /// Hugging Face's trainer state, whose `log_history` covers every step so far.
    TrainerState(&'static str),
}

/// The row for a checkpoint of no known framework, and the defaults for all other rows.
pub(crate) const PLAIN: Framework = Framework {
    name: "plain",
    folders: &[],
    typical_names: &[],
    files: &[],
    self_contained: false,
    may_add_last: false,
    finish: Finish::Unmarked,
    in_progress: &[],
    staging: &[],
    pointers: &[],
    model_files: &[],
    ends_export: &[],
    metrics: &[],
};

/// The first row that matches wins.
const FRAMEWORKS: &[Framework] = &[
    // This comes before Hugging Face Trainer, because many accelerate scripts use the same folder
    // names.
    Framework {
        name: "accelerate",
        typical_names: &["random_states_#.pkl"],
        ..PLAIN
    },
    Framework {
        name: "Hugging Face Trainer",
        folders: &["checkpoint-#"],
        typical_names: &[
            "trainer_state.json",
            "checkpoint-is-incomplete.txt",
            "training_args.bin",
            "config.json",
            "model*.safetensors",
            "adapter_*",
            "pytorch_model*",
            "global_step#",
            // Unless the model is sharded, this is the only file that the other nodes write.
            "rng_state_#.pth",
        ],
        finish: Finish::Marker("trainer_state.json"),
        in_progress: &["checkpoint-is-incomplete.txt"],
        staging: &["tmp-checkpoint-*", ".tmp*"],
        model_files: &[
            "*config.json",
            "*.index.json",
            "training_args.bin",
            "tokenizer*",
            "special_tokens_map.json",
            "added_tokens.json",
            "vocab.*",
            "merges.txt",
            "*.model",
            "chat_template.*",
        ],
        ends_export: &["training_args.bin"],
        metrics: &[MetricsFile::TrainerState("trainer_state.json")],
        ..PLAIN
    },
    // This comes before torch.distributed.checkpoint. Megatron-LM uses that format, but writes more
    // files after `.metadata`.
    Framework {
        name: "Megatron-LM",
        folders: &["iter_???????"],
        finish: Finish::Pointer,
        pointers: &["latest_checkpointed_iteration.txt", "latest_train_state.pt"],
        ..PLAIN
    },
    Framework {
        name: "torch.distributed.checkpoint",
        typical_names: &["*.distcp"],
        finish: Finish::MarkerAfterShards {
            marker: ".metadata",
            shards: "*.distcp",
        },
        ..PLAIN
    },
    Framework {
        name: "DeepSpeed",
        folders: &["global_step#"],
        finish: Finish::Pointer,
        pointers: &["latest"],
        ..PLAIN
    },
    // DeepSpeed again, for scripts that choose their own tag as the folder's name.
    Framework {
        name: "DeepSpeed",
        typical_names: &["*_model_states.pt", "*_optim_states.pt"],
        finish: Finish::Pointer,
        pointers: &["latest"],
        ..PLAIN
    },
    Framework {
        name: "Orbax",
        typical_names: &["_CHECKPOINT_METADATA"],
        finish: Finish::Rename,
        staging: &["*.orbax-checkpoint-tmp*"],
        metrics: &[
            MetricsFile::Nested("_CHECKPOINT_METADATA"),
            MetricsFile::Object("metrics/metrics"),
        ],
        ..PLAIN
    },
    Framework {
        name: "TensorFlow",
        files: &["*-#.index", "*-#.data-#-of-#", "*-#.meta"],
        finish: Finish::Pointer,
        staging: &["*_temp", "*.tempstate*"],
        pointers: &["checkpoint"],
        ..PLAIN
    },
    Framework {
        name: "Lightning",
        files: &["*.ckpt"],
        self_contained: true,
        may_add_last: true,
        ..PLAIN
    },
    Framework {
        name: "Keras BackupAndRestore",
        typical_names: &["training_metadata.json"],
        finish: Finish::MarkerAfterShards {
            marker: "training_metadata.json",
            shards: "*.h5",
        },
        ..PLAIN
    },
    Framework {
        name: "Keras",
        files: &["*.keras", "*.h5", "*.hdf5"],
        ..PLAIN
    },
    Framework {
        name: "torch.save",
        files: &["*.pt", "*.pth", "*.pt.tar", "*.pth.tar"],
        ..PLAIN
    },
    Framework {
        name: "Ray Tune",
        folders: &["checkpoint_??????"],
        staging: &["checkpoint_tmp*"],
        ..PLAIN
    },
    // This row matches no checkpoint. It lists names that are common in scripts without a
    // framework.
    Framework {
        staging: &[
            "tmp-*",
            "tmp_*",
            "*.tmp",
            "*.tmp.*",
            "*.tmp-*",
            "*.tmp#",
            "*_tmp",
            "*-tmp",
            "*_tmp.*",
            "*.temp",
            "*.part",
            "*.partial",
            "*.incomplete",
            ".nfs*",
        ],
        pointers: &["latest.txt", "last_checkpoint", "latest_checkpoint*"],
        metrics: &[MetricsFile::Object("metrics.json")],
        ..PLAIN
    },
];

/// The framework that wrote the folder `name`, which directly holds `children`.
pub(crate) fn of_folder(name: &str, children: &[&str]) -> Option<&'static Framework> {
    FRAMEWORKS.iter().find(|row| {
        let named = matches_any(row.folders, name);
        if row.typical_names.is_empty() {
            return named;
        }
        (named || row.folders.is_empty()) && children.iter().any(|child| row.is_typical_name(child))
    })
}

/// The framework that writes files called `name`.
pub(crate) fn of_file(name: &str) -> Option<&'static Framework> {
    FRAMEWORKS.iter().find(|row| matches_any(row.files, name))
}

/// Whether any row has `name` in the column that `column` picks.
pub(crate) fn lists(column: fn(&Framework) -> &'static [&'static str], name: &str) -> bool {
    FRAMEWORKS.iter().any(|row| matches_any(column(row), name))
}

/// Whether a file called `name` shows that its folder is a checkpoint, whatever the folder is
/// called.
pub(crate) fn identifies_its_folder(name: &str) -> bool {
    let mut rows = FRAMEWORKS.iter();
    rows.any(|row| row.folders.is_empty() && row.is_typical_name(name))
}

/// Whether `name` is a shard that a marker proves complete, because the marker is written only
/// after every rank has written its shard.
pub(crate) fn is_marked_shard(name: &str) -> bool {
    FRAMEWORKS.iter().any(|row| match row.finish {
        Finish::MarkerAfterShards { shards, .. } => matches(shards, name),
        _ => false,
    })
}

/// Whether the file's framework refers to a checkpoint by the common prefix of its files, as
/// TensorFlow does with `ckpt-1` for `ckpt-1.index`.
pub(super) fn is_prefixed(path: &Key) -> bool {
    of_file(path.name()).is_some_and(|row| row.finish == Finish::Pointer)
}

/// Whether the file at `path` is a whole checkpoint, even if another file has the same number.
pub(crate) fn is_self_contained(path: &Key) -> bool {
    of_file(path.name()).is_some_and(|row| row.self_contained)
}

/// Whether some framework writes a file called `name` last, to show that a save has finished.
pub(super) fn is_marker(name: &str) -> bool {
    FRAMEWORKS
        .iter()
        .any(|row| row.finish.marker() == Some(name))
}

/// Whether `name` is the marker of a [`Finish::MarkerAfterShards`].
pub(super) fn is_marker_after_shards(name: &str) -> bool {
    let mut finishes = FRAMEWORKS.iter().map(|row| row.finish);
    finishes
        .any(|finish| matches!(finish, Finish::MarkerAfterShards { marker, .. } if marker == name))
}

/// The files in which any framework keeps a checkpoint's metrics.
pub(super) fn metrics_files() -> impl Iterator<Item = &'static MetricsFile> {
    FRAMEWORKS.iter().flat_map(|row| row.metrics)
}

impl Framework {
    fn is_typical_name(&self, name: &str) -> bool {
        matches_any(self.typical_names, name)
    }
}

impl<'a> Finish<'a> {
    pub fn marker(self) -> Option<&'a str> {
        match self {
            Self::Marker(marker) | Self::MarkerAfterShards { marker, .. } => Some(marker),
            Self::Pointer | Self::Rename | Self::Unmarked => None,
        }
    }
}
