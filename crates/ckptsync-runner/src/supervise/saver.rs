//! Asks the trainer to save after a notice or by the clock, and holds a signal back until it has.

use std::future::pending;
use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Result};
use ckptsync_process::{Received, Signal, Trainer};
use ckptsync_store::display;
use tokio::process::Command;
use tokio::time::{Instant, sleep};

use super::requests::Requests;
use crate::events;
use crate::options::POLL_INTERVAL;
use crate::pipeline::Pipeline;
use crate::preempt::{Hook, Notice, Notices, SaveOptions};

/// A known deadline calls for a save this long before it, plus the time that an upload takes.
const MARGIN: Duration = Duration::from_secs(120);
/// If no checkpoint has come by this time, a trainer that has not loaded the hook is reported anyway.
const HOOK_LOADS_WITHIN: Duration = Duration::from_mins(5);

/// A node other than node 0 may see nothing of the save that `--save-signal` asks for.
const LONGEST_BLIND_WAIT: Duration = Duration::from_secs(60);

pub(crate) struct Saver {
    is_leader: bool,
    started: Instant,
    options: SaveOptions,
    /// The shortest warning that the machine can expect, and what gives it.
    window: Option<(Duration, String)>,
    hook: Option<Hook>,
    notices: Notices,
    /// The signals that the trainer gets once it has saved.
    held: Vec<Received>,
    /// How many saves have finished in DIR, now and at the last request.
    saves: u64,
    saves_at_request: u64,
    /// The start of the trainer, or its last save or request if that is later.
    quiet_since: Instant,
    /// Whether it has yet to show that it has loaded the hook.
    awaits_hook: bool,
}

