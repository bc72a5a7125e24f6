//! A node other than node 0 answers node 0's call, and waits to be admitted.

use ckptsync_core::{Error, ErrorKind, Result};
use tokio::time::{Instant, sleep};

use super::keys::{self, Hello};
use super::messages::{Call, Decision, Host};
use super::{IDLE_POLL, Member, NodeConfig};
use crate::Store;

impl Store {
    /// Waits until node 0 admits this process. `host` names this machine in errors. `can_see_token`
    /// is given node 0's token, and returns whether this node shares node 0's DIR.
    pub async fn join(
        &self,
        config: NodeConfig,
        host: &str,
        can_see_token: impl Fn(u64) -> bool + Send + Sync,
    ) -> Result<Member> {
        self.check_supports_nodes()?;
        // A missing bucket must not be mistaken for a node 0 that is late.
        self.remote().sample(1).await?;
        let nonce = u64::from(self.random()) << 32 | u64::from(self.random());
        let mut deadline = Instant::now() + config.join_timeout;
        let mut answered = None;
        // The store may still hold the call of a node 0 that died long ago. Only a change to the
        // call shows that node 0 is alive.
        let mut first_seen = None;
        loop {
            let call: Option<Call> = self.read_if_there(&keys::call()).await?;
            let state = call.as_ref().map(|it| (it.attempt, it.decision.is_some()));
            let is_alive = *first_seen.get_or_insert(state) != state;
            if let Some(call) = &call {
                let hello = answered.filter(|(attempt, _)| *attempt == call.attempt);
                match (&call.decision, hello) {
                    (None, None) => {
                        let hello = Hello {
                            rank: config.rank,
                            count: config.count,
                            nonce,
                            shares_dir: can_see_token(call.dir_token),
                        };
                        let (key, host) = (call.attempt.hello(hello), host.to_owned());
                        self.write_message(&key, &Host { host }).await?;
                        answered = Some((call.attempt, hello));
                        // Node 0 knows who is missing, so let it time out first and report that.
                        deadline = Instant::now() + config.join_timeout + IDLE_POLL * 4;
                    }
                    (Some(Decision::Admitted { nonces, silence }), Some((attempt, hello)))
                        if nonces.contains(&nonce) =>
                    {
                        return Ok(Member::new(
                            self,
                            config,
                            attempt,
                            hello.shares_dir,
                            *silence,
                        ));
                    }
                    (Some(Decision::Refused(failure)), _) if is_alive => {
                        return Err(failure.clone().into());
                    }
                    _ => {}
                }
            }
            if Instant::now() >= deadline {
                return Err(never_admitted(config, call));
            }
            sleep(IDLE_POLL).await;
        }
    }
}

fn never_admitted(config: NodeConfig, last: Option<Call>) -> Error {
    let NodeConfig { rank, count, .. } = config;
    let message = format!(
        "node 0 did not arrive and admit node {rank} within {} s",
        config.join_timeout.as_secs_f64()
    );
    let hint = match last.map(|call| (call.count, call.decision)) {
        Some((_, Some(Decision::Refused(failure)))) => {
            format!("the last node 0 here gave up: {}", Error::from(failure))
        }
        Some((theirs, Some(_))) if theirs != count => {
            format!(
                "the last node 0 here started with {theirs} nodes, but this node expects {count}"
            )
        }
        Some((_, Some(_))) => format!(
            "the last node 0 here started with another process as node {rank}: either that rank is \
             taken twice, or this node was started again and the others were not"
        ),
        _ => "start every node with the same URI; --node-wait sets this time".to_owned(),
    };
    Error::new(ErrorKind::Other, message).with_hint(hint)
}
