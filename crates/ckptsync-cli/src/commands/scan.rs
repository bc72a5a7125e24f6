//! `ckptsync scan`

use std::path::PathBuf;

use anyhow::{Context, Result};
use ckptsync::Key;
use ckptsync_store::display;
use ckptsync_watch::{LocalCheckpoint, Stored, TrainerState, Verdict, scan};
use clap::Args;

use crate::exit_status::SUCCESS;
use crate::options::detection::DetectionOptions;
use crate::settings::Settings;
use crate::{output, values};

/// How many other files, such as logs, are listed by name. The rest are only counted.
const MAX_OTHERS_LISTED: usize = 20;

const EXAMPLES: &str = "\
Examples:
  ckptsync scan out
  ckptsync scan out --pattern 'snap_*' --marker DONE";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Scan {
    /// The folder that the trainer saves into
    #[arg(value_parser = values::local_path)]
    dir: PathBuf,

    #[command(flatten)]
    detection: DetectionOptions,
}

impl Scan {
    pub(super) fn execute(self, settings: &Settings) -> Result<u8> {
        let rules = self.detection.rules(settings.layouts)?;
        let dir = std::fs::read_dir(&self.dir)
            .and_then(|_| self.dir.canonicalize())
            .with_context(|| format!("cannot list {}", self.dir.display()))?;
        let found = scan(&dir, &rules, TrainerState::Running, &Stored::default());

        let mut rows = vec![["PATH", "STATE", "KIND", "STEP", "SIZE", "WHY"].map(String::from)];
        rows.extend(found.checkpoints.iter().map(checkpoint_row));
        for (pointer, target) in &found.pointers {
            rows.push(match target {
                Some(target) => row(
                    pointer,
                    "finished",
                    "pointer",
                    &format!("it names {target}"),
                ),
                None => row(
                    pointer,
                    "waiting",
                    "pointer",
                    "it names no checkpoint that is here",
                ),
            });
        }
        let staging = found.staging.iter();
        rows.extend(
            staging.map(|path| row(path, "ignored", "staging", "it is expected to be renamed")),
        );
        let excluded = found.excluded.iter();
        rows.extend(excluded.map(|path| row(path, "ignored", "excluded", "it matches --exclude")));
        let others = found.others.iter().take(MAX_OTHERS_LISTED);
        rows.extend(others.map(|(path, why)| row(path, "mirrored", "other", why)));
        output::print(output::table(&rows))?;

        if found.others.len() > MAX_OTHERS_LISTED {
            output::print(format!(
                "and {} more that are mirrored",
                found.others.len() - MAX_OTHERS_LISTED
            ))?;
        }
        for pattern in &found.patterns {
            tracing::info!(
                "if each of the numbered paths is a whole save, --pattern '{pattern}' lets --keep \
                 remove the older ones"
            );
        }
        if found.checkpoints.is_empty() {
            tracing::info!(
                "no checkpoint is recognised here by its name, so saves will be found by what changes; \
                 use --pattern or --marker to describe yours"
            );
        }
        Ok(SUCCESS)
    }
}

fn checkpoint_row(local: &LocalCheckpoint) -> [String; 6] {
    let (state, why) = match &local.verdict {
        Verdict::Finished(evidence) => ("finished", evidence.to_string()),
        Verdict::Waiting(obstacle) => ("waiting", obstacle.to_string()),
    };
    let why = match local.trial.is_root() {
        true => why,
        false => format!("{why}; it is in the trial {}", local.trial),
    };
    let path = match local.members.len() {
        0 | 1 => local.name.to_string(),
        count => format!("{} ({count} files)", local.name),
    };
    let kind = match local.is_companion {
        true => format!("{}, fixed name", local.framework),
        false => local.framework.to_owned(),
    };
    let step = local
        .step
        .map_or_else(|| "-".to_owned(), |step| step.to_string());
    [
        path,
        state.to_owned(),
        kind,
        step,
        display::size(local.bytes),
        why,
    ]
}

fn row(path: &Key, state: &str, kind: &str, why: &str) -> [String; 6] {
    [path.as_str(), state, kind, "-", "-", why].map(String::from)
}
