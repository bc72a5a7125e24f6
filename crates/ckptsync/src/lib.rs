//! Keeps training checkpoints safe off the machine
