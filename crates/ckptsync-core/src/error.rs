use std::error::Error as StdError;
use std::fmt;
use std::io;
use std::path::Path;
use std::sync::Arc;

/// The result of everything in ckptsync that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a caller can conclude from an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The store reported that this object does not exist. ckptsync takes this kind as proof that
    /// the object is absent, so a missing bucket must be [`Self::Invalid`] instead.
    NotFound,
    /// Credentials are missing or wrong, or do not allow this.
    Denied,
    /// An argument, a URI or a setting is wrong.
    Invalid,
    /// The backend cannot do this.
    Unsupported,
    /// A temporary failure, such as a time-out, a lost connection or a busy server.
    Unavailable,
    /// Stored bytes are missing, or differ from those that were saved.
    Damaged,
    /// The data was written by a later version of ckptsync.
    TooNew,
    /// A local file changed while it was being read.
    SourceChanged,
    /// Another writer has taken over the store.
    Replaced,
    /// The caller cancelled the work.
    Cancelled,
    /// A file system operation failed, for example because the disk is full.
    Io,
    /// Anything else.
    Other,
}

/// An error that says which action failed on which path, why it failed, and what the user can do
/// about it.
///
/// `Display` prints the action and all its causes on one line. [`source`](StdError::source) leads
/// to the same causes, so code that prints a chain of errors should stop at this one. The
/// [hint](Self::hint) is not part of the line.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    cause: Option<Arc<dyn StdError + Send + Sync>>,
    hint: Option<String>,
}

impl Error {
    /// Creates an error. The message should name the action and the path, as in
    /// `cannot list s3://ml/run-7`.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind,
            message: message.into(),
            cause: None,
            hint: None,
        }))
    }

    /// Creates the error for a failure to `action` (such as `read`) a local path. Its kind is
    /// always [`ErrorKind::Io`], so that a missing local file is never mistaken for a missing
    /// object.
    pub fn io(action: &str, path: &Path, cause: impl Into<io::Error>) -> Self {
        Self::new(ErrorKind::Io, format!("cannot {action} {}", path.display()))
            .with_cause(cause.into())
    }

    /// Attaches the underlying error. It is printed, so it must not contain a secret.
    ///
    /// The cause can be any standard error, a string or an `anyhow::Error`. Its whole chain appears
    /// in the message, and can be followed with [`source`](StdError::source).
    ///
    /// ```
    /// use std::error::Error as _;
    ///
    /// use anyhow::Context;
    /// use ckptsync_core::{Error, ErrorKind};
    ///
    /// fn log_in() -> anyhow::Result<()> {
    ///     Err(anyhow::anyhow!("the token has expired")).context("cannot log in")
    /// }
    ///
    /// let error = log_in()
    ///     .map_err(|cause| Error::new(ErrorKind::Denied, "cannot list vault://7").with_cause(cause))
    ///     .unwrap_err();
    /// assert_eq!(
    ///     error.to_string(),
    ///     "cannot list vault://7: cannot log in: the token has expired"
    /// );
    /// assert_eq!(error.source().unwrap().to_string(), "cannot log in");
    /// ```
    #[must_use]
    pub fn with_cause(mut self, cause: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        self.0.cause = Some(cause.into().into());
        self
    }

    /// Attaches a hint about what the user can do next, replacing any earlier hint.
    #[must_use]
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    /// Changes the kind, and keeps the message, the cause and the hint.
    #[must_use]
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    /// Puts the wider action, such as `cannot restore checkpoint-500`, before the message.
    #[must_use]
    pub fn context(mut self, action: impl fmt::Display) -> Self {
        self.0.message = format!("{action}: {}", self.0.message);
        self
    }

    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether the same request may succeed if it is simply sent again.
    pub fn is_retryable(&self) -> bool {
        self.0.kind == ErrorKind::Unavailable
    }

    /// What the user can do next.
    pub fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }

    /// The underlying error, for downcasting. `Display` already includes its text.
    pub fn underlying(&self) -> Option<&(dyn StdError + Send + Sync + 'static)> {
        self.0.cause.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = self.0.message.clone();
        for cause in std::iter::successors(self.source(), |&cause| cause.source()) {
            // Many errors repeat their source's text in their own.
            let text = cause.to_string();
            if !line.contains(&text) {
                line = format!("{line}: {text}");
            }
        }
        formatter.write_str(&line)
    }
}

/// Written for people to read, because `unwrap` and a `?` in `main` print it.
impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{self} ({:?})", self.kind())?;
        match self.hint() {
            Some(hint) => write!(formatter, "; hint: {hint}"),
            None => Ok(()),
        }
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.underlying().map(|cause| cause as _)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_message_gives_the_action_and_then_each_cause_once() {
        #[derive(Debug)]
        struct Connect(io::Error);
        impl fmt::Display for Connect {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(formatter, "connect: {}", self.0)
            }
        }
        impl StdError for Connect {
            fn source(&self) -> Option<&(dyn StdError + 'static)> {
                Some(&self.0)
            }
        }
        let cause = Connect(io::Error::other("refused"));
        let error = Error::new(ErrorKind::Unavailable, "cannot list s3://b")
            .with_cause(cause)
            .context("cannot start");
        assert_eq!(
            error.to_string(),
            "cannot start: cannot list s3://b: connect: refused"
        );
        assert!(error.is_retryable());
        assert!(error.clone().underlying().unwrap().is::<Connect>());
    }

    #[test]
    fn debug_output_adds_the_kind_and_the_hint() {
        let error = Error::new(ErrorKind::Denied, "cannot list").with_hint("ask");
        assert_eq!(format!("{error:?}"), "cannot list (Denied); hint: ask");
    }

    #[test]
    fn a_missing_local_file_is_not_a_missing_object() {
        let error = Error::io("read", Path::new("/a"), io::ErrorKind::NotFound);
        assert_eq!(error.kind(), ErrorKind::Io);
    }
}
