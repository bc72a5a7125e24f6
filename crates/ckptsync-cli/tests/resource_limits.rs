//! The real binary under the limits on address space that schedulers such as Grid Engine set.
#![cfg(target_os = "linux")]

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_ckptsync");
/// `ulimit` counts in KiB.
const ONE_GIGABYTE: &str = "976562";

/// A folder with `source/checkpoint-1` in it, where commands run under one `ulimit`.
struct LimitedMachine {
    folder: TempDir,
    ulimit: String,
}

impl LimitedMachine {
    fn new(ulimit: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let checkpoint = folder.path().join("source/checkpoint-1");
        fs::create_dir_all(&checkpoint).unwrap();
        let write = |name: String, size: usize| {
            let mut bytes = vec![0; size];
            fastrand::Rng::with_seed(size as u64).fill(&mut bytes);
            fs::write(checkpoint.join(name), bytes).unwrap();
        };
        (0..600).for_each(|number| write(format!("shard-{number}.bin"), 10_000 + number));
        write("optimizer.bin".to_owned(), 72 << 20);
        let ulimit = ulimit.to_owned();
        Self { folder, ulimit }
    }

    /// Runs `program` under the limit, checks that it succeeds, and returns its stdout.
    #[track_caller]
    fn run(&self, program: &str, arguments: &[&str]) -> String {
        let output = Command::new("sh")
            .args(["-c", &format!(r#"ulimit {} && exec "$@""#, self.ulimit)])
            .args(["sh", program])
            .args(arguments)
            .current_dir(&self.folder)
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", self.folder.path())
            .output()
            .unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.success(),
            "{arguments:?}: {}\n{stderr}",
            output.status
        );
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn assert_has_checkpoint(&self, folder: &str) {
        let checkpoint = Path::new(folder).join("checkpoint-1");
        self.run(
            "diff",
            &["-r", "source/checkpoint-1", checkpoint.to_str().unwrap()],
        );
    }

    fn save_and_restore(&self, options: &[&str]) {
        self.run(
            BINARY,
            &[&["save", "source/checkpoint-1", "./store"], options].concat(),
        );
        self.run(BINARY, &["restore", "./store", "restored"]);
        self.assert_has_checkpoint("restored");
    }
}

fn with_one_gigabyte() -> LimitedMachine {
    LimitedMachine::new(&format!("-v {ONE_GIGABYTE}"))
}

#[test]
fn save_and_restore_work_in_a_gigabyte_of_address_space() {
    for layout in ["plain", "packed"] {
        with_one_gigabyte().save_and_restore(&["--layout", layout]);
    }
}

#[test]
fn sync_works_in_a_gigabyte_of_address_space() {
    let machine = with_one_gigabyte();
    machine.run(BINARY, &["sync", "source", "./copy"]);
    machine.assert_has_checkpoint("copy");
}

#[test]
fn run_commits_and_resumes_in_a_gigabyte_of_address_space() {
    for layout in ["plain", "packed"] {
        let machine = with_one_gigabyte();
        let run = |folder, trainer: &[&str]| {
            let wrapper = ["run", folder, "./store", "--layout", layout, "--"];
            machine.run(BINARY, &[&wrapper, trainer].concat());
        };
        run("first", &["cp", "-r", "source/checkpoint-1", "first/"]);
        run("second", &["true"]);
        machine.assert_has_checkpoint("second");
    }
}

#[test]
fn a_memory_budget_above_a_small_data_limit_is_reduced_to_fit() {
    LimitedMachine::new("-d 80000").save_and_restore(&["--memory", "2GiB"]);
}

#[test]
fn the_trainer_gets_the_limits_and_environment_that_we_got() {
    let machine = with_one_gigabyte();
    let report = [
        "sh",
        "-c",
        "cat /proc/self/limits; env | grep -v ^CKPTSYNC_ | sort",
    ];
    let wrapped = [["run", "out", "./store", "--"].as_slice(), &report].concat();
    assert_eq!(machine.run(BINARY, &wrapped), machine.run("env", &report));
}
