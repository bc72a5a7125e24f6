//! The flags that make the trainer save.

use std::time::Duration;

use ckptsync_process::Signal;
use ckptsync_runner::{Cloud, SaveOptions};
use clap::{Args, ValueEnum};

use crate::values;

#[derive(Debug, Args)]
#[command(next_help_heading = "Making the trainer save")]
pub(crate) struct SavingOptions {
    /// Make the trainer save when the cloud, Slurm or SIGTERM warns that the machine will go away.
    /// Unchanged Hugging Face and Lightning scripts do; others need --save-signal
    #[arg(long)]
    save_on_preemption: bool,

    /// Make the trainer save whenever its last save is this old
    #[arg(long, value_name = "TIME", value_parser = values::positive_duration)]
    save_every: Option<Duration>,

    /// Ask for those saves with this signal: TERM, USR1, USR2 or HUP
    #[arg(long, value_name = "SIGNAL", value_parser = signal)]
    save_signal: Option<Signal>,

    /// Watch for the notices of this cloud [default: the one that the machine's firmware names]
    #[arg(long, value_enum, ignore_case = true)]
    cloud: Option<CloudChoice>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum CloudChoice {
    Aws,
    Gcp,
    Azure,
    None,
}

impl SavingOptions {
    /// A signal that nothing else would send is meant for preemptions.
    pub(crate) fn resolve(&self) -> SaveOptions {
        SaveOptions {
            on_preemption: self.save_on_preemption
                || (self.save_signal.is_some() && self.save_every.is_none()),
            every: self.save_every,
            signal: self.save_signal,
            cloud: match self.cloud {
                Some(CloudChoice::Aws) => Some(Cloud::Aws),
                Some(CloudChoice::Gcp) => Some(Cloud::Gcp),
                Some(CloudChoice::Azure) => Some(Cloud::Azure),
                Some(CloudChoice::None) => None,
                None => Cloud::detect(),
            },
        }
    }
}

fn signal(text: &str) -> Result<Signal, String> {
    let name = text.trim().to_uppercase();
    let is_meant = |it: &Signal| [format!("SIG{name}"), name.clone()].contains(&it.to_string());
    let signals = [Signal::Term, Signal::Usr1, Signal::Usr2, Signal::Hup];
    let found = signals.into_iter().find(is_meant);
    found.ok_or_else(|| "give TERM, USR1, USR2 or HUP".to_owned())
}
