//! One thing that is slow or failing must not stop the rest of a run.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use integration_tests::{Job, Machine, Minio, Run, tools};
use rustix::process::Signal;
use tempfile::{TempDir, tempdir};

use crate::backend::{Backend, template_without_delete};

const VAULT: &str = "vault://job";
const FILES: [&str; 2] = ["model.safetensors", "trainer_state.json"];
const PRUNING_WARNING: &str = "cannot remove old checkpoints";

/// Starts `run` around a trainer that only waits, so that the test can write the checkpoints.
fn start(machine: &Machine, uri: &str, options: &[&str], script: &str) -> Job {
    let script = format!("{script}\necho ready; until [ -e done ]; do sleep 0.05; done");
    let words = [&["run", "out", uri], options, &["--", "sh", "-c", &script]].concat();
    let job = machine.ckptsync(words).start();
    job.wait_for_output("ready");
    job
}

fn save_each(machine: &Machine, job: &Job, steps: impl IntoIterator<Item = u64>) {
    for step in steps {
        for file in FILES {
            machine.write(format!("out/checkpoint-{step}/{file}"), "{}");
        }
        job.wait_for_output(&format!("saved checkpoint-{step} "));
    }
}

fn stored_steps(machine: &Machine, uri: &str) -> Vec<u64> {
    let listed = machine.checkpoints(uri);
    listed.iter().filter_map(|it| it.step).collect()
}

fn with_delete(root: &TempDir, command: &str) -> Machine {
    let template = template_without_delete(root);
    Machine::new().with_config(&format!("{template}delete = '{command}'"))
}

/// `broken` reaches the store of `backend`, and cannot delete there.
fn stores_every_checkpoint_and_the_next_run_cleans_up(broken: &Machine, backend: &Backend) {
    let uri = backend.uri();
    let job = start(broken, &uri, &["--keep", "2"], "");
    save_each(broken, &job, 1..=15);
    broken.write("done", "");
    let ended = job.wait().assert_success();
    assert_eq!(ended.stderr.matches("warning").count(), 1, "{ended}");
    assert!(ended.stderr.contains(PRUNING_WARNING), "{ended}");

    let next = ["run", "out", &uri, "--keep", "2", "--", "true"];
    backend.new_machine().ckptsync(next).succeeds();
    backend.assert_holds_exactly(&[14, 15], &FILES);
}

/// Returns the endpoint of a proxy to `port` that answers every S3 delete with status 500.
fn failing_deletes(port: u16) -> String {
    const ANSWER: &[u8] =
        b"HTTP/1.1 500 Internal Server Error\r\ncontent-length: 0\r\nconnection: close\r\n\r\n";
    let relay = move |mut client: TcpStream| -> io::Result<()> {
        let mut server = TcpStream::connect(("127.0.0.1", port))?;
        let (mut from, mut to) = (server.try_clone()?, client.try_clone()?);
        thread::spawn(move || io::copy(&mut from, &mut to));
        let mut buffer = vec![0; 64 << 10];
        while let length @ 1.. = client.read(&mut buffer)? {
            // A client sends a request only after the last answer, so each begins a read.
            let text = String::from_utf8_lossy(&buffer[..length]);
            let line = text.lines().next().unwrap_or_default();
            if line.starts_with("DELETE ")
                || (line.starts_with("POST ") && line.contains("?delete"))
            {
                client.write_all(ANSWER)?;
                io::copy(&mut client, &mut io::sink())?;
                break;
            }
            server.write_all(&buffer[..length])?;
        }
        server.shutdown(Shutdown::Both)
    };
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            thread::spawn(move || relay(client));
        }
    });
    endpoint
}

#[test]
fn s3_that_answers_500_to_deletes_costs_one_warning_and_no_checkpoint() {
    let minio = Minio::start();
    let broken = Machine::new().connected_to(&minio.at(&failing_deletes(minio.port())));
    stores_every_checkpoint_and_the_next_run_cleans_up(&broken, &Backend::S3(minio));
}

#[test]
fn a_busy_delete_template_costs_one_warning_and_no_checkpoint() {
    let root = tempdir().unwrap();
    let broken = with_delete(&root, "echo {target}: Device or resource busy >&2; false");
    stores_every_checkpoint_and_the_next_run_cleans_up(&broken, &Backend::Template(root));
}

#[test]
fn a_delete_template_that_fails_or_hangs_stalls_neither_commits_nor_the_exit() {
    for delete in ["false {target}", "sleep 600; false {target}"] {
        let root = tempdir().unwrap();
        let machine = with_delete(&root, delete);
        let job = start(&machine, VAULT, &["--keep", "1", "--timeout", "3"], "");
        save_each(&machine, &job, 1..=4);
        machine.write("done", "");
        job.wait().assert_success();
        assert_eq!(stored_steps(&machine, VAULT).last(), Some(&4));
    }
}

