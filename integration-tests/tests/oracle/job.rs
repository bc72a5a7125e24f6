//! One job: a chain of runs on one store, each of which is checked as it starts.

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::Write as _;
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use integration_tests::{Finished, Run};
use rustix::fs::{CWD, FileType, Mode, mknodat};
use serde_json::Value;

use crate::history::History;
use crate::judge::{self, Restore};
use crate::layout;
use crate::logged_dir::LoggedDir;
use crate::state::State;
use crate::store::{Binary, Listing, Store};
use crate::tally::{Count, Tally};
use crate::trainer::{Habits, Trainer};

/// The test process plays the trainer, so the command only reports that it has started, and then
/// waits for a line from the named pipe `$0`.
const COMMAND: &str = r#"echo "resume=$CKPTSYNC_RESUME"; read -r _ <"$0""#;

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
    /// What the trainer left here. A restore that is interrupted does not change this.
    left: State,
    standing: Standing,
}

struct Job {
    rng: Rng,
    store: Store,
    habits: Habits,
    history: History,
    disks: Vec<Disk>,
    /// The disk of the last run.
    disk: usize,
    ever_stored: BTreeSet<String>,
    /// How long the last start took, which is the span in which to interrupt the next.
    start_time: Duration,
    /// A description and the output of each run.
    outputs: Vec<String>,
    tally: Tally,
}

impl Job {
    fn new(binary: Binary, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            store: Store::new(binary, seed, &mut rng),
            habits: Habits::random(&mut rng),
            rng,
            history: History::new(),
            disks: Vec::new(),
            disk: 0,
            ever_stored: BTreeSet::new(),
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
            left: State::default(),
            standing: Standing::Behind,
        });
    }

    fn run_on_disk(&mut self, ending: Ending, rng: &mut Rng) -> Result<(), String> {
        let number = self.history.begin_run();
        let input = (rng.u8(..12) == 0).then(|| self.add_input(number));
        let Disk { dir, standing, .. } = &self.disks[self.disk];
        let (dir, standing) = (dir.clone(), *standing);
        let before = State::read(&dir);
        let listing = match standing {
            Standing::Current => Listing::default(),
            _ => self.store.listing(&self.history),
        };
        self.ever_stored.extend(listing.files);

        let every = ["0.1", "0.1", "0.3", "60"][rng.usize(..4)];
        let (pipe_path, mut pipe) = self.named_pipe(number);
        let mut command = self.store.run(&dir, every);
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
        let mut result = Ok(());
        if has_started {
            let found = State::read(&dir);
            result = check_start(&found, &process.stdout(), input.as_deref())
                .and_then(|()| self.check_dir(&found, &before, &listing.left_out));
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
        self.outputs.push(format!(
            "Run {number} on disk {} ({standing:?}), --every {every}, {ending:?}:{}",
            self.disk,
            messages(&finished.stderr),
        ));
        result?;
        self.tally.add_if(Count::LossesWhileStarting, !has_started);
        self.note_reports(&finished.stderr);
        self.check_end(&finished, ending, has_started)
    }

    /// Puts a file into DIR that no tree has had, as a user might before starting the job.
    fn add_input(&mut self, run: usize) -> String {
        let disk = &mut self.disks[self.disk];
        let name = format!("input-{run}.txt");
        fs::write(disk.dir.join(&name), &name).expect("a new file");
        disk.left.refresh(&disk.dir, &name);
        name
    }

    fn named_pipe(&self, run: usize) -> (PathBuf, File) {
        let path = self.store.machine.path(format!("pipe-{run}"));
        mknodat(CWD, &path, FileType::Fifo, Mode::RWXU, 0).expect("a new named pipe");
        // Opening it for reading too means that this does not wait for the command.
        let pipe = File::options().read(true).write(true).open(&path);
        (path, pipe.expect("our named pipe"))
    }

    fn check_dir(
        &mut self,
        found: &State,
        before: &State,
        left_out: &[String],
    ) -> Result<(), String> {
        let (newest, saved) = (layout::newest_finished(found), self.history.saved_step());
        if newest < saved {
            return Err(format!(
                "Step {saved:?} was reported saved, but the newest finished step in DIR is {newest:?}."
            ));
        }
        let disk = &self.disks[self.disk];
        let changes = judge::changes_since(&disk.left, found);
        if disk.standing != Standing::Behind && changes.is_empty() {
            self.tally.add(Count::LeftAlone);
            return Ok(());
        }
        // A DIR without any file looks as if it had been emptied, and so gets the stored files back.
        let is_emptied = !disk.left.paths().any(|it| {
            !it.starts_with('.') && disk.left.get(it).and_then(|it| it.bytes()).is_some()
        });
        if is_emptied
            && disk.standing != Standing::Behind
            && disk
                .left
                .paths()
                .all(|it| disk.left.get(it) == found.get(it))
        {
            return Ok(());
        }
        if disk.standing == Standing::Current {
            let changes = changes.join("\n  ");
            return Err(format!(
                "A disk that was up to date was changed:\n  {changes}"
            ));
        }

        let restore = Restore {
            found,
            before,
            left_out,
            ever_stored: &self.ever_stored,
        };
        let (indices, comparisons): (Vec<_>, Vec<_>) =
            restore.matches(&self.history)?.into_iter().unzip();
        self.history.store_holds_one_of(&indices);
        let all = |has: fn(&judge::Comparison) -> bool| comparisons.iter().all(has);
        for (count, happened) in [
            (Count::Restores, true),
            (Count::RestoresOnOldDisk, before.0.len() > 1),
            (Count::LongerLog, all(|it| it.has_longer_log)),
            (Count::LacksChangingFile, all(|it| it.lacks_changing_file)),
            (
                Count::LacksLaterCheckpoint,
                all(|it| it.lacks_later_checkpoint),
            ),
        ] {
            self.tally.add_if(count, happened);
        }
        Ok(())
    }

    fn train(&mut self, found: State, ending: Ending, rng: &mut Rng) {
        self.other_disks_become(Standing::Unknown);
        let cause = format!("start on disk {}", self.disk);
        self.history.record(found.clone(), cause, []);
        let disk = &mut self.disks[self.disk];
        disk.standing = Standing::Current;
        if ending == Ending::LostWhileStarting {
            disk.left = found;
            return;
        }
        let time = Duration::from_millis(rng.u64(1..1_200));
        let is_lost = ending == Ending::LostWhileTraining;
        let history = &mut self.history;
        let mut dir = LoggedDir::new(&disk.dir, found, history, rng.fork(), time, is_lost);
        let _ = Trainer::new(&mut dir, self.habits, rng.fork()).train();
        disk.left = dir.state().clone();
    }

    /// A disk that is ahead of the store may have been uploaded before the command was to start.
    fn start_was_interrupted(&mut self) {
        let disk = &self.disks[self.disk];
        if disk.standing != Standing::Behind {
            let cause = format!("an interrupted start on disk {}", self.disk);
            self.history.record(disk.left.clone(), cause, []);
            self.other_disks_become(Standing::Unknown);
        }
    }

    /// Takes ckptsync at its word about what is safe.
    fn note_reports(&mut self, stderr: &str) {
        for event in events(stderr) {
            let message = event["message"].as_str().unwrap_or_default();
            if event["event"] == "commit" {
                self.tally.add(Count::Checkpoints);
                if let Some(step) = event["step"].as_u64() {
                    self.history.checkpoint_was_saved(step);
                }
                self.other_disks_become(Standing::Behind);
            } else if message.contains("recorded the tree") {
                self.tally.add(Count::Trees);
                self.other_disks_fall_behind_a_tree();
            }
        }
    }

    /// A checkpoint that the store lacks is worth more than a tree, so a disk with one may stay as it is.
    fn other_disks_fall_behind_a_tree(&mut self) {
        for (index, disk) in self.disks.iter_mut().enumerate() {
            let may_be_ahead = layout::newest_finished(&disk.left) > self.history.saved_step()
                || disk.left.get(layout::LAST).is_some();
            if index != self.disk && !may_be_ahead {
                disk.standing = Standing::Behind;
            }
        }
    }

    fn other_disks_become(&mut self, standing: Standing) {
        for (index, disk) in self.disks.iter_mut().enumerate() {
            if index != self.disk && disk.standing != Standing::Behind {
                disk.standing = standing;
            }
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
                self.history.run_succeeded();
            }
            _ => return Err(format!("ckptsync ended with {}.", end.status)),
        }
        let disk = &self.disks[self.disk];
        let found = State::read(&disk.dir);
        let changed = (disk.left.paths_with(&found).into_iter())
            .find(|path| started && disk.left.get(path) != found.get(path));
        changed.map_or(Ok(()), |path| {
            let change = judge::difference(path, disk.left.get(path), found.get(path));
            Err(format!("DIR was changed while the command ran: {change}"))
        })
    }

    fn report(&self, seed: u64, fault: &str) -> String {
        let Store { kind, keep, .. } = &self.store;
        let last_runs = &self.outputs[self.outputs.len().saturating_sub(4)..];
        format!(
            "CKPTSYNC_SEED={seed} ({kind:?}, --keep {keep:?}, {:?})\n{fault}\n{}\n",
            self.habits,
            last_runs.join("\n"),
        )
    }
}

