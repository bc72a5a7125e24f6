use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

const PRELUDE: &str = include_str!("trainer.py");
pub const NOTHING: [&str; 0] = [];

/// A folder with DIR as `out`, the store as `store`, and the stderr of the last command as `log`.
pub struct Machine(TempDir);

/// A ckptsync that is running, and is killed if a test leaves it so.
pub struct Running<'a>(&'a Machine, Child);

#[derive(Debug)]
pub struct Ended {
    pub status: i32,
    pub log: String,
    pub stdout: String,
}

impl Machine {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Another disk with the same store.
    pub fn neighbour(&self) -> Self {
        let neighbour = Self::new();
        fs::create_dir_all(self.path("store")).unwrap();
        std::os::unix::fs::symlink(self.path("store"), neighbour.path("store")).unwrap();
        neighbour
    }

    pub fn path(&self, below: &str) -> PathBuf {
        self.0.path().join(below)
    }

    pub fn has(&self, path: &str) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }

    pub fn touch(&self, name: &str) {
        fs::write(self.path(name), "").unwrap();
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ckptsync"));
        command
            .args(line.split_whitespace())
            .current_dir(self.path(""))
            .stdin(Stdio::null());
        command
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap());
        command
    }

    pub fn spawn(&self, command: &mut Command) -> Running<'_> {
        let file = |name| File::create(self.path(name)).unwrap();
        Running(
            self,
            command
                .stdout(file("stdout"))
                .stderr(file("log"))
                .spawn()
                .unwrap(),
        )
    }

    pub fn ckptsync(&self, line: &str) -> Ended {
        self.spawn(&mut self.command(line)).end()
    }

    pub fn start(&self, options: &str, trainer: &str) -> Running<'_> {
        let mut command = self.command(&format!("run out store {options} -- python3 -c"));
        self.spawn(command.arg(script(trainer)))
    }

    pub fn run(&self, options: &str, trainer: &str) -> Ended {
        self.start(options, trainer).end()
    }

    /// Runs a trainer without ckptsync.
    pub fn python(&self, trainer: &str) {
        let mut python = Command::new("python3");
        let python = python
            .args(["-c", &script(trainer)])
            .current_dir(self.path(""));
        assert!(python.status().unwrap().success());
    }

    /// Checks `assertions` as the trainer of a run on an empty disk.
    pub fn after_restart(&self, assertions: &str) {
        self.neighbour().run("", assertions).with_status(0);
    }

    /// The names in the store, oldest first.
    pub fn stored(&self) -> Vec<String> {
        let output = self.command("ls store --json").output().unwrap();
        let listed: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
        listed
            .iter()
            .map(|listed| listed["name"].as_str().unwrap().to_owned())
            .collect()
    }

    /// The size of the checkpoints' files in the store.
    pub fn stored_bytes(&self) -> u64 {
        let files = ckptsync_tree::walk(&self.path("store/data"), &Default::default(), |_| false);
        let files = files.entries.into_iter().filter(|it| it.is_file());
        files.map(|it| it.stamp.size).sum()
    }

    /// The names in DIR, sorted.
    pub fn local(&self) -> Vec<String> {
        let items = fs::read_dir(self.path("out")).unwrap();
        let mut names: Vec<_> = items
            .map(|item| item.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn until<T>(&self, mut answer: impl FnMut() -> Option<T>) -> T {
        let deadline = Instant::now() + Duration::from_secs(90);
        loop {
            if let Some(answer) = answer() {
                return answer;
            }
            assert!(
                Instant::now() < deadline,
                "it did not happen:\n{}",
                self.read("log")
            );
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

/// The prelude, and `trainer` without the indentation that it has in the test.
pub fn script(trainer: &str) -> String {
    let lines = trainer
        .lines()
        .map(|line| line.strip_prefix("        ").unwrap_or(line));
    format!("{PRELUDE}\n{}", lines.collect::<Vec<_>>().join("\n"))
}

impl Running<'_> {
    pub fn logged(&self, text: &str) -> &Self {
        self.0
            .until(|| self.0.read("log").contains(text).then_some(()));
        self
    }

    pub fn signal(&self, signal: Signal) -> &Self {
        kill_process(Pid::from_child(&self.1), signal).unwrap();
        self
    }

    pub fn end(mut self) -> Ended {
        let status = self.0.until(|| self.1.try_wait().unwrap());
        Ended {
            status: status.code().unwrap_or(-1),
            log: self.0.read("log"),
            stdout: self.0.read("stdout"),
        }
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let _ = self.1.kill();
        let _ = self.1.wait();
    }
}

impl Ended {
    #[track_caller]
    pub fn with_status(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{}", self.log);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.log.contains(text), "no {text:?} in:\n{}", self.log);
        self
    }
}
