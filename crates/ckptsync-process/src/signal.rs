//! The signals that ckptsync knows.

use std::fmt;
use std::mem::MaybeUninit;

use rustix::process::Signal as Raw;

/// A signal that ckptsync receives or sends. It displays as `SIGTERM`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Signal {
    /// A request to end, as from a scheduler.
    Term,
    /// Ctrl-C.
    Int,
    /// The terminal has been closed.
    Hup,
    /// Often a scheduler's warning that time is running out.
    Usr1,
    /// Used in the same way as [`Self::Usr1`].
    Usr2,
    /// Ends a process at once. We send it, but cannot receive it.
    Kill,
}

impl Signal {
    pub(crate) const FORWARDED: [Self; 5] =
        [Self::Term, Self::Int, Self::Hup, Self::Usr1, Self::Usr2];

    /// The exit status of a process that this signal has killed, which is 128 plus its number.
    pub fn exit_status(self) -> u8 {
        128 + self.raw().as_raw() as u8
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Term => "TERM",
            Self::Int => "INT",
            Self::Hup => "HUP",
            Self::Usr1 => "USR1",
            Self::Usr2 => "USR2",
            Self::Kill => "KILL",
        }
    }

    pub(crate) fn raw(self) -> Raw {
        match self {
            Self::Term => Raw::TERM,
            Self::Int => Raw::INT,
            Self::Hup => Raw::HUP,
            Self::Usr1 => Raw::USR1,
            Self::Usr2 => Raw::USR2,
            Self::Kill => Raw::KILL,
        }
    }

    /// Whether this process ignores it, as `nohup` arranges for HUP.
    #[allow(unsafe_code)]
    pub(crate) fn is_ignored(self) -> bool {
        let mut action = MaybeUninit::<libc::sigaction>::zeroed();
        // SAFETY: without a new action the call only fills in `action`, for which all zeros is a
        // valid value too.
        let action = unsafe {
            libc::sigaction(self.raw().as_raw(), std::ptr::null(), action.as_mut_ptr());
            action.assume_init()
        };
        action.sa_sigaction == libc::SIG_IGN
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "SIG{}", self.name())
    }
}
