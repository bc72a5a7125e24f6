//! A signal does not say whether it was sent to us alone, or to the trainer as well: by a terminal,
//! by `kill` to the process group, or by a scheduler to every process of the job. So an idle shell
//! stands beside the trainer, and reports the signals that reach it.

use std::collections::HashMap;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::ChildStdout;
use tokio::time::{Instant, timeout};

use crate::Signal;
use crate::child::{ClaimedChild, helper_shell};

/// An older report is of a signal that never came to us.
const MAX_REPORT_AGE: Duration = Duration::from_secs(1);

/// A shell that takes longer to answer has been stopped.
const TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub(crate) struct SignalProbe {
    shell: ClaimedChild,
    reports: Lines<BufReader<ChildStdout>>,
    seen: HashMap<Signal, Instant>,
}

impl SignalProbe {
    pub(crate) async fn start() -> Option<Self> {
        let trap = |name| format!("trap 'echo {name}; woken=1' {name}\n");
        let traps = Signal::FORWARDED.map(Signal::name).map(trap).concat();
        // `read` fails at a signal as it does at the end of its input.
        let echo =
            r#"while woken=; do if read _; then echo; elif [ -z "$woken" ]; then exit; fi; done"#;
        let mut shell =
            ClaimedChild::spawn(helper_shell(&(traps + echo)).stdout(Stdio::piped())).ok()?;
        let mut probe = Self {
            reports: BufReader::new(shell.stdout.take()?).lines(),
            shell,
            seen: HashMap::new(),
        };
        probe.catch_up().await?;
        Some(probe)
    }

    /// Notes the time of each report as it comes. It never returns, and may be cancelled.
    pub(crate) async fn listen<T>(&mut self) -> T {
        while self.read_to_echo().await.is_some() {}
        std::future::pending().await
    }

    /// Whether the signal that came to us at `time` came to the shell too. `None` if it is gone.
    pub(crate) async fn saw(&mut self, signal: Signal, time: Instant) -> Option<bool> {
        self.catch_up().await?;
        let seen = self.seen.remove(&signal);
        Some(seen.is_some_and(|seen| seen + MAX_REPORT_AGE >= time))
    }

    /// The shell runs its traps before it echoes, so this leaves no report outstanding.
    async fn catch_up(&mut self) -> Option<()> {
        self.shell.stdin.as_mut()?.write_all(b"\n").await.ok()?;
        timeout(TIMEOUT, self.read_to_echo()).await.ok()?
    }

    async fn read_to_echo(&mut self) -> Option<()> {
        loop {
            let line = self.reports.next_line().await.ok()??;
            match Signal::FORWARDED
                .iter()
                .find(|signal| signal.name() == line)
            {
                Some(&signal) => self.seen.insert(signal, Instant::now()),
                None => return Some(()),
            };
        }
    }
}
