//! Hints for command lines that probably do not do what the user meant.

use clap::error::{ContextKind, ContextValue, ErrorKind};

/// Words that appear in the names of metrics for which a lower value is better.
const LOWER_IS_BETTER: [&str; 6] = ["loss", "error", "perplexity", "ppl", "mse", "wer"];

/// Warns about a flag like `--best loss`, which would keep the worst checkpoints and delete the
/// rest.
pub(crate) fn warn_if_highest_loss_wins(best: Option<&str>) {
    let Some(score) = best.filter(|it| !it.starts_with("min-") && !it.starts_with("max-")) else {
        return;
    };
    let lower = score.to_lowercase();
    let mut words = lower.split(|next: char| !next.is_alphabetic());
    if words.any(|word| LOWER_IS_BETTER.contains(&word)) {
        let metric = score.strip_prefix("min_").unwrap_or(score);
        tracing::warn!(
            "--best {score} treats the HIGHEST {score} as best; write min-{metric} for the \
             lowest, or max-{score} if you mean it"
        );
    }
}

/// Prints clap's error and exits, with a better tip where we have one.
pub(crate) fn exit_with(mut error: clap::Error) -> ! {
    if error.kind() == ErrorKind::UnknownArgument
        && let Some(ContextValue::String(word)) = error.get(ContextKind::InvalidArg).cloned()
    {
        // clap suggests any flag that has a few letters in common, such as --sync-template for --step.
        if let Some(ContextValue::String(flag)) = error.get(ContextKind::SuggestedArg)
            && !is_like(&word, flag)
        {
            error.remove(ContextKind::SuggestedArg);
            error.remove(ContextKind::Usage);
        }
        if let Some(tip) = tip_for(&word) {
            error.remove(ContextKind::SuggestedArg);
            let tips = ContextValue::StyledStrs(vec![tip.into()]);
            error.insert(ContextKind::Suggested, tips);
        }
    }
    error.exit()
}

fn is_like(typed: &str, flag: &str) -> bool {
    let [typed, flag] =
        [typed, flag].map(|it| it.trim_start_matches('-').replace('_', "-").to_lowercase());
    flag.contains(&typed)
        || typed.contains(&flag)
        || strsim::osa_distance(&typed, &flag) <= flag.len() / 3
}

/// The tip for a `word` that the command does not take.
fn tip_for(word: &str) -> Option<String> {
    let before_command = || std::env::args_os().take_while(|it| it != "--");
    let has = |word: &str| before_command().any(|it| it == word);
    let lacks_dashes = std::env::args_os().all(|it| it != "--");
    let is_selector = ["--step", "--id"].contains(&word);
    Some(if is_selector && (has("run") || has("watch")) {
        format!(
            "a run always resumes from the newest checkpoint; to go back, first use `ckptsync rollback URI {word} ...`, \
             or fork it with `ckptsync copy URI NEW_URI {word} ...`"
        )
    } else if is_selector && has("prune") {
        format!("to delete one checkpoint, use `ckptsync rm URI {word} ...`")
    } else if (has("run") || has("follow")) && lacks_dashes && !word.starts_with('-') {
        format!("put `--` before the command: `-- {word} ...`")
    } else {
        return None;
    })
}
