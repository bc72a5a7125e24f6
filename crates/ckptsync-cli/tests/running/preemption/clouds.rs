//! The notices of each cloud, from a mock that follows its documented protocol.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::mock::{Answer, Mock};
use super::{SAVES_ON_USR2, start, status};
use crate::machine::{Ended, Machine};

const OPTIONS: &str = "--save-signal USR2 --log-format json";

fn ok(body: impl ToString) -> Answer {
    Some((200, body.to_string()))
}

fn error(status: u16) -> Answer {
    Some((status, String::new()))
}

fn in_seconds(seconds: i64) -> Timestamp {
    Timestamp::now() + SignedDuration::from_secs(seconds)
}

/// The source and the kind of each notice.
fn notices(ended: Ended) -> Vec<String> {
    let log = ended.with_status(0).log;
    let events = log
        .lines()
        .filter_map(|it| serde_json::from_str::<Value>(it).ok());
    let text = |it: &Value| it.as_str().unwrap().to_owned();
    let notices = events.filter(|it| it["event"] == "notice");
    notices
        .map(|it| format!("{} {}", text(&it["source"]), text(&it["kind"])))
        .collect()
}

#[derive(Default)]
struct Aws {
    token: u32,
    gives_no_token: bool,
    rebalance: bool,
    action: Option<Value>,
}

fn aws(state: &mut Aws, head: &str) -> Answer {
    if head.starts_with("PUT /latest/api/token ") {
        return match head.contains("x-aws-ec2-metadata-token-ttl-seconds: ") {
            // This is what too low a hop limit looks like.
            _ if state.gives_no_token => None,
            true => ok(format!("token-{}", state.token)),
            false => error(400),
        };
    }
    if !head.contains(&format!(
        "x-aws-ec2-metadata-token: token-{}\n",
        state.token
    )) {
        return error(401);
    }
    match (head.split(' ').nth(1).unwrap(), &state.action) {
        ("/latest/meta-data/spot/instance-action", Some(action)) => ok(action),
        ("/latest/meta-data/events/recommendations/rebalance", _) if state.rebalance => {
            ok(json!({ "noticeTime": Timestamp::now() }))
        }
        _ => error(404),
    }
}

#[test]
fn aws_gives_each_notice_once_even_after_its_token_has_expired() {
    let (machine, mock) = (Machine::new(), Mock::start(aws));
    let env = [(
        "AWS_EC2_METADATA_SERVICE_ENDPOINT",
        &*format!("http://{}/", mock.address),
    )];
    let running = start(&machine, OPTIONS, &env, SAVES_ON_USR2);
    running.logged("ready\n");
    machine.until(|| (mock.count("rebalance") > 0).then_some(()));
    mock.change(|it| (it.token, it.rebalance) = (1, true));
    running.logged("saved checkpoint-1 ");
    mock.change(|it| it.action = Some(json!({ "action": "terminate", "time": in_seconds(120) })));
    running.logged("saved checkpoint-2 ");
    let polls = mock.count("instance-action");
    machine.until(|| (mock.count("instance-action") > polls + 1).then_some(()));
    assert_eq!(status(&machine)["notice"], "aws terminate");
    machine.touch("end");
    assert_eq!(notices(running.end()), ["aws rebalance", "aws terminate"]);
    assert_eq!(mock.count("PUT "), 2);
}

#[test]
fn aws_without_a_token_is_reported_with_the_likely_cause() {
    let (machine, mock) = (Machine::new(), Mock::start(aws));
    mock.change(|it| it.gives_no_token = true);
    let env = [("AWS_EC2_METADATA_SERVICE_ENDPOINT", &*mock.address)];
    let ended = start(&machine, OPTIONS, &env, "logged('hop limit')").end();
    assert_eq!(notices(ended), [""; 0]);
}

#[derive(Default)]
struct Gcp {
    is_down: bool,
    is_preempted: bool,
    maintenance: Option<&'static str>,
}

fn gcp(state: &mut Gcp, head: &str) -> Answer {
    match head.split(' ').nth(1).unwrap() {
        _ if !head.contains("metadata-flavor: Google\n") => error(403),
        _ if state.is_down => error(503),
        "/computeMetadata/v1/instance/preempted" => {
            ok(if state.is_preempted { "TRUE" } else { "FALSE" })
        }
        "/computeMetadata/v1/instance/maintenance-event" => ok(state.maintenance.unwrap_or("NONE")),
        _ => error(404),
    }
}

