//! One job: a chain of runs on one store, each of which is checked as it starts.

mod reports;
mod start;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write as _;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;
use integration_tests::{Finished, Run};
use rustix::fs::{CWD, FileType, Mode, mknodat};

use crate::history::History;
use crate::judge;
use crate::logged_dir::LoggedDir;
use crate::plan::Plan;
use crate::state::State;
use crate::store::{Binary, Listing, Store};
use crate::tally::{Count, Tally};
use crate::trainer::{STEPS_PER_SAVE, Trainer};
use reports::{events, messages};

/// The test process plays the trainer, so the command only reports that it has started, and then
/// waits for a line from the named pipe `$0`.
const COMMAND: &str = r#"echo "resume=$CKPTSYNC_RESUME"; read -r _ <"$0""#;

/// In a sweep that runs one trial after another, each but the last ends at this step.
const LAST_STEP_OF_A_TRIAL: u64 = 4 * STEPS_PER_SAVE;

/// Runs the job with this seed until it has lost `losses` machines, or has gone wrong.
pub fn run(binary: Binary, seed: u64, losses: usize) -> Tally {
    let mut job = Job::new(binary, seed);
    let result = panic::catch_unwind(AssertUnwindSafe(|| {
        while job.tally.get(Count::Losses) < losses {
            let ending = Ending::random(&mut job.rng);
            job.run_once(ending)?;
        }
        job.check_last_loss()
    }));
    let result = result.unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().cloned();
        Err(message.unwrap_or_else(|| "the oracle panicked".to_owned()))
    });
    if let Err(fault) = result {
        let report = job.report(seed, &fault);
        job.tally.faults.push(report);
    }
    job.tally
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    LostWhileStarting,
    LostWhileTraining,
    LostWhileExiting,
    Exit,
}

impl Ending {
    fn random(rng: &mut Rng) -> Self {
        match rng.u8(..100) {
            0..10 => Self::LostWhileStarting,
            10..15 => Self::LostWhileExiting,
            15..22 => Self::Exit,
            _ => Self::LostWhileTraining,
        }
    }
}

/// How a disk stands to the store, as far as ckptsync's output shows.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Standing {
    /// The last run was on this disk, so it must be left alone.
    Current,
    /// Other disks have been used since, and reported no commit. They may have made one just
    /// before they were lost, so this disk may be left alone or be restored.
    Unknown,
    /// It must be restored.
    Behind,
}

struct Disk {
    dir: PathBuf,
    /// What the trainers left in each part. A restore that is interrupted does not change this.
    left: Vec<State>,
    standing: Standing,
}

struct Job {
    rng: Rng,
    store: Store,
    plan: Plan,
    /// One for each part of DIR.
    histories: Vec<History>,
    disks: Vec<Disk>,
    /// The disk of the last run.
    disk: usize,
    ever_stored: Vec<BTreeSet<String>>,
    /// How long the last start took, which is the span in which to interrupt the next.
    start_time: Duration,
    /// A description and the output of each run.
    outputs: Vec<String>,
    tally: Tally,
}

impl Job {
    fn new(binary: Binary, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let store = Store::new(binary, seed, &mut rng);
        let plan = match binary == Binary::Current {
            true => Plan::random(seed, &mut rng),
            false => Plan::simple(&mut rng),
        };
        Self {
            store,
            rng,
            histories: (0..plan.parts())
                .map(|_| History::new(plan.saves.clone()))
                .collect(),
            disks: Vec::new(),
            disk: 0,
            ever_stored: vec![BTreeSet::new(); plan.parts()],
            plan,
            start_time: Duration::from_millis(20),
            outputs: Vec::new(),
            tally: Tally::default(),
        }
    }

    fn run_once(&mut self, ending: Ending) -> Result<(), String> {
        // What a run draws depends on timing. With a generator of its own, later runs do not.
        let mut rng = self.rng.fork();
        self.choose_disk(&mut rng);
        self.run_on_disk(ending, &mut rng)
    }

    fn check_last_loss(&mut self) -> Result<(), String> {
        self.add_disk();
        let mut rng = self.rng.fork();
        self.run_on_disk(Ending::Exit, &mut rng)
    }

    fn choose_disk(&mut self, rng: &mut Rng) {
        let count = self.disks.len();
        match rng.u8(..100) {
            0..15 if count > 0 => {}
            15..30 if count > 1 => self.disk = count - 2,
            30..40 if count > 0 => self.disk = rng.usize(..count),
            _ => self.add_disk(),
        }
    }