#[test]
fn sigterm_during_a_slow_prune_stores_the_exit_checkpoint_within_the_grace() {
    let root = tempdir().unwrap();
    let deleting = root.path().join("deleting");
    let slow = format!("touch {}; sleep 4; rm -rf {{target}}", deleting.display());
    let machine = with_delete(&root, &slow);
    let on_term = "trap 'cp -r out/checkpoint-3 new; mv new out/checkpoint-4; exit 0' TERM";
    let job = start(&machine, VAULT, &["--keep", "1", "--grace", "10"], on_term);
    save_each(&machine, &job, 1..=3);
    job.wait_until("a delete has begun", |_| deleting.exists());
    job.signal(Signal::TERM);
    job.wait().assert_success();
    assert_eq!(stored_steps(&machine, VAULT).last(), Some(&4));
}

/// Saves 8 MiB forty times and keeps two, while the store is away. Step 4 has the lowest loss.
const FILLS_THE_DISK: &str = r#"
import json, shutil, sys, time
from pathlib import Path
away = Path(sys.argv[1])
away.touch()
for step in range(1, 41):
    folder = Path(f"disk/out/checkpoint-{step}")
    folder.mkdir()
    (folder / "weights.npy").write_bytes(bytes(8 << 20))
    (folder / "metrics.json").write_text(json.dumps({"loss": abs(step - 4)}))
    while (folder / "metrics.json").stat().st_nlink == 1:
        time.sleep(0.01)
    time.sleep(0.2)
    shutil.rmtree(f"disk/out/checkpoint-{step - 2}", ignore_errors=True)
away.unlink()
print("trained to the end")
"#;

#[test]
fn with_the_store_away_held_checkpoints_leave_the_trainer_room_and_the_least_valuable_go() {
    let root = tempdir().unwrap();
    let away = root.path().join("away");
    let template = template_without_delete(&root);
    let guarded = format!("test ! -e {} && mkdir", away.display());
    let machine = Machine::new().with_config(&template.replace("mkdir", &guarded));
    let script = r#"mkdir disk && mount -t tmpfs -o size=100m none disk && exec "$@""#;
    let mut command = machine.command("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", script, "sh"]);
    command
        .arg(tools::ckptsync())
        .args(["run", "disk/out", VAULT, "--marker", "metrics.json"]);
    command.args(["--keep", "1", "--best", "min-loss", "--keep-every", "2"]);
    let ended = command
        .args(["--", "python3", "-c", FILLS_THE_DISK])
        .arg(&away)
        .fails();
    assert_eq!(ended.stdout, "trained to the end\n", "{ended}");
    assert_eq!(ended.status.code(), Some(74), "{ended}");

    let stored = stored_steps(&machine, VAULT);
    let lost: Vec<_> = (2..=40)
        .step_by(2)
        .filter(|it| !stored.contains(it))
        .collect();
    // The best stays, and of the other milestones the oldest go.
    assert_eq!((stored[0], lost[0]), (4, 2), "{ended}");
    assert!(
        stored.len() >= 8 && lost.last() < stored.get(1),
        "{stored:?}"
    );
    for step in lost {
        let warning = format!("gave up checkpoint-{step},");
        assert!(ended.stderr.contains(&warning), "{ended}");
    }
}

/// How many manifests a template copies down during ten commits, after `history` earlier ones.
fn manifests_copied(history: u64, options: &[&str]) -> usize {
    let root = tempdir().unwrap();
    let filler = Machine::new();
    for step in 1..=history {
        for file in FILES {
            filler.write(format!("out/checkpoint-{step}/{file}"), "{}");
        }
    }
    let folder = root.path().join("job").display().to_string();
    filler
        .ckptsync(["run", "out", &folder, "--", "true"])
        .succeeds();

    let log = root.path().join("copied");
    let template = template_without_delete(&root);
    let counting = format!(
        "down = 'find {{source}} -name manifest.json >> {}; ",
        log.display()
    );
    let config = template.replace("down = '", &counting) + "delete = 'rm -rf {target}'";
    let machine = Machine::new().with_config(&config);
    let job = start(&machine, VAULT, options, "");
    save_each(&machine, &job, [history + 1]);
    fs::write(&log, "").unwrap();
    save_each(&machine, &job, history + 2..=history + 11);
    machine.write("done", "");
    job.wait().assert_success();
    let copied = fs::read_to_string(log).unwrap().lines().count();
    assert_eq!(stored_steps(&machine, VAULT).len() as u64, history + 11);
    copied
}

#[test]
fn a_commit_to_a_template_store_with_200_checkpoints_does_not_copy_their_manifests() {
    for options in [&[][..], &["--keep", "2", "--keep-every", "1"]] {
        // The whole list may be read once in a while, but not for each commit.
        let copied = manifests_copied(200, options);
        assert!(
            copied <= 2 * 211,
            "{copied} manifests for ten commits with {options:?}"
        );
    }
}