#[test]
fn google_gives_notice_after_an_outage_but_not_for_a_migration() {
    let (machine, mock) = (Machine::new(), Mock::start(gcp));
    mock.change(|it| it.is_down = true);
    let running = start(
        &machine,
        OPTIONS,
        &[("GCE_METADATA_HOST", &mock.address)],
        SAVES_ON_USR2,
    );
    running.logged("ready\n").logged("may be missed");
    mock.change(|it| (it.is_down, it.maintenance) = (false, Some("MIGRATE_ON_HOST_MAINTENANCE")));
    running.logged("can give notice again");
    mock.change(|it| it.maintenance = Some("TERMINATE_ON_HOST_MAINTENANCE"));
    running.logged("saved checkpoint-1 ");
    mock.change(|it| it.is_preempted = true);
    running.logged("saved checkpoint-2 ");
    machine.touch("end");
    assert_eq!(notices(running.end()), ["gcp maintenance", "gcp preempted"]);
}

#[test]
fn a_trainer_that_saves_on_term_is_stopped_by_a_notice_and_counts_as_preempted() {
    let (machine, mock) = (Machine::new(), Mock::start(gcp));
    let trainer =
        "signal.signal(signal.SIGTERM, lambda *_: (hf(7), sys.exit(0))); wait_for('never')";
    let options = "--save-signal TERM --restarts 1";
    let running = start(
        &machine,
        options,
        &[("GCE_METADATA_HOST", &mock.address)],
        trainer,
    );
    running.logged("ready\n");
    mock.change(|it| it.is_preempted = true);
    running.end().with_status(0);
    let status = status(&machine);
    assert_eq!(
        json!([status["state"], status["step"]]),
        json!(["preempted", 7])
    );
}

fn azure(events: &mut Vec<Value>, head: &str) -> Answer {
    match head.split(' ').nth(1).unwrap() {
        _ if !head.contains("metadata: true\n") => error(400),
        "/metadata/instance/compute/name?api-version=2021-02-01&format=text" => ok("trainer_1"),
        "/metadata/scheduledevents?api-version=2020-07-01" => {
            ok(json!({ "DocumentIncarnation": events.len(), "Events": events }))
        }
        _ => error(404),
    }
}

fn azure_event(kind: &str, machine: &str) -> Value {
    let time = in_seconds(30)
        .strftime("%a, %d %b %Y %H:%M:%S GMT")
        .to_string();
    json!({ "EventType": kind, "EventStatus": "Scheduled", "Resources": [machine], "NotBefore": time })
}

#[test]
fn azure_gives_notice_only_of_our_own_loss_and_nothing_is_approved() {
    let (machine, mock) = (Machine::new(), Mock::start(azure));
    mock.change(|it| {
        it.extend([
            azure_event("Terminate", "trainer_10"),
            azure_event("Freeze", "trainer_1"),
        ])
    });
    let env = [("CKPTSYNC_AZURE_METADATA_ENDPOINT", &*mock.address)];
    let running = start(&machine, OPTIONS, &env, SAVES_ON_USR2);
    running.logged("ready\n");
    mock.change(|it| it.push(azure_event("Preempt", "Trainer_1")));
    running.logged("preempt in ").logged("saved checkpoint-1 ");
    machine.touch("end");
    assert_eq!(notices(running.end()), ["azure preempt"]);
    assert_eq!(mock.count("GET "), mock.count(" HTTP/1.1"));
}

#[test]
fn a_silent_service_is_reported_and_a_bad_address_is_refused() {
    let (machine, mock) = (Machine::new(), Mock::<()>::start(|(), _| None));
    let run = |address, trainer| {
        start(
            &machine,
            OPTIONS,
            &[("GCE_METADATA_HOST", address)],
            trainer,
        )
        .end()
    };
    run(&mock.address, "logged('does not answer')").with_status(0);
    run("not a host", "pass")
        .with_status(1)
        .says("cannot use GCE_METADATA_HOST");
}
