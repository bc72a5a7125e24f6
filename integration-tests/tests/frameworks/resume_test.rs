//! Train, lose the machine, run the same command again, and compare with an uninterrupted run.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use integration_tests::{Finished, Job, Listed, Machine, Minio, Run, digests, first_step, tools};
use rustix::process::Signal;

/// The scripts save every 10 of their 40 steps, and are paused before this step.
pub const PAUSED_STEP: u64 = 25;

/// A script that writes to `out`, and the results that are expected of it.
pub struct ResumeTest<'a> {
    /// A program such as `python`, and its arguments. `.py` files are relative to the checkout.
    pub command: &'a [&'a str],
    /// The options of `ckptsync run`.
    pub options: &'a [&'a str],
    pub loss: MachineLoss<'a>,
    pub resumes_from: u64,
    /// The files in `out` that the script writes after its last checkpoint.
    pub final_model: &'a [&'a str],
}

/// How the machine is lost, while the script is paused before [`PAUSED_STEP`].
pub enum MachineLoss<'a> {
    /// Every process gets SIGKILL, once the store has the current contents of these files in `out`.
    KilledAfterStoring(&'a [&'a str]),
    /// ckptsync gets SIGTERM, and has time to exit.
    Preempted,
}

/// The results of a test, for further checks.
pub struct Outcome {
    pub resumed: Finished,
    /// What the store holds at the end, oldest first.
    pub kept: Vec<Listed>,
    /// A third machine, with the newest checkpoint restored to `out`.
    pub reader: Machine,
}

impl ResumeTest<'_> {
    pub fn run(&self) -> Outcome {
        let minio = Minio::start();
        let uri = minio.uri("run");
        let machine = training_machine().connected_to(&minio);
        let command = || {
            let mut command = machine.ckptsync(["run", "out", &uri]);
            command.args(self.options).arg("--").args(self.words());
            command
        };

        let job = start_and_hold(command());
        let lost = match self.loss {
            MachineLoss::KilledAfterStoring(paths) => {
                wait_until_stored(&job, &machine, paths, &minio, &uri);
                job.kill()
            }
            MachineLoss::Preempted => {
                job.signal(Signal::TERM);
                job.wait().assert_success()
            }
        };
        println!("=== the lost run: {lost}");
        assert_eq!(first_step(&lost.stdout), Some(0));

        // The disk is emptied but keeps its path, because frameworks record paths in checkpoints.
        fs::remove_dir_all(machine.path("")).unwrap();
        fs::create_dir(machine.path("")).unwrap();
        let resumed = command().succeeds();
        println!("=== the resumed run: {resumed}");
        // A run from step 0 would end on the same weights too.
        assert_eq!(first_step(&resumed.stdout), Some(self.resumes_from));
        assert_eq!(final_weights(&resumed), self.uninterrupted_weights());

        let reader = restored(&minio, &uri, &[]);
        let (written, stored) = (files(&machine), files(&reader));
        for &file in self.final_model {
            assert_eq!(stored.get(file), Some(&written[file]), "{file}");
        }
        reader.ckptsync(["verify", &uri]).succeeds();
        Outcome {
            resumed,
            kept: reader.checkpoints(&uri),
            reader,
        }
    }

    fn words(&self) -> Vec<PathBuf> {
        let args = self.command[1..]
            .iter()
            .map(|arg| match arg.ends_with(".py") {
                true => tools::in_checkout(arg),
                false => arg.into(),
            });
        let program = tools::framework_program(self.command[0]);
        std::iter::once(program).chain(args).collect()
    }

    fn uninterrupted_weights(&self) -> String {
        let (machine, words) = (training_machine(), self.words());
        final_weights(&machine.command(&words[0]).args(&words[1..]).succeeds())
    }
}

impl Outcome {
    pub fn kept_names(&self) -> Vec<&str> {
        self.kept.iter().map(|kept| kept.name.as_str()).collect()
    }
}

pub fn training_machine() -> Machine {
    // With one thread, floats are always added in the same order, so results are repeatable. The
    // other variables keep torchrun and gloo on loopback.
    Machine::new()
        .with_env("OMP_NUM_THREADS", "1")
        .with_env("GLOO_SOCKET_IFNAME", "lo")
        .with_env("TORCH_DISABLE_SHARE_RDZV_TCP_STORE", "1")
}

fn start_and_hold(mut command: Command) -> Job {
    let hook = tools::in_checkout("integration-tests/tests/frameworks/pause");
    let job = command
        .env("PYTHONPATH", hook)
        .env("PAUSE_BEFORE_STEP", PAUSED_STEP.to_string())
        .start();
    job.wait_for_output("paused");
    job
}

/// Asks the store, since a log line cannot say which version of a rewritten name was saved.
fn wait_until_stored(job: &Job, machine: &Machine, paths: &[&str], minio: &Minio, uri: &str) {
    let (written, mut saves_seen) = (files(machine), 0);
    let has_all =
        |stored: BTreeMap<_, _>| paths.iter().all(|&it| stored.get(it) == Some(&written[it]));
    job.wait_until(&format!("{paths:?} are stored"), |job| {
        let saves = job.stderr().matches("ckptsync: saved ").count();
        std::mem::replace(&mut saves_seen, saves) < saves
            && has_all(files(&restored(minio, uri, &["--all"])))
    });
}

fn restored(minio: &Minio, uri: &str, flags: &[&str]) -> Machine {
    let reader = Machine::new().connected_to(minio);
    reader
        .ckptsync(["restore", uri, "out"])
        .args(flags)
        .succeeds();
    reader
}

fn files(machine: &Machine) -> BTreeMap<String, String> {
    digests(&machine.path("out"))
}

pub fn final_weights(run: &Finished) -> String {
    let mut lines = run.stdout.lines();
    let weights = lines.find_map(|line| line.strip_prefix("final weights "));
    weights
        .unwrap_or_else(|| panic!("the script did not finish: {run}"))
        .to_owned()
}