    fn add_disk(&mut self) {
        self.disk = self.disks.len();
        let dir = self.store.machine.path(format!("disk-{}/out", self.disk));
        fs::create_dir_all(&dir).expect("a new folder");
        self.disks.push(Disk {
            dir,
            left: vec![State::default(); self.plan.parts()],
            standing: Standing::Behind,
        });
    }

    fn run_on_disk(&mut self, ending: Ending, rng: &mut Rng) -> Result<(), String> {
        let number = self.outputs.len() + 1;
        self.histories.iter_mut().for_each(History::begin_run);
        let input = (rng.u8(..12) == 0).then(|| self.add_input(number));
        let Disk { dir, standing, .. } = &self.disks[self.disk];
        let (dir, standing) = (dir.clone(), *standing);
        let before = self.read(&dir);
        let listing = match standing {
            Standing::Current => Listing::default(),
            _ => self.store.listing(&self.histories[0]),
        };
        for (part, stored) in self.ever_stored.iter_mut().enumerate() {
            stored.extend(self.plan.paths_in(part, &listing.files));
        }

        let is_confirmed = |part| self.store.has_confirmed_save(self.plan.folder(part));
        let confirmed = Vec::from_iter((0..before.len()).map(is_confirmed));

        let every = ["0.1", "0.1", "0.3", "60"][rng.usize(..4)];
        let (pipe_path, mut pipe) = self.named_pipe(number);
        let mut command = self.store.run(&dir, every, self.plan.glob.as_deref());
        let started = Instant::now();
        let process = command.args(["sh", "-c", COMMAND]).arg(pipe_path).start();
        if ending == Ending::LostWhileStarting {
            sleep(self.start_time.mul_f64(rng.f64()));
            process.kill();
        } else {
            process.wait_until("the command starts", |it| it.stdout().ends_with('\n'));
            self.start_time = started.elapsed();
        }

        // The command's own line may be missing even though ckptsync has begun to watch DIR.
        let has_started = ending != Ending::LostWhileStarting
            || events(&process.stderr()).any(|event| event["event"] == "start");
        let (mut result, mut first_steps) = (Ok(()), Vec::new());
        if has_started {
            let found = self.read(&dir);
            let parts = found.iter().zip(&before).enumerate();
            first_steps =
                Vec::from_iter(found.iter().map(|it| self.plan.saves.newest_finished(it)));
            result = (parts.clone())
                .try_for_each(|(part, (found, before))| {
                    let left_out = self.plan.paths_in(part, &listing.left_out);
                    let result = self.check_part(part, found, before, &left_out);
                    result.map_err(|fault| format!("In {:?}: {fault}", self.plan.folder(part)))
                })
                .and_then(|()| check_input(&found[0], input.as_deref()))
                .and_then(|()| self.check_resume(&found, &confirmed, &process.stdout()));
            if result.is_ok() {
                self.train(found, ending, rng);
            }
        } else {
            self.start_was_interrupted();
        }

        if result.is_ok() && matches!(ending, Ending::Exit | Ending::LostWhileExiting) {
            pipe.write_all(b"\n").expect("room in the pipe");
            match ending {
                Ending::Exit => drop(process.wait()),
                _ => sleep(Duration::from_micros(rng.u64(..60_000))),
            }
        }
        let finished = process.kill();
        self.histories.iter_mut().for_each(|it| _ = it.note_pause());
        self.outputs.push(format!(
            "Run {number} on disk {} ({standing:?}), --every {every}, {ending:?}:{}",
            self.disk,
            messages(&finished.stderr),
        ));
        result?;
        self.tally.add_if(Count::LossesWhileStarting, !has_started);
        self.note_reports(&finished.stderr, &first_steps);
        self.check_end(&finished, ending, has_started)
    }

    fn read(&self, dir: &Path) -> Vec<State> {
        self.plan.split(State::read(dir))
    }

    /// Puts a file into DIR that no tree has had, as a user might before starting the job.
    fn add_input(&mut self, run: usize) -> String {
        let disk = &mut self.disks[self.disk];
        let name = format!("input-{run}.txt");
        fs::write(disk.dir.join(&name), &name).expect("a new file");
        disk.left[0].refresh(&disk.dir, &name);
        name
    }

