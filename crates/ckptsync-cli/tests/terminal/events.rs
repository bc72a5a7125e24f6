use std::process::Stdio;

use serde_json::{Value, json};

use crate::TWO_SAVES;
use crate::machine::{Ended, Machine};

/// The JSON events other than plain messages, with the fields that vary between runs normalised.
fn events(ended: &Ended) -> Value {
    let normalise = |line: &str| {
        let mut event: Value = serde_json::from_str(line).expect(line);
        let fields = event.as_object_mut().unwrap();
        let time = fields.remove("time").unwrap();
        time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        assert!(fields.remove("message").unwrap().is_string());
        for name in ["store", "id", "seconds", "path", "hint"] {
            if let Some(value) = fields.get_mut(name).filter(|value| !value.is_null()) {
                *value = json!(if value.is_number() { "number" } else { "text" });
            }
        }
        event
    };
    let all = ended.log.lines().map(normalise);
    all.filter(|event| event["event"] != "message").collect()
}

fn checkpoint_event(event: &str, step: u32, loss: f64, bytes: u32, more: Value) -> Value {
    let mut fields = json!({
        "level": "info", "event": event, "store": "text", "id": "text",
        "name": format!("step-{step}"), "step": step, "metrics": {"loss": loss}, "bytes": bytes,
    });
    let Value::Object(more) = more else { panic!() };
    fields.as_object_mut().unwrap().extend(more);
    fields
}

#[test]
fn a_run_reports_start_commit_prune_and_end_and_the_next_run_reports_its_restore() {
    let machine = Machine::new();
    let options = "--marker DONE --keep 1 --log-format json";
    let start = |path| json!({"level": "info", "event": "start", "store": "text", "path": path});
    let end = |status| json!({"level": "info", "event": "end", "store": "text", "status": status, "name": "step-2", "step": 2});
    let timed = json!({"seconds": "number"});
    assert_eq!(
        events(&machine.run(options, TWO_SAVES)),
        json!([
            start(None),
            checkpoint_event("commit", 1, 0.5, 13, timed.clone()),
            checkpoint_event("commit", 2, 0.25, 14, timed),
            checkpoint_event("prune", 1, 0.5, 13, json!({})),
            end(0),
        ])
    );
    let fetched = json!({"seconds": "number", "path": "text", "fetched": 14});
    assert_eq!(
        events(&machine.neighbour().run(options, "raise SystemExit(7)")),
        json!([
            checkpoint_event("restore", 2, 0.25, 14, fetched),
            start(Some("text")),
            end(7)
        ])
    );
}

#[test]
fn a_late_file_is_reported_as_a_revision() {
    let late = format!("{TWO_SAVES}        Path('out/step-2/late').write_text('123456')\n");
    let ended = Machine::new().run("--marker DONE --log-format json", &late);
    assert_eq!(
        events(&ended)[3],
        checkpoint_event("revision", 2, 0.25, 20, json!({}))
    );
}

#[test]
fn save_prune_and_restore_report_the_same_events() {
    let machine = Machine::new();
    machine.save(1, "--metric loss=0.5");
    let saved = machine.save(2, "--metric loss=0.25 --log-format json");
    let timed = json!({"seconds": "number"});
    assert_eq!(
        events(&saved),
        json!([checkpoint_event("commit", 2, 0.25, 4, timed)])
    );
    let pruned = machine.ckptsync("prune store --keep 1 --log-format json");
    assert_eq!(
        events(&pruned),
        json!([checkpoint_event("prune", 1, 0.5, 4, json!({}))])
    );
    let restored = machine.ckptsync("restore store out --log-format json");
    let fetched = json!({"seconds": "number", "path": "text", "fetched": 4});
    assert_eq!(
        events(&restored),
        json!([checkpoint_event("restore", 2, 0.25, 4, fetched)])
    );
}

#[test]
fn a_failure_is_an_event_even_when_quiet_or_caused_by_a_setting() {
    let machine = Machine::new();
    machine.save(1, "");
    let missing = machine.ckptsync("restore store out --step 9 -q --log-format json");
    let failure = json!([{"level": "error", "event": "failure", "hint": "text"}]);
    assert_eq!(events(&missing), failure);
    let variables = [
        ("CKPTSYNC_LOG_FORMAT", "json"),
        ("CKPTSYNC_BWLIMIT", "fast"),
    ];
    let refused = machine.with(&variables, "ls store");
    assert_eq!(
        events(&refused),
        json!([{"level": "error", "event": "failure"}])
    );
    let restarted = machine.run("--restarts 1 -q --log-format json", "raise SystemExit(1)");
    assert_eq!(
        events(&restarted),
        json!([{"level": "warning", "event": "failure"}])
    );
}

#[test]
fn the_last_line_of_a_run_is_a_command_that_fetches_the_last_safe_step() {
    let machine = Machine::new();
    let log = machine.run("", "pass").log;
    assert!(
        log.lines()
            .last()
            .unwrap()
            .contains("no checkpoint was stored"),
        "{log}"
    );

    let log = machine.run("--marker DONE", TWO_SAVES).log;
    let (summary, command) = log
        .lines()
        .last()
        .unwrap()
        .split_once("; to get it: ckptsync ")
        .unwrap();
    assert_eq!(summary, "ckptsync: step 2 is safe as step-2");
    let elsewhere = Machine::new();
    elsewhere.ckptsync(command).with_status(0);
    assert_eq!(elsewhere.local(), ["step-2"]);
}

#[test]
fn a_line_does_not_run_into_the_trainers_bar_in_a_file_or_a_pipe() {
    let (machine, bar) = (Machine::new(), r"import sys; sys.stderr.write('\r50%')");
    let log = machine.run("", bar).log;
    assert!(log.contains("afresh\n\r50%\nckptsync: "), "{log:?}");
    let log = machine.run("", "pass").log;
    assert!(!log.contains("\n\n"), "{log:?}");

    let mut piped = machine.command("run out store -- python3 -c");
    let log = piped
        .arg(bar)
        .stderr(Stdio::piped())
        .output()
        .unwrap()
        .stderr;
    let log = String::from_utf8(log).unwrap();
    assert!(log.contains("afresh\n\r50%\nckptsync: "), "{log:?}");
}

#[test]
fn a_long_transfer_reports_in_plain_lines_without_a_terminal() {
    let machine = Machine::new();
    for shard in 0..200 {
        machine.write(&format!("data/{shard}"), vec![shard; 100_000]);
    }
    let syncing = machine.spawn(&mut machine.command("sync data copy --bwlimit 200k"));
    syncing
        .logged("ckptsync: syncing: ")
        .logged(" of 19.1 MiB, ")
        .logged(" left\n");
}

#[test]
fn quiet_still_prints_results() {
    let saved = Machine::new().save(1, "--quiet");
    assert_eq!((saved.log.as_str(), saved.stdout.lines().count()), ("", 1));
}
