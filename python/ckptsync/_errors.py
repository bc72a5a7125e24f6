"""The exceptions, one for each kind of failure that a caller can act on."""

from __future__ import annotations


class Error(Exception):
    """Anything that ckptsync could not do. `hint` says what may help, and is part of the text."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(f"{message}\nhint: {hint}" if hint else message)
        self.hint = hint


class NotFoundError(Error, LookupError):
    """There is no such checkpoint, file or tensor, or it has been pruned."""


class InvalidError(Error, ValueError):
    """An argument, a URI or a setting is wrong."""


class DeniedError(Error):
    """Credentials are missing or wrong, or do not allow this."""


class UnsupportedError(Error):
    """The store's backend cannot do this."""


class UnavailableError(Error):
    """The store has not answered, in spite of retries. The same call may work later."""


class DamagedError(Error):
    """Stored bytes are missing, or differ from those that were saved."""


class TooNewError(Error):
    """A later version of ckptsync has written the store."""


def of_kind(kind: str, message: str, hint: str | None) -> Error:
    """The exception for an error of the Rust library."""
    classes = {it.__name__: it for it in Error.__subclasses__() if it.__module__ == "ckptsync"}
    return classes.get(f"{kind}Error", Error)(message, hint)


# A traceback then shows the names that a caller can catch.
for _class in [Error, *Error.__subclasses__()]:
    _class.__module__ = "ckptsync"