    fn named_pipe(&self, run: usize) -> (PathBuf, File) {
        let path = self.store.machine.path(format!("pipe-{run}"));
        mknodat(CWD, &path, FileType::Fifo, Mode::RWXU, 0).expect("a new named pipe");
        // Opening it for reading too means that this does not wait for the command.
        let pipe = File::options().read(true).write(true).open(&path);
        (path, pipe.expect("our named pipe"))
    }

    fn train(&mut self, found: Vec<State>, ending: Ending, rng: &mut Rng) {
        self.other_disks_become(Standing::Unknown);
        for (history, found) in self.histories.iter_mut().zip(&found) {
            history.record(found.clone(), format!("start on disk {}", self.disk), []);
        }
        let Disk {
            dir,
            left,
            standing,
        } = &mut self.disks[self.disk];
        (*standing, *left) = (Standing::Current, found);
        if ending == Ending::LostWhileStarting {
            return;
        }
        let (plan, time) = (&self.plan, Duration::from_millis(rng.u64(1..1_200)));
        let is_lost = ending == Ending::LostWhileTraining;
        // Returns the time that is left.
        let train = |(part, (state, history)): (usize, (&mut State, &mut History)),
                     time,
                     mut rng: Rng| {
            let is_endless = plan.is_side_by_side || part == 0 || part + 1 == plan.parts();
            let last_step = if is_endless {
                u64::MAX
            } else {
                LAST_STEP_OF_A_TRIAL
            };
            if plan.saves.newest_finished(state) >= Some(last_step) {
                return time;
            }
            let folder = dir.join(plan.folder(part));
            fs::create_dir_all(&folder).expect("a trial's folder");
            let mut dir =
                LoggedDir::new(&folder, state.clone(), history, rng.fork(), time, is_lost);
            let _ = Trainer::new(&mut dir, &plan.saves, plan.habits(part), rng).train(last_step);
            *state = dir.state().clone();
            dir.time_left()
        };
        thread::scope(|scope| {
            let mut time_left = time;
            for part in left.iter_mut().zip(&mut self.histories).enumerate() {
                let rng = rng.fork();
                if plan.is_side_by_side || (part.0 == 0 && plan.parts() > 1) {
                    scope.spawn(move || train(part, time, rng));
                } else if !time_left.is_zero() {
                    time_left = train(part, time_left, rng);
                }
            }
        });
    }

    /// A disk that is ahead of the store may have been uploaded before the command was to start.
    fn start_was_interrupted(&mut self) {
        let disk = &self.disks[self.disk];
        if disk.standing != Standing::Behind {
            let cause = format!("an interrupted start on disk {}", self.disk);
            for (history, left) in self.histories.iter_mut().zip(&disk.left) {
                history.record(left.clone(), &cause, []);
            }
            self.other_disks_become(Standing::Unknown);
        }
    }

    fn check_end(&mut self, end: &Finished, ending: Ending, started: bool) -> Result<(), String> {
        match end.status.code() {
            None if ending != Ending::Exit => {
                self.tally.add(Count::Losses);
                self.tally.add_if(
                    Count::LossesWhileExiting,
                    ending == Ending::LostWhileExiting,
                );
            }
            Some(0) if matches!(ending, Ending::Exit | Ending::LostWhileExiting) => {
                self.tally.add(Count::Exits);
                self.histories.iter_mut().for_each(History::run_succeeded);
            }
            _ => return Err(format!("ckptsync ended with {}.", end.status)),
        }
        let disk = &self.disks[self.disk];
        for (left, found) in disk
            .left
            .iter()
            .zip(self.read(&disk.dir))
            .filter(|_| started)
        {
            let mut paths = left.paths_with(&found).into_iter();
            if let Some(path) = paths.find(|path| left.get(path) != found.get(path)) {
                let change = judge::difference(path, left.get(path), found.get(path));
                return Err(format!("DIR was changed while the command ran: {change}"));
            }
        }
        Ok(())
    }

    fn report(&self, seed: u64, fault: &str) -> String {
        let Store { kind, keep, .. } = &self.store;
        let last_runs = &self.outputs[self.outputs.len().saturating_sub(4)..];
        format!(
            "CKPTSYNC_SEED={seed} ({kind:?}, --keep {keep:?}, {:?})\n{fault}\n{}\nThe last commits:\n{}\n",
            self.plan,
            last_runs.join("\n"),
            self.store.describe_commits(),
        )
    }
}

fn check_input(found: &State, input: Option<&str>) -> Result<(), String> {
    match input.filter(|input| found.get(input).is_none()) {
        Some(input) => Err(format!("{input} is gone, although no tree had it.")),
        None => Ok(()),
    }
}
