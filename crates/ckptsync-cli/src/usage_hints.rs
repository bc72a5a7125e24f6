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

/// Prints clap's error and exits. It adds a tip if the `--` before `run`'s COMMAND is missing.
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
