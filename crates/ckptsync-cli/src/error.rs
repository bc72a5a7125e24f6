//! How an `anyhow::Error` becomes a message, a hint and an exit status.

use std::fmt;

use crate::exit_status::{FAILURE, USAGE};

/// A mistake in a variable or in the config file's `[options]`. Like a wrong flag, it makes the
/// command exit with [`USAGE`].
#[derive(Debug)]
pub(crate) struct UsageError {
    message: String,
    hint: Option<String>,
}

impl UsageError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            hint: None,
        }
    }

    pub(crate) fn with_hint(mut self, hint: String) -> Self {
        self.hint = Some(hint);
        self
    }
}

impl fmt::Display for UsageError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for UsageError {}

/// The actions and their cause on one line, outermost first.
///
/// The library's errors print their own causes, so the chain stops at the first of them.
pub(crate) fn message(error: &anyhow::Error) -> String {
    let mut parts = Vec::new();
    for cause in error.chain() {
        parts.push(cause.to_string());
        if cause.is::<ckptsync::Error>() {
            break;
        }
    }
    parts.join(": ")
}

/// What the user can do next, however much context has been added to the error.
pub(crate) fn hint(error: &anyhow::Error) -> Option<&str> {
    match error.downcast_ref::<UsageError>() {
        Some(usage) => usage.hint.as_deref(),
        None => error.downcast_ref::<ckptsync::Error>()?.hint(),
    }
}

/// The message, and the hint on a second line if there is one.
pub(crate) fn explain(error: impl Into<anyhow::Error>) -> String {
    let error = error.into();
    match hint(&error) {
        Some(hint) => format!("{}\nhint: {hint}", message(&error)),
        None => message(&error),
    }
}

pub(crate) fn exit_status(error: &anyhow::Error) -> u8 {
    if error.is::<UsageError>() {
        USAGE
    } else {
        FAILURE
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use anyhow::anyhow;

    use super::*;

    #[test]
    fn context_keeps_a_library_errors_hint_and_names_its_cause_once() {
        let cause = io::Error::other("disk full");
        let error = ckptsync::Error::io("write", "/a".as_ref(), cause).with_hint("free some space");
        let error = anyhow!(error).context("cannot save");
        assert_eq!(exit_status(&error), FAILURE);
        assert_eq!(
            explain(error),
            "cannot save: cannot write /a: disk full\nhint: free some space"
        );
    }

    #[test]
    fn context_keeps_a_usage_errors_hint_and_exit_status() {
        let error = UsageError::new("unknown key").with_hint("try `keep`".to_owned());
        let error = anyhow!(error).context("cannot use `kepp`");
        assert_eq!(exit_status(&error), USAGE);
        assert_eq!(
            explain(error),
            "cannot use `kepp`: unknown key\nhint: try `keep`"
        );
    }
}