impl Saver {
    /// `grace` is the value of `--grace`.
    pub fn new(mut options: SaveOptions, is_leader: bool, grace: Option<Duration>) -> Result<Self> {
        if options.every.is_some() && options.signal == Some(Signal::Term) {
            let message = "cannot use --save-every with --save-signal TERM, which ends the trainer";
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let needs_hook =
            (options.on_preemption || options.every.is_some()) && options.signal.is_none();
        // The hook's ranks agree among themselves, so one node's clock serves them all.
        options.every.take_if(|_| needs_hook && !is_leader);
        let cloud = options.cloud.filter(|_| options.on_preemption);
        let windows = [
            cloud.map(|it| (it.lead(), format!("a notice from {it}"))),
            grace.map(|it| (it, "--grace".to_owned())),
        ];
        if let Some(cloud) = cloud {
            tracing::info!("watching for notices from {cloud}");
        }
        Ok(Self {
            is_leader,
            started: Instant::now(),
            options,
            window: windows
                .into_iter()
                .flatten()
                .filter(|_| options.on_preemption)
                .min(),
            hook: needs_hook.then(Hook::create).transpose()?,
            notices: match options.on_preemption {
                true => Notices::watch(cloud)?,
                false => Notices::default(),
            },
            held: Vec::new(),
            saves: 0,
            saves_at_request: 0,
            quiet_since: Instant::now(),
            awaits_hook: needs_hook,
        })
    }

    /// Call it before each start of the trainer.
    pub fn prepare(&mut self, command: &mut Command, pipeline: &Pipeline) {
        if let Some(hook) = &self.hook {
            hook.install(command, self.options.on_preemption);
        }
        (self.saves, self.quiet_since) = (pipeline.saves(), Instant::now());
        self.started = Instant::now();
        self.held.clear();
    }

    /// Returns when it is time to call [`Self::act`].
    pub async fn tick(&self) {
        match self.options.on_preemption || self.options.every.is_some() {
            true => sleep(POLL_INTERVAL).await,
            false => pending().await,
        }
    }

    pub fn act(&mut self, trainer: &Trainer, pipeline: &Pipeline, requests: &mut Requests) {
        let trainers = self.hook.as_ref().map(Hook::trainers).unwrap_or_default();
        if let Some(step) = trainers.iter().filter_map(|it| it.step).max() {
            pipeline.note_step(step);
        }
        self.awaits_hook &= trainers.is_empty();
        let has_saved = std::mem::replace(&mut self.saves, pipeline.saves()) != self.saves;
        if self.awaits_hook && (has_saved || self.started.elapsed() > HOOK_LOADS_WITHIN) {
            self.awaits_hook = false;
            events::failure(
                "no trainer has loaded the hook that makes it save on request; it works with Hugging \
                 Face's Trainer, Lightning and `ckptsync.should_save()`, and others need --save-signal",
            );
        }
        if has_saved {
            self.quiet_since = Instant::now();
        }
        let is_answered = match self.hook {
            Some(_) => trainers.iter().all(|it| it.has_answered),
            None => {
                self.saves != self.saves_at_request
                    || (!self.is_leader && self.quiet_since.elapsed() > LONGEST_BLIND_WAIT)
            }
        };
        if is_answered && !self.held.is_empty() {
            self.release(trainer);
        }

        let upload = pipeline.role.upload_time().unwrap_or_default();
        if let Some((window, cause)) = self.window.take_if(|(window, _)| upload > *window) {
            events::failure(format_args!(
                "a checkpoint takes {} to store, but {cause} leaves only {}; the one that is saved on \
                 preemption may be lost",
                display::span(upload),
                display::span(window)
            ));
        }
        if requests.cause().is_some() {
            return;
        }
        if let Some(notice) = self.notices.next(MARGIN + upload) {
            self.on_notice(&notice, trainer, pipeline, requests);
        } else if self
            .options
            .every
            .is_some_and(|it| self.quiet_since.elapsed() >= it)
        {
            self.request_save(trainer);
        }
    }

    /// Passes a signal on to the trainer, or first has it save.
    pub fn forward(&mut self, received: Received, trainer: &Trainer, pipeline: &Pipeline) {
        let signal = received.signal;
        let is_warning = self.options.on_preemption
            && (signal == Signal::Term
                || (signal == Signal::Usr1 && std::env::var_os("SLURM_JOB_ID").is_some()));
        let is_repeated = self.held.iter().any(|it| it.signal == signal);
        let can_save = self
            .hook
            .as_ref()
            .is_none_or(|it| !it.trainers().is_empty());
        self.held.push(received);
        if is_warning && !is_repeated {
            let is_held = can_save && self.options.signal != Some(signal);
            if is_held {
                self.request_save(trainer);
            }
            let action = if is_held {
                "the trainer gets it once it has saved"
            } else {
                "passing it on"
            };
            let message = format_args!("taking {signal} as a notice: {action}");
            pipeline.note_notice("signal", &signal.to_string(), None, message);
            if is_held {
                return;
            }
        } else if !matches!(signal, Signal::Term | Signal::Int) && !is_repeated {
            self.held.pop();
            return trainer.forward(received);
        }
        self.release(trainer);
    }

    /// Stops holding signals back, here and in the hook.
    pub fn release(&mut self, trainer: &Trainer) {
        self.hook.iter().for_each(|it| it.set_passing(true));
        self.held.drain(..).for_each(|it| trainer.forward(it));
    }

    fn on_notice(
        &mut self,
        notice: &Notice,
        trainer: &Trainer,
        pipeline: &Pipeline,
        requests: &mut Requests,
    ) {
        let (source, kind, left) = (notice.source, &notice.kind, notice.time_left());
        let margin = MARGIN + pipeline.role.upload_time().unwrap_or_default();
        let is_near = left.is_some_and(|it| it <= 2 * margin);
        // This signal ends the trainer, so it waits until the machine is really about to go.
        let ends_trainer = self.options.signal == Some(Signal::Term);
        let asks = is_near || !ends_trainer;
        let when = left.filter(|it| !it.is_zero());
        let when = when
            .map(|it| format!(" in {}", display::span(it)))
            .unwrap_or_default();
        let action = if asks {
            "asking the trainer to save"
        } else {
            "the trainer goes on for now"
        };
        let message = format_args!("notice from {source}: {kind:.40}{when}; {action}");
        pipeline.note_notice(source, kind, left, message);
        if is_near {
            pipeline.control.hurry();
        }
        if asks && ends_trainer {
            requests.stop_for_notice();
        }
        if asks {
            self.request_save(trainer);
        }
    }

    fn request_save(&mut self, trainer: &Trainer) {
        (self.saves_at_request, self.quiet_since) = (self.saves, Instant::now());
        match (&mut self.hook, self.options.signal) {
            (Some(hook), _) => hook.request_save(self.options.on_preemption),
            (None, Some(signal)) => trainer.signal(signal),
            (None, None) => {}
        }
    }
}
