//! Wraps a training command, commits its checkpoints to any store and restores them
