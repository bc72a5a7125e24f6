//! Command lines that probably do not say what was meant.

use clap::error::{ContextKind, ContextValue, ErrorKind};

/// Parts of the names of metrics of which less is better.
const LOWER_IS_BETTER: [&str; 6] = ["loss", "error", "perplexity", "ppl", "mse", "wer"];

/// `--best loss` keeps the worst checkpoints, and deletes the others.
pub(crate) fn warn_if_highest_loss_wins(best: Option<&str>) {
    let Some(score) = best.filter(|it| !it.starts_with("min-") && !it.starts_with("max-")) else {
        return;
    };
    let lower = score.to_lowercase();
    let mut words = lower.split(|next: char| !next.is_alphabetic());
    if words.any(|word| LOWER_IS_BETTER.contains(&word)) {
        let metric = score.strip_prefix("min_").unwrap_or(score);
        tracing::warn!(
            "--best {score} takes the HIGHEST {score} for the best; write min-{metric} for the \
             lowest, or max-{score} if you mean it"
        );
    }
}

/// Exits as clap does, with a tip if `run`'s COMMAND lacks its `--`.
pub(crate) fn exit_with(mut error: clap::Error) -> ! {
    let has = |word: &str| std::env::args_os().any(|it| it == word);
    if error.kind() == ErrorKind::UnknownArgument
        && has("run")
        && !has("--")
        && let Some(ContextValue::String(word)) = error.get(ContextKind::InvalidArg)
        && !word.starts_with('-')
    {
        let tip = format!("put `--` before the command: `-- {word} ...`");
        error.insert(
            ContextKind::Suggested,
            ContextValue::StyledStrs(vec![tip.into()]),
        );
    }
    error.exit()
}
