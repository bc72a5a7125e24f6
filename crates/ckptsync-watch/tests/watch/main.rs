//! Tests of the watcher on real folders, with a simulated clock.

mod ambiguous;
mod companions;
mod deletions;
mod exports;
mod frameworks;
mod nodes;
mod numbering;
mod plain;
mod replays;
mod samples;
mod unwatched;
mod watched_dir;
mod whole_saves;
