//! `save`, `restore`, `ls`, `verify`, `prune` and `backends`, as a user runs them.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

struct Workspace(TempDir);

#[derive(Debug)]
struct Outcome {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Workspace {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, below: &str) -> PathBuf {
        self.0.path().join(below)
    }

    fn write(&self, path: &str, text: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), text).unwrap();
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ckptsync"));
        command
            .args(line.split(' '))
            .current_dir(self.path(""))
            .env_clear();
        command.env("AWS_EC2_METADATA_DISABLED", "true");
        command
    }

    fn run(&self, line: &str) -> Outcome {
        let output = self.command(line).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Outcome {
            status: output.status.code().unwrap(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    fn succeed(&self, line: &str) -> Outcome {
        let outcome = self.run(line);
        assert_eq!(outcome.status, 0, "{line}: {outcome:?}");
        outcome
    }

    /// Saves `step-N`, and returns its id.
    fn save(&self, step: u32, options: &str) -> String {
        self.write(
            &format!("step-{step}/weights"),
            &format!("weights of {step}"),
        );
        let line = format!("save step-{step} store --step {step} {options}");
        self.succeed(line.trim_end()).stdout.trim().to_owned()
    }

    fn listed(&self, field: &str) -> Value {
        let listed: Vec<Value> =
            serde_json::from_str(&self.succeed("ls store --json").stdout).unwrap();
        listed.iter().map(|entry| entry[field].clone()).collect()
    }
}

#[test]
fn a_saved_checkpoint_is_listed_and_restored_under_its_name() {
    let workspace = Workspace::new();
    let id = workspace.save(5, "--metric loss=0.25 --metric accuracy=nan");
    assert_eq!(workspace.listed("id"), json!([id]));
    assert_eq!(
        workspace.listed("metrics"),
        json!([{"accuracy": "NaN", "loss": 0.25}])
    );
    assert_eq!(workspace.listed("bytes"), json!([12]));
    assert!(
        workspace.listed("created")[0]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .is_ok()
    );
    assert!(
        PathBuf::from(workspace.listed("uri")[0].as_str().unwrap())
            .join("weights")
            .is_file()
    );
    assert!(
        workspace
            .succeed("ls store")
            .stdout
            .contains("step-5  5     12 B")
    );

    let path = PathBuf::from(workspace.succeed("restore store out").stdout.trim());
    assert!(path.ends_with("out/step-5"));
    assert_eq!(
        fs::read_to_string(path.join("weights")).unwrap(),
        "weights of 5"
    );
    assert!(!workspace.path(".out.ckptsync").exists());
}

#[test]
fn save_reads_the_step_and_metrics_of_a_known_checkpoint_and_invents_none() {
    let workspace = Workspace::new();
    workspace.write(
        "checkpoint-40/metrics.json",
        r#"{"loss": 0.5, "accuracy": 0.1}"#,
    );
    workspace.write("weights.bin", "x");
    workspace.succeed("save checkpoint-40/ store --metric accuracy=0.9");
    workspace.succeed("save weights.bin store");
    assert_eq!(workspace.listed("step"), json!([40, null]));
    assert_eq!(
        workspace.listed("metrics"),
        json!([{"accuracy": 0.9, "loss": 0.5}, {}])
    );
}

#[test]
fn an_empty_store_lists_as_an_empty_array_and_restores_with_status_3() {
    let workspace = Workspace::new();
    assert_eq!(workspace.succeed("ls store --json").stdout, "[]\n");
    assert_eq!(workspace.run("restore store out").status, 3);
    workspace.save(1, "");
    assert_eq!(workspace.run("restore store out --step 2").status, 1);
}

#[test]
fn save_and_prune_keep_the_best_and_the_newest_and_say_why() {
    let workspace = Workspace::new();
    for (step, loss) in (1..).zip(["nan", "0.5", "0.4", "0.7", "0.9"]) {
        workspace.save(
            step,
            &format!("--metric loss={loss} --keep 2 --best min-loss"),
        );
    }
    assert_eq!(workspace.listed("step"), json!([2, 3, 5]));
    assert!(
        workspace
            .succeed("restore store out --best min-loss")
            .stdout
            .ends_with("step-3\n")
    );

    let plan = workspace
        .succeed("prune store --keep 1 --best min-loss --dry-run")
        .stdout;
    let lines: Vec<&str> = plan.lines().collect();
    assert!(
        lines[0].starts_with("would remove") && lines[1].ends_with("among the best"),
        "{plan}"
    );
    assert_eq!(workspace.listed("step"), json!([2, 3, 5]));

    let warning = workspace
        .succeed("prune store --keep 2 --best acuracy")
        .stderr;
    assert!(
        warning.contains("acuracy is missing or NaN (metrics found in the store: loss)"),
        "{warning}"
    );
    assert_eq!(workspace.listed("step"), json!([3, 5]));
}

#[test]
fn steps_that_go_backwards_cause_a_warning_and_the_highest_step_is_kept() {
    let workspace = Workspace::new();
    workspace.save(700, "");
    assert!(
        workspace
            .succeed("save step-700 store --step 10 --keep 1")
            .stderr
            .contains("from 700 to 10")
    );
    assert_eq!(workspace.listed("step"), json!([700, 10]));
}

#[test]
fn a_flipped_byte_is_named_by_verify_and_by_a_restore_that_falls_back() {
    let workspace = Workspace::new();
    workspace.save(1, "");
    let id = workspace.save(2, "");
    workspace.succeed("verify store");
    workspace.write(&format!("store/data/{id}/step-2/weights"), "weights of 3");

    let verified = workspace.run("verify store");
    assert_eq!(verified.status, 1);
    assert!(
        verified.stdout.contains(&format!("damaged  {id}"))
            && verified.stderr.contains("step-2/weights")
    );
    assert_eq!(workspace.listed("damaged"), json!([false, true]));
    let restored = workspace.succeed("restore store out");
    assert!(restored.stdout.ends_with("step-1\n"));
    assert!(
        restored
            .stderr
            .contains(&format!("warning: step-2 ({id}) is damaged")),
        "{restored:?}"
    );
}

#[test]
fn a_store_whose_only_manifest_is_unreadable_never_looks_empty() {
    for (manifest, expected) in [
        ("{", "is damaged"),
        (r#"{"format": 99}"#, "upgrade ckptsync"),
    ] {
        let workspace = Workspace::new();
        workspace.write(
            &format!("store/commits/{}/manifest.json", workspace.save(1, "")),
            manifest,
        );
        for line in [
            "ls store --json",
            "restore store out",
            "verify store",
            "prune store --keep 1",
            "run out store -- /bin/echo started",
        ] {
            let outcome = workspace.run(line);
            assert_eq!((outcome.status, outcome.stdout.as_str()), (1, ""), "{line}");
            assert!(
                outcome.stderr.contains(expected) && outcome.stderr.contains("hint: "),
                "{outcome:?}"
            );
        }
    }
}

#[test]
fn bad_input_gets_one_error_with_its_cause_and_writes_no_store() {
    let workspace = Workspace::new();
    workspace.write("ckpt/weights", "x");
    for (line, status, expected) in [
        ("save ckpt store --keep 0", 2, "1 or more"),
        ("save ckpt store --keep -1", 2, "1 or more"),
        ("save ckpt store --metric loss", 2, "eval_loss=0.42"),
        ("save ckpt store --best min-", 2, "must name a metric"),
        ("save ckpt store --bwlimit 0", 2, "above 0"),
        ("save ckpt store --memory 512", 2, "at least 8MiB"),
        ("save ckpt s3:/bucket/run", 2, "scheme://"),
        (
            "save ckpt s3://key:hunter2@bucket/run",
            2,
            "must not contain a password",
        ),
        ("save s3://bucket/run ckpt", 2, "order of the arguments"),
        ("prune store", 2, "--keep"),
        (
            "restore store out --step 1 --best loss",
            2,
            "cannot be used with",
        ),
        ("restore store out --id 7", 2, "not a checkpoint id"),
        ("save nothing store", 1, "cannot read nothing"),
        ("save ckpt ftp://host/run", 1, "\"ftp\" (known: "),
        ("save ckpt ckpt/store", 1, "it is inside"),
        ("ls ckpt", 1, "not a ckptsync store"),
        ("ls store --config nothing.toml", 1, "nothing.toml"),
    ] {
        let Outcome {
            status: found,
            stderr,
            ..
        } = workspace.run(line);
        assert_eq!(
            (found, stderr.matches("error:").count()),
            (status, 1),
            "{line}: {stderr}"
        );
        assert!(
            stderr.contains(expected) && !stderr.contains("hunter2"),
            "{line}: {stderr}"
        );
    }
    assert_eq!(fs::read_dir(workspace.path("")).unwrap().count(), 1);
}

#[test]
fn a_config_file_adds_a_scheme() {
    let workspace = Workspace::new();
    workspace.write(
        "c.toml",
        &format!(
            "[backends.nas]\ntype = 'fs'\nroot = '{}'",
            workspace.path("mount").display()
        ),
    );
    fs::create_dir(workspace.path("mount")).unwrap();
    let schemes = workspace.succeed("backends --config c.toml").stdout;
    assert!(
        schemes.contains("nas://") && schemes.contains("file://"),
        "{schemes}"
    );
    workspace.succeed("--config c.toml save c.toml nas://runs/7");
    assert!(workspace.path("mount/runs/7/commits").is_dir());
}

#[test]
fn a_closed_pipe_is_not_a_failure() {
    let workspace = Workspace::new();
    workspace.save(1, "");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = workspace.command("restore store out");
    command
        .stdout(Stdio::from(writer.try_clone().unwrap()))
        .stderr(writer);
    assert!(command.status().unwrap().success());
}

#[test]
fn a_folder_is_not_copied_into_itself_through_another_scheme() {
    let workspace = Workspace::new();
    workspace.write(
        "c.toml",
        &format!(
            "[backends.nas]\ntype = 'fs'\nroot = '{}'",
            workspace.path("").display()
        ),
    );
    workspace.write("top/src/weights", "x");
    for line in [
        "sync top/src nas://top --delete",
        "save top nas://top/store",
        "run top nas://top/store -- /bin/true",
    ] {
        let outcome = workspace.run(&format!("--config c.toml {line}"));
        assert!(
            outcome.status == 1 && outcome.stderr.contains("inside"),
            "{line}: {outcome:?}"
        );
    }
    assert_eq!(fs::read_dir(workspace.path("top")).unwrap().count(), 1);
}

#[cfg(feature = "command")]
#[test]
fn a_template_that_mirrors_keeps_the_logs_that_have_not_changed() {
    let workspace = Workspace::new();
    let mirror = "rm -rf {target} && mkdir -p {target} && cp -R {source}/. {target}";
    let trainer = "echo c >out/config.yaml; echo 1 >out/train.log
        until [ -e store/files/train.log ]; do sleep 0.05; done; echo 2 >>out/train.log";
    let mut run = workspace.command("run out store --every 0.1 --sync-template");
    run.args([mirror, "--", "sh", "-c", trainer])
        .env("PATH", std::env::var_os("PATH").unwrap());
    let output = run.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let stored = |name| fs::read_to_string(workspace.path("store/files").join(name)).unwrap();
    assert_eq!(["config.yaml", "train.log"].map(stored), ["c\n", "1\n2\n"]);
}

/// Starts an S3 server whose listings fail with `status`, either at once or after an empty first
/// page.
#[cfg(feature = "s3")]
fn server_that_fails_listings(status: u16, on_second_page: bool) -> String {
    use std::io::{BufRead, BufReader, Write};
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request: String = lines.take_while(|line| !line.is_empty()).collect();
            let (status, body) = if on_second_page && !request.contains("continuation-token") {
                (
                    200,
                    "<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>2</NextContinuationToken></ListBucketResult>",
                )
            } else {
                (status, "<Error><Code>Refused</Code></Error>")
            };
            let length = body.len();
            let _ = write!(
                stream,
                "HTTP/1.1 {status} X\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n{body}"
            );
        }
    });
    endpoint
}

#[cfg(feature = "s3")]
#[test]
fn a_listing_that_fails_never_starts_the_trainer() {
    for (status, on_second_page) in [(403, false), (500, false), (500, true)] {
        let workspace = Workspace::new();
        let mut run = workspace.command("run out s3://bucket/run --timeout 5 -- /bin/echo started");
        run.env(
            "AWS_ENDPOINT_URL",
            server_that_fails_listings(status, on_second_page),
        );
        run.envs([
            ("AWS_ACCESS_KEY_ID", "key"),
            ("AWS_SECRET_ACCESS_KEY", "secret"),
        ]);
        let output = run.env("HOME", workspace.path("")).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert_eq!(
            (output.status.code(), output.stdout),
            (Some(1), vec![]),
            "{stderr}"
        );
        assert!(
            stderr.starts_with("error: cannot list s3://bucket/run/commits"),
            "{stderr}"
        );
    }
}