/// Checks what must hold on any disk when the command starts.
fn check_start(found: &State, stdout: &str, input: Option<&str>) -> Result<(), String> {
    if let Some(input) = input.filter(|input| found.get(input).is_none()) {
        return Err(format!("{input} is gone, although no tree had it."));
    }
    if layout::last_is_torn(found) {
        return Err(format!("{} is torn.", layout::LAST));
    }
    let Some(resume) = stdout.trim_end().strip_prefix("resume=") else {
        return Ok(());
    };
    let newest = layout::newest_finished(found);
    if resume.rsplit('/').next().and_then(layout::step_of) != newest {
        return Err(format!(
            "CKPTSYNC_RESUME is {resume:?}, but the newest finished step in DIR is {newest:?}."
        ));
    }
    Ok(())
}

fn events(stderr: &str) -> impl Iterator<Item = Value> {
    stderr
        .lines()
        .filter_map(|line| serde_json::from_str(line).ok())
}

/// The time of day and the text of each event. Any other line, such as a panic's, is kept whole.
fn messages(stderr: &str) -> String {
    let mut text = String::new();
    for line in stderr.lines() {
        let event: Value = serde_json::from_str(line).unwrap_or_default();
        let time = event["time"].as_str().and_then(|time| time.get(11..23));
        let message = event["message"].as_str().unwrap_or(line);
        let _ = write!(text, "\n  {} {message}", time.unwrap_or_default());
    }
    text
}
