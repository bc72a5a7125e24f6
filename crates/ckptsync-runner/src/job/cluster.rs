//! The tasks of a TensorFlow cluster, and the variables that tell a command of them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;
use std::str::FromStr;

use ckptsync_core::text_file::read_json;
use ckptsync_core::{Error, ErrorKind, Result};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::json;

const CHIEF: &str = "chief";
const WORKER: &str = "worker";
const FILE_LIMIT: u64 = 1 << 20;
/// Linux refuses to start a command with a variable of 128 KiB or more.
const VARIABLE_LIMIT: usize = 127 << 10;
const FORM: &str = r#"write it as {"chief": ["h0:2222"], "worker": ["h1:2222", "h2:2222"]}"#;

/// The addresses of a TensorFlow cluster's tasks, by job. It has exactly one `chief`.
///
/// A command that is given one gets these variables, each of at most 127 KiB:
///
/// | Variable | Value |
/// |---|---|
/// | `TF_CLUSTER` | `{"chief":["h0:2222"],"worker":["h1:2222","h2:2222"]}` |
/// | `TF_WORKERS` | `["/job:worker/task:0","/job:worker/task:1"]` |
/// | `TF_CHIEF_SERVER` | `grpc://h0:2222` |
/// | `TF_CONFIG` | `{"cluster":…,"task":{"index":1,"type":"worker"}}`, only [with a task](Self::with_task) |
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cluster {
    jobs: BTreeMap<String, Vec<String>>,
    task: Option<(String, usize)>,
}

impl Cluster {
    /// A cluster of these jobs, each with the `host:port` of its tasks in order.
    pub fn new(
        jobs: impl IntoIterator<Item = (impl Into<String>, impl IntoIterator<Item: Into<String>>)>,
    ) -> Result<Self> {
        let jobs = jobs
            .into_iter()
            .map(|(job, tasks)| (job.into(), tasks.into_iter().map(Into::into).collect()));
        Self::checked(jobs.collect(), "the cluster")
    }

    /// Reads a JSON file of at most 1 MiB, in the form of `TF_CLUSTER`.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let Jobs(jobs) = read_json(path, FILE_LIMIT).map_err(|error| match error.kind() {
            ErrorKind::Invalid => error.with_hint(FORM),
            _ => error,
        })?;
        Self::checked(jobs, &path.display().to_string())
    }

    /// Says which task the command is, counting from 0. It must be one of the cluster's.
    pub fn with_task(mut self, job: &str, index: usize) -> Result<Self> {
        if index >= self.tasks(job).len() {
            let known = self.jobs.iter().filter_map(|(job, tasks)| {
                Some(match tasks.len().checked_sub(1)? {
                    0 => format!("{job}:0"),
                    last => format!("{job}:0 to {job}:{last}"),
                })
            });
            let known = known.collect::<Vec<_>>().join(", ");
            let message = format!("the cluster has no task {job}:{index}");
            return Err(
                Error::new(ErrorKind::Invalid, message).with_hint(format!("it has {known}"))
            );
        }
        self.task = Some((job.to_owned(), index));
        Ok(self)
    }

    pub(crate) fn variables(&self) -> Vec<(&'static str, String)> {
        let workers = (0..self.tasks(WORKER).len()).map(|n| format!("/job:{WORKER}/task:{n}"));
        let mut variables = vec![
            ("TF_CLUSTER", json!(self.jobs).to_string()),
            ("TF_WORKERS", json!(workers.collect::<Vec<_>>()).to_string()),
            (
                "TF_CHIEF_SERVER",
                format!("grpc://{}", self.tasks(CHIEF).concat()),
            ),
        ];
        if let Some((job, index)) = &self.task {
            let config = json!({"cluster": self.jobs, "task": {"type": job, "index": index}});
            variables.push(("TF_CONFIG", config.to_string()));
        }
        variables
    }

    fn tasks(&self, job: &str) -> &[String] {
        self.jobs.get(job).map_or(&[], Vec::as_slice)
    }

    fn checked(jobs: Vec<(String, Vec<String>)>, origin: &str) -> Result<Self> {
        let mut names = BTreeSet::new();
        if let Some((job, _)) = jobs.iter().find(|(job, _)| !names.insert(job)) {
            return Err(invalid(origin, format!("it names the job {job:?} twice")));
        }
        let cluster = Self {
            jobs: jobs.into_iter().collect(),
            task: None,
        };
        match cluster.fault() {
            Some(fault) => Err(invalid(origin, fault)),
            None => Ok(cluster),
        }
    }

    fn fault(&self) -> Option<String> {
        if let Some(job) = self.jobs.keys().find(|job| !is_job_name(job)) {
            return Some(format!(
                "the job {job:?} must begin with a letter, and have only letters, digits and `_`"
            ));
        }
        if let Some(address) = self.jobs.values().flatten().find(|text| !is_address(text)) {
            return Some(format!("the address {address:?} is not host:port"));
        }
        match self.tasks(CHIEF).len() {
            0 => return Some("it has no chief".to_owned()),
            1 => {}
            chiefs => return Some(format!("it has {chiefs} chiefs, and needs exactly one")),
        }
        let mut variables = self.variables().into_iter();
        let (name, _) = variables.find(|(_, value)| value.len() > VARIABLE_LIMIT)?;
        Some(format!(
            "{name} would have more than {VARIABLE_LIMIT} bytes"
        ))
    }
}

/// Reads JSON in the form of `TF_CLUSTER`.
impl FromStr for Cluster {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Jobs(jobs) = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|cause| invalid("the cluster", cause.to_string()))?;
        Self::checked(jobs, "the cluster")
    }
}

fn invalid(origin: &str, reason: String) -> Error {
    Error::new(ErrorKind::Invalid, format!("cannot use {origin}: {reason}")).with_hint(FORM)
}

fn is_job_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text
            .chars()
            .all(|next| next.is_ascii_alphanumeric() || next == '_')
}

fn is_address(text: &str) -> bool {
    let (host, port) = text.rsplit_once(':').unwrap_or_default();
    let is_plain = |next: char| next.is_ascii_alphanumeric() || "-._:[]%".contains(next);
    !host.is_empty() && text.chars().all(is_plain) && port.parse::<u16>().is_ok()
}

/// A JSON object's entries as written. A map would hide the first of two `chief` keys.
struct Jobs(Vec<(String, Vec<String>)>);

impl<'de> Deserialize<'de> for Jobs {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Jobs {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object with a list of addresses for each job")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(entry) = entries.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}
