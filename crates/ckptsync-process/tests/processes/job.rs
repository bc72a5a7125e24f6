//! Runs a command in a process group of its own, and follows what it prints.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

pub const WRAPPER: &str = env!("CARGO_BIN_EXE_ckptsync-test-wrapper");
const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Job {
    child: Child,
    lines: Receiver<String>,
    transcript: Vec<String>,
}

impl Job {
    pub fn start(words: &[&str]) -> Self {
        // The test runner may itself have been started with signals ignored.
        let mut command = Command::new("env");
        command.arg("--default-signal").args(words).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = channel();
        thread::spawn(move || {
            stdout
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        Self {
            child,
            lines,
            transcript: Vec::new(),
        }
    }

    /// Like [`Self::start`], with the command on a pseudo-terminal.
    pub fn on_terminal(words: &[&str]) -> Self {
        let relay = "import pty, sys; pty.spawn(sys.argv[1:])";
        Self::start(&[&["python3", "-c", relay], words].concat())
    }

    /// Reads until a line contains `text`, and returns the rest of that line.
    pub fn expect(&mut self, text: &str) -> String {
        loop {
            let Ok(line) = self.lines.recv_timeout(TIMEOUT) else {
                panic!("no {text:?} in {:#?}", self.transcript);
            };
            self.transcript.push(line.clone());
            if let Some((_, rest)) = line.split_once(text) {
                return rest.trim().to_owned();
            }
        }
    }

    /// The lines read so far that hold `text`.
    pub fn count(&self, text: &str) -> usize {
        self.transcript
            .iter()
            .filter(|line| line.contains(text))
            .count()
    }

    pub fn type_in(&mut self, text: &str) {
        self.child
            .stdin
            .as_mut()
            .unwrap()
            .write_all(text.as_bytes())
            .unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn signal_group(&self, signal: Signal) {
        kill_process_group(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn status(&mut self) -> Option<i32> {
        self.child.wait().unwrap().code()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            self.signal_group(Signal::KILL);
            let _ = self.child.wait();
        }
    }
}

/// The state letter that `ps` shows, or `None` once the process has been reaped.
pub fn state_of(pid: &str) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next()
}

pub fn is_alive(pid: &str) -> bool {
    !matches!(state_of(pid), None | Some('Z'))
}

pub fn wait_until(what: &str, condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIMEOUT, "still not true: {what}");
        thread::sleep(Duration::from_millis(10));
    }
}
