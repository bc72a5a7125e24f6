//! The words in a name that suggest what a file is for. None of them decides whether it is stored.

/// A fixed name with one of these is rewritten in order to be resumed from, as `last.ckpt` is.
pub(crate) const RESUME: &[&str] = &["last", "latest", "checkpoint", "ckpt"];

/// A first inferred save with one of these is surely no input.
pub(crate) const CHECKPOINT: &[&str] = &[
    "checkpoint",
    "ckpt",
    "chkpt",
    "save",
    "state",
    "resume",
    "restart",
    "last",
    "latest",
];

/// A change to a file with one of these is a save, even if the file is text.
pub(crate) const SAVE: &[&str] = &[
    "checkpoint",
    "ckpt",
    "chkpt",
    "chk",
    "snapshot",
    "snap",
    "save",
    "state",
    "resume",
    "restart",
    "model",
    "weights",
    "last",
    "latest",
    "best",
    "final",
];

/// A part of a save with one of these only accompanies the model.
pub(crate) const SECONDARY: &[&str] = &["critic", "optim", "optimizer", "scheduler", "ema"];

/// Scripts write such files when they start.
pub(crate) const SETUP: &[&str] = &[
    "config",
    "cfg",
    "args",
    "hparams",
    "settings",
    "options",
    "tokenizer",
    "vocab",
    "scaler",
    "cache",
    "data",
    "dataset",
    "train",
    "labels",
    "split",
    "splits",
];

/// Such a file is not resumed from merely because it has been written twice.
pub(crate) const INPUT: &[&str] = &[
    "cache",
    "cached",
    "dataset",
    "download",
    "tokenized",
    "pretrained",
];

/// A file with one of these is a log or a result, and is never part of a save.
pub(crate) const REPORT: &[&str] = &[
    "log",
    "stdout",
    "stderr",
    "metrics",
    "result",
    "scores",
    "history",
    "progress",
    "status",
    "heartbeat",
    "summary",
    "report",
    "evaluations",
    "preds",
    "generated",
];

/// The results that a trainer writes at each step, beside its checkpoints.
pub(crate) const RESULT: &[&str] = &[
    "eval",
    "evals",
    "evaluation",
    "val",
    "validation",
    "test",
    "sample",
    "samples",
    "predictions",
    "generations",
    "images",
    "videos",
    "media",
    "plots",
    "figures",
    "logs",
    "results",
];

/// A save with one of these is an export, and does not take the place of the regular ones.
pub(crate) const EXPORT: &[&str] = &["best", "final"];
