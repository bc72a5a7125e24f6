//! A signal does not say whether it was sent to us alone or to the trainer as well, as it is by a
//! terminal, by a `kill` of the process group, or by a scheduler that signals every process of the
//! job. To find out, we run an idle shell next to the trainer, which reports the signals that reach
//! it.

use std::collections::HashMap;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::ChildStdout;
use tokio::time::{Instant, timeout};

use crate::Signal;
use crate::child::{ClaimedChild, helper_shell};

/// A report that is older than this is of an earlier signal, which was not sent to us.
const MAX_REPORT_AGE: Duration = Duration::from_secs(1);

/// If the shell takes longer than this to answer, it has probably been stopped.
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
        // `read` fails both when a signal arrives and at the end of its input. `woken` tells them
        // apart.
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

    /// Records the time of each report as it arrives. It never returns, and may be cancelled.
    pub(crate) async fn listen<T>(&mut self) -> T {
        while self.read_to_echo().await.is_some() {}
        std::future::pending().await
    }

    /// Whether the signal that we received at `time` also reached the shell. `None` if the shell
    /// does not answer.
    pub(crate) async fn saw(&mut self, signal: Signal, time: Instant) -> Option<bool> {
        self.catch_up().await?;
        let seen = self.seen.remove(&signal);
        Some(seen.is_some_and(|seen| seen + MAX_REPORT_AGE >= time))
    }

    /// Reads all outstanding reports. The shell runs its traps before it echoes our empty line, so
    /// none can come after the echo.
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

#[cfg(test)]
mod tests {
    use rustix::process::kill_process;

    use super::*;

    /// Signals only the shell. Returns whether the same signal, if we receive it `delay` later, is
    /// taken to have reached the trainer too, in which case it would not be forwarded.
    async fn counts_as_shared_after(delay: Duration) -> bool {
        let mut probe = SignalProbe::start().await.unwrap();
        kill_process(probe.shell.pid(), Signal::Usr2.raw()).unwrap();
        let reported = async {
            while probe.seen.is_empty() {
                probe.catch_up().await.unwrap();
            }
        };
        timeout(Duration::from_mins(1), reported).await.unwrap();
        let received = probe.seen[&Signal::Usr2] + delay;
        probe.saw(Signal::Usr2, received).await.unwrap()
    }

    #[tokio::test]
    async fn a_signal_that_came_only_to_our_children_does_not_swallow_a_later_one() {
        assert!(counts_as_shared_after(Duration::from_millis(100)).await);
        assert!(!counts_as_shared_after(Duration::from_secs(3)).await);
    }
}
