//! A command in the background, and ways to kill it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid,
};

use crate::Finished;
use crate::cleanup::CleanupGuard;
use crate::wait::eventually;

/// Kills process `$1`, its group and its descendants, which may have groups of their own.
const KILL_TREE: &str = r#"
    end() { kill -STOP "$1"; for child in $(pgrep -P "$1"); do end "$child"; done; kill -KILL "$1"; }
    end "$1"; kill -KILL "-$1""#;

/// A running command. Dropping it kills the command and every process that it started.
pub struct Job {
    description: String,
    child: Child,
    stdout: File,
    stderr: File,
    _cleanup: CleanupGuard,
}

impl Job {
    pub(crate) fn start(command: &mut Command) -> Self {
        let words = std::iter::once(command.get_program()).chain(command.get_args());
        let description = format!("{:?}", words.collect::<Vec<_>>());
        // Unlike pipes, files never fill up, and can be read while orphans still have them open.
        let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().expect("a temporary file"));
        let child = command
            .stdin(Stdio::null())
            .stdout(stdout.try_clone().expect("a second descriptor"))
            .stderr(stderr.try_clone().expect("a second descriptor"))
            .process_group(0)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {description}: {error}"));
        let cleanup = CleanupGuard::new(KILL_TREE, child.id().to_string());
        Self {
            description,
            child,
            stdout,
            stderr,
            _cleanup: cleanup,
        }
    }

    /// Its process id.
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// Its standard output so far.
    pub fn stdout(&self) -> String {
        contents(&self.stdout)
    }

    /// Its standard error so far.
    pub fn stderr(&self) -> String {
        contents(&self.stderr)
    }

    /// Whether it is still running.
    pub fn is_running(&self) -> bool {
        self.status().is_none()
    }

    /// Waits until `condition` holds. Panics with the output if the job ends or hangs first.
    #[track_caller]
    pub fn wait_until(&self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        let mut held = false;
        eventually(|| {
            let ended = !self.is_running();
            held = condition(self);
            held || ended
        });
        assert!(
            held,
            "gave up waiting until {what}: {}\n{}",
            self.description,
            self.kill()
        );
    }

    /// Waits until `text` is in its standard output or error.
    #[track_caller]
    pub fn wait_for_output(&self, text: &str) {
        self.wait_until(&format!("{text:?} is printed"), |job| {
            job.stderr().contains(text) || job.stdout().contains(text)
        });
    }

    /// Waits for it to exit.
    #[track_caller]
    pub fn wait(&self) -> Finished {
        let ended = eventually(|| !self.is_running());
        assert!(ended, "{} hangs: {}", self.description, self.kill());
        self.outcome()
    }

    /// Sends a signal to the command, but not to the processes that it started.
    pub fn signal(&self, signal: Signal) {
        assert!(
            self.is_running(),
            "{} has ended: {}",
            self.description,
            self.outcome()
        );
        kill_process(self.pid(), signal).expect("our own child");
    }

    /// Its descendants, without zombies.
    pub fn descendants(&self) -> Vec<Pid> {
        let mut tree = vec![self.pid()];
        let processes = living_processes();
        let mut next = 0;
        while let Some(&ancestor) = tree.get(next) {
            let children = processes.iter().filter(|(_, parent)| *parent == ancestor);
            tree.extend(children.map(|(pid, _)| *pid));
            next += 1;
        }
        tree.split_off(1)
    }

    /// Kills it and its descendants, as a power cut would. All of them are stopped first, so that
    /// none can react to the death of another.
    pub fn kill(&self) -> Finished {
        let _ = kill_process_group(self.pid(), Signal::STOP);
        let stopped = if self.is_running() {
            self.stop_descendants()
        } else {
            Vec::new()
        };
        let _ = kill_process_group(self.pid(), Signal::KILL);
        for &pid in &stopped {
            let _ = kill_process(pid, Signal::KILL);
        }
        eventually(|| {
            !self.is_running() && stopped.iter().all(|&pid| living_parent_of(pid).is_none())
        });
        self.outcome()
    }

    fn stop_descendants(&self) -> Vec<Pid> {
        let mut seen = BTreeSet::new();
        let mut stopped = Vec::new();
        loop {
            let mut found = self.descendants();
            found.retain(|pid| seen.insert(pid.as_raw_nonzero()));
            if found.is_empty() {
                return stopped;
            }
            for pid in found {
                let _ = kill_process(pid, Signal::STOP);
                stopped.push(pid);
            }
        }
    }

    /// The child is not reaped until the job is dropped, so no other process can be given its id.
    fn status(&self) -> Option<ExitStatus> {
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let ended = waitid(WaitId::Pid(self.pid()), peek).expect("our own child")?;
        let raw = ended
            .exit_status()
            .map(|code| code << 8)
            .or(ended.terminating_signal());
        raw.map(ExitStatus::from_raw)
    }

    fn outcome(&self) -> Finished {
        let status = self.status().expect("a job that has ended");
        Finished {
            status,
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.kill();
        let _ = self.child.wait();
    }
}

// This reads at an offset, because moving the file's cursor would move the writer's too.
fn contents(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().expect("an open file").len() as usize];
    file.read_exact_at(&mut bytes, 0)
        .expect("a file that only grows");
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The id of each process that is not a zombie, and the id of its parent.
fn living_processes() -> Vec<(Pid, Pid)> {
    fs::read_dir("/proc")
        .expect("the tests need Linux's /proc")
        .filter_map(|entry| Pid::from_raw(entry.ok()?.file_name().to_str()?.parse().ok()?))
        .filter_map(|pid| Some((pid, living_parent_of(pid)?)))
        .collect()
}

/// Returns `None` if the process has exited, even if it is still a zombie.
fn living_parent_of(pid: Pid) -> Option<Pid> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|state| *state != "Z")?;
    Pid::from_raw(fields.next()?.parse().ok()?)
}
