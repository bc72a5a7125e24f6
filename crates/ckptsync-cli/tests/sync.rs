//! `ckptsync sync`, between local folders and through templates.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_ckptsync");
const NOBODY: u32 = 65534;

struct Disk(TempDir);

/// A child process that is killed on drop, so that a failed test does not leave it running.
struct Running(Child);

impl Disk {
    /// A folder with these files, each of which contains its own name.
    fn with(names: &[&str]) -> Self {
        let disk = Self(tempfile::tempdir().unwrap());
        names.iter().for_each(|name| disk.write(name, name));
        disk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    fn files_in(&self, folder: &str) -> Vec<String> {
        let found = ckptsync_tree::walk(&self.path(folder), &ckptsync::Key::root(), |_| false);
        let files = found.entries.into_iter().filter(|entry| entry.is_file());
        files.map(|file| file.path.to_string()).collect()
    }

    fn command(&self, binary: &Path, args: &[&str]) -> Command {
        let mut command = Command::new(binary);
        command.arg("sync").args(args).current_dir(self.0.path());
        command
            .env("XDG_CACHE_HOME", self.path("cache"))
            .env_remove("CKPTSYNC_CONFIG");
        command.stdout(File::create(self.path("stdout")).unwrap());
        command.stderr(File::create(self.path("stderr")).unwrap());
        command
    }

    fn start(&self, args: &[&str]) -> Running {
        Running(self.command(BINARY.as_ref(), args).spawn().unwrap())
    }

    /// Runs `ckptsync sync`, checks its exit status, and returns its stderr.
    #[track_caller]
    fn sync(&self, args: &[&str], status: i32) -> String {
        assert_eq!(self.start(args).status(), status, "{}", self.read("stderr"));
        self.read("stderr")
    }

    fn wait_for(&self, file: &str, text: &str) {
        let start = Instant::now();
        while !self.read(file).contains(text) {
            assert!(
                start.elapsed() < Duration::from_secs(120),
                "no {text:?} in {file}: {}",
                self.read("stderr")
            );
            sleep(Duration::from_millis(20));
        }
    }
}

impl Running {
    fn terminate(&self) {
        kill_process(Pid::from_child(&self.0), Signal::TERM).unwrap();
    }

