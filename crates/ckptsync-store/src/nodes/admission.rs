//! Node 0 waits until exactly one live process has joined for each other rank, and then admits
//! them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Result};
use tokio::time::{Instant, sleep};

use super::keys::{self, Attempt, Hello};
use super::messages::{Call, Decision, Host};
use super::{Coordinator, IDLE_POLL, NodeConfig, name_nodes};
use crate::{Store, Writer};

/// A call stays open at least this long, so that every node that was waiting answers it.
const SHORTEST_CALL: Duration = Duration::from_millis(1500);
const LIST_EVERY: Duration = Duration::from_millis(500);
const REMIND_EVERY: Duration = Duration::from_secs(30);
const ONE_PER_NODE: &str =
    "start one ckptsync per node, outside the launcher that starts one process per GPU";

struct Admission<'a> {
    store: &'a Store,
    config: NodeConfig,
    host: &'a str,
    call: Call,
}

impl Writer {
    /// Waits for the other nodes, and from then on commits their files too. `host` names this
    /// machine in errors. A node that can see `dir_token` reports that it shares DIR.
    pub async fn wait_for_nodes(
        &mut self,
        config: NodeConfig,
        host: &str,
        dir_token: u64,
    ) -> Result<()> {
        let (store, epoch) = (&self.store, self.epoch);
        store.check_supports_nodes()?;
        let mut admission = Admission {
            store,
            config,
            host,
            call: Call {
                attempt: Attempt { epoch, nonce: 0 },
                count: config.count,
                dir_token,
                decision: None,
            },
        };
        let hellos = admission.wait_for_hellos().await;
        admission.call.decision = Some(match &hellos {
            Ok(hellos) => Decision::Admitted {
                nonces: hellos.iter().map(|hello| hello.nonce).collect(),
                silence: config.silence_timeout,
            },
            Err(error) => Decision::Refused(error.into()),
        });
        // We must not overwrite the call of the node 0 that replaced us.
        let is_replaced = matches!(&hellos, Err(error) if error.kind() == ErrorKind::Replaced);
        let written = match is_replaced {
            true => Ok(()),
            false => store.write_message(&keys::call(), &admission.call).await,
        };
        let with_own_dir = hellos?.into_iter().filter(|hello| !hello.shares_dir);
        let members = with_own_dir.map(|hello| hello.rank).collect();
        written?;
        self.coordinator = Some(Coordinator::new(store, config, admission.call, members));
        Ok(())
    }
}

impl Admission<'_> {
    /// Returns the other nodes' hellos, in order from rank 1.
    async fn wait_for_hellos(&mut self) -> Result<Vec<Hello>> {
        let started = Instant::now();
        let (mut opened, mut reminded) = (self.open().await?, started);
        let mut duplicate_ranks = BTreeSet::new();
        loop {
            sleep(LIST_EVERY).await;
            self.reassert_call().await?;
            let keys = self.store.keys_in(&self.call.attempt.hellos()).await?;
            let mut by_rank: BTreeMap<u32, Vec<Hello>> = BTreeMap::new();
            for hello in keys.iter().filter_map(Hello::parse) {
                self.check(hello).await?;
                by_rank.entry(hello.rank).or_default().push(hello);
            }
            // A restarted node also leaves two hellos. Unlike two nodes with the same rank, it
            // answers a new call only once.
            if let Some((&rank, duplicates)) = by_rank.iter().find(|(_, hellos)| hellos.len() > 1) {
                if duplicate_ranks.contains(&rank) {
                    let hosts = [
                        self.host_of(duplicates[0]).await,
                        self.host_of(duplicates[1]).await,
                    ];
                    return Err(duplicate_rank(rank, &hosts[0], &hosts[1]));
                }
                duplicate_ranks = BTreeSet::from([rank]);
                opened = self.open().await?;
                continue;
            }
            let missing = (1..self.config.count).filter(|rank| !by_rank.contains_key(rank));
            let missing: Vec<_> = missing.collect();
            if missing.is_empty() && opened.elapsed() >= SHORTEST_CALL {
                return Ok(by_rank.into_values().flatten().collect());
            }
            if !missing.is_empty() && started.elapsed() >= self.config.join_timeout + IDLE_POLL {
                return Err(self.timed_out(missing));
            }
            if !missing.is_empty() && reminded.elapsed() >= REMIND_EVERY {
                reminded = Instant::now();
                tracing::info!("still waiting for {}", name_nodes(missing));
            }
        }
    }

    async fn open(&mut self) -> Result<Instant> {
        self.call.attempt.nonce = self.store.random();
        self.store.write_message(&keys::call(), &self.call).await?;
        Ok(Instant::now())
    }

    /// Writes the call again if a delayed earlier write has overwritten it. Fails if a later node 0
    /// has written its own.
    async fn reassert_call(&self) -> Result<()> {
        match self.store.read_if_there::<Call>(&keys::call()).await? {
            Some(call) if call.attempt == self.call.attempt => Ok(()),
            Some(call) if call.attempt.epoch > self.call.attempt.epoch => {
                let hello = Hello {
                    rank: 0,
                    count: self.config.count,
                    nonce: 0,
                    shares_dir: false,
                };
                let host = self.host.to_owned();
                let key = call.attempt.hello(hello);
                self.store.write_message(&key, &Host { host }).await?;
                let message = "rank 0 is taken twice: another node 0 has started on this store";
                Err(Error::new(ErrorKind::Replaced, message).with_hint(ONE_PER_NODE))
            }
            _ => self.store.write_message(&keys::call(), &self.call).await,
        }
    }

    async fn check(&self, hello: Hello) -> Result<()> {
        let (Hello { rank, count, .. }, ours) = (hello, self.config.count);
        if rank == 0 {
            return Err(duplicate_rank(0, self.host, &self.host_of(hello).await));
        }
        if count != ours || rank >= ours {
            let message = format!(
                "the nodes disagree on their number: node 0 ({}) counts {ours}, and node {rank} \
                 ({}) counts {count}",
                self.host,
                self.host_of(hello).await
            );
            return Err(Error::new(ErrorKind::Invalid, message)
                .with_hint("give every node the same --nodes, and each job its own URI"));
        }
        Ok(())
    }

    async fn host_of(&self, hello: Hello) -> String {
        match self
            .store
            .read_if_there(&self.call.attempt.hello(hello))
            .await
        {
            Ok(Some(Host { host })) => host,
            _ => "an unknown host".to_owned(),
        }
    }

    fn timed_out(&self, missing: Vec<u32>) -> Error {
        let message = format!(
            "{} of {} did not arrive within {} s",
            name_nodes(missing),
            self.config.count,
            self.config.join_timeout.as_secs_f64()
        );
        Error::new(ErrorKind::Other, message)
            .with_hint("start every node with the same URI; --node-wait sets this time")
    }
}

fn duplicate_rank(rank: u32, one: &str, other: &str) -> Error {
    let message = format!("rank {rank} is taken twice, on {one} and on {other}");
    Error::new(ErrorKind::Invalid, message).with_hint(ONE_PER_NODE)
}