    fn status(&mut self) -> i32 {
        self.0.wait().unwrap().code().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn a_dry_run_prints_its_plan_and_a_real_run_its_summary() {
    let disk = Disk::with(&["from/new", "from/skip.log", "to/old"]);
    let args = ["from", "to", "--delete", "--exclude", "*.log"];
    disk.sync(&[&args[..], &["--dry-run"]].concat(), 0);
    assert_eq!(disk.read("stdout"), "would copy new\nwould delete old\n");
    assert_eq!(disk.files_in("to"), ["old"]);
    assert!(
        disk.sync(&args, 0)
            .contains("copied 1 file (8 B), 1 deleted")
    );
    assert!(
        disk.sync(&args, 0)
            .contains("copied 0 files (0 B), 1 unchanged")
    );
    assert_eq!(disk.files_in("to"), ["new"]);
}

#[test]
fn bad_input_is_named_and_changes_nothing() {
    let disk = Disk::with(&["from/file", "to/precious"]);
    for (args, status, text) in [
        (&["absent", "to", "--delete"][..], 1, "/absent"),
        (&["absent", "to", "--every", "1"], 1, "/absent"),
        (&["from/file", "to"], 1, "is a file"),
        (&["from", "to/precious"], 1, "/precious"),
        (&["from", "from/backup"], 1, "inside"),
        (&["from", "to", "--exclude", "a[b"], 1, "a[b"),
        (&["from", "nope://x"], 1, "\"nope\""),
        (&["from", "to", "--every", "0"], 2, "more than 0"),
    ] {
        let stderr = disk.sync(args, status);
        assert!(stderr.contains(text), "{stderr}");
        assert_eq!(disk.files_in("to"), ["precious"]);
    }
}

/// Root can read any file, so when the tests run as root the command runs as the user `nobody`.
fn one_unreadable_file_among_100(extra: &[&str]) {
    let disk = Disk::with(&[]);
    (0..100).for_each(|number| disk.write(&format!("from/file-{number}"), "text"));
    fs::set_permissions(disk.path("from/file-42"), Permissions::from_mode(0o000)).unwrap();
    fs::set_permissions(disk.path(""), Permissions::from_mode(0o777)).unwrap();
    // The user `nobody` may have no access to the build folder, so the binary is copied. `cp` does
    // that because a file written by this process could still be open in another test's child, and
    // then could not be executed.
    assert!(
        Command::new("cp")
            .arg(BINARY)
            .arg(disk.path("binary"))
            .status()
            .unwrap()
            .success()
    );
    let mut command = disk.command(&disk.path("binary"), &[&["from", "to"], extra].concat());
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    assert_eq!(command.status().unwrap().code(), Some(1));
    assert!(
        disk.read("stderr").contains("file-42"),
        "{}",
        disk.read("stderr")
    );
    assert_eq!(disk.files_in("to").len(), 99, "{}", disk.read("stderr"));
}

#[test]
fn an_unreadable_file_is_named_and_the_others_are_copied() {
    one_unreadable_file_among_100(&[]);
}

#[test]
fn sigterm_ends_a_repeating_sync_with_a_last_pass() {
    let disk = Disk::with(&["from/early"]);
    let mut running = disk.start(&["from", "to", "--every", "1h"]);
    disk.wait_for("stderr", "copied 1 file");
    disk.write("from/late", "late");
    running.terminate();
    assert_eq!(running.status(), 0);
    assert_eq!(disk.files_in("to"), ["early", "late"]);
}

#[test]
fn a_repeating_sync_keeps_copying_the_other_files_when_one_cannot_be_written() {
    let disk = Disk::with(&["from/blocked", "from/early", "to/blocked/in-the-way"]);
    let mut running = disk.start(&["from", "to", "--every", "0.1"]);
    disk.wait_for("stderr", "copied 1 file (10 B), 1 failed");
    disk.write("from/late", "late");
    disk.wait_for("to/late", "late");
    running.terminate();
    assert_eq!(running.status(), 1);
    assert!(disk.read("stderr").contains("error: cannot write"));
    assert_eq!(disk.files_in("to"), ["blocked/in-the-way", "early", "late"]);
}

#[cfg(feature = "command")]
mod templates {
    use super::*;

    const COPY: &str = "--sync-template=mkdir -p {target} && cp -a {source}/. {target}";
    const DELETE: &str = "--delete-template=rm -r {target}";
    const ODD: &str = "size=(32, 32),h=[64] it's $x $(touch executed)";

    #[test]
    fn odd_names_make_the_round_trip_and_nothing_is_executed() {
        let disk = Disk::with(&[&format!("{ODD}/-rf/{ODD}")]);
        let config = "[backends.vault]\ntype = 'command'\nroot = 'vault'\n\
            up = \"mkdir -p '{target}' && cp -a '{source}/.' '{target}'\"\n\
            down = 'cp -a \"{source}\"/. {target}'";
        disk.write("config", config);
        let uri = format!("vault://b/{ODD}");
        disk.sync(&[ODD, &uri, "--config=config"], 0);
        disk.sync(&[&uri, "back", "--config=config"], 0);
        assert_eq!(
            disk.read(&format!("back/-rf/{ODD}")),
            format!("{ODD}/-rf/{ODD}")
        );
        assert!(!disk.path("executed").exists());
    }

    #[test]
    fn delete_removes_extra_files_and_folders_and_keeps_excluded_ones() {
        let disk = Disk::with(&[
            "from/kept",
            "from/new.log",
            "to/file",
            "to/folder/a/b",
            "to/logs/x",
            "to/logs/old.log",
        ]);
        assert!(
            disk.sync(&["from", "to", COPY, "--delete"], 1)
                .contains("cannot delete")
        );
        let args = ["from", "to", COPY, DELETE, "--delete", "--exclude=*.log"];
        disk.sync(&[&args[..], &["--dry-run"]].concat(), 0);
        assert_eq!(disk.read("stdout").lines().count(), 4);
        disk.sync(&args, 0);
        assert_eq!(disk.files_in("to"), ["kept", "logs/old.log"]);
    }

    #[test]
    fn a_template_that_misplaces_files_or_deletes_none_is_detected() {
        let disk = Disk::with(&["from/kept", "to/extra"]);
        let nesting = "--sync-template=cp -a {source} {target}";
        assert!(
            disk.sync(&["from", "to", nesting, DELETE, "--delete"], 1)
                .contains("nothing is deleted")
        );
        let no_op = "--delete-template=true {target}";
        assert!(
            disk.sync(&["from", "to", COPY, no_op, "--delete"], 1)
                .contains("still there")
        );
    }

    #[test]
    fn a_fetch_that_fails_midway_changes_nothing() {
        let disk = Disk::with(&["to/file", "to/precious"]);
        let partial = "--sync-template=: {source}; echo torn > {target}/file; false";
        disk.sync(&["x://b", "to", partial, "--delete", "--timeout=5"], 1);
        assert_eq!(disk.files_in("to"), ["file", "precious"]);
        assert_eq!(disk.read("to/file"), "to/file");
    }

    #[test]
    fn a_later_pass_gives_the_template_every_file_because_it_may_delete_the_rest() {
        let disk = Disk::with(&["from/a", "from/b"]);
        let logging = format!("{COPY} && echo $(ls {{source}}). >> calls");
        let mut running = disk.start(&["from", "to", &logging, "--every=1h"]);
        disk.wait_for("stderr", "handed 2 files");
        disk.write("from/b", "from/B");
        running.terminate();
        assert_eq!(running.status(), 0);
        assert_eq!(disk.read("calls"), "a b.\na b.\n");
        assert_eq!(disk.read("to/b"), "from/B");
    }

    #[test]
    fn an_unreadable_file_is_not_passed_to_the_template() {
        one_unreadable_file_among_100(&[COPY]);
    }

    #[test]
    fn a_template_that_hangs_ends_in_a_time_out() {
        let disk = Disk::with(&["from/file"]);
        let hanging = "--sync-template=: {source} {target}; sleep 600";
        assert!(
            disk.sync(&["from", "to", hanging, "--timeout=1"], 1)
                .contains("no progress")
        );
    }

    #[test]
    fn a_template_that_hangs_after_it_has_worked_is_retried() {
        let disk = Disk::with(&["from/file"]);
        let hanging_once =
            format!("{COPY} && if [ -e hang ]; then rm hang; sleep 600; fi; echo done >> calls");
        let mut running = disk.start(&["from", "to", &hanging_once, "--timeout=3", "--every=1h"]);
        disk.wait_for("stderr", "handed 1 file");
        disk.write("hang", "");
        disk.write("from/late", "late");
        running.terminate();
        assert_eq!(running.status(), 0, "{}", disk.read("stderr"));
        assert_eq!(disk.read("calls"), "done\ndone\n");
    }

    #[test]
    fn a_second_sigterm_cuts_the_last_pass_short() {
        let disk = Disk::with(&["from/file"]);
        let hanging = "--sync-template=echo {source} {target} > calls; sleep 600";
        let mut running = disk.start(&["from", "to", hanging, "--timeout=1h", "--every=1"]);
        disk.wait_for("calls", "from");
        running.terminate();
        disk.wait_for("stderr", "last pass");
        running.terminate();
        assert_eq!(running.status(), 143);
    }
}
