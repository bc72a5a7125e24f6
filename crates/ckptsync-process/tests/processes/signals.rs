use rustix::process::Signal;

use crate::job::{Job, WRAPPER, state_of, wait_until};

const TRAINER: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/processes/counting_trainer.py"
);
const ALL: [(Signal, &str); 5] = [
    (Signal::TERM, "SIGTERM"),
    (Signal::INT, "SIGINT"),
    (Signal::HUP, "SIGHUP"),
    (Signal::USR1, "SIGUSR1"),
    (Signal::USR2, "SIGUSR2"),
];

/// Lets the trainer end, and returns the signals that it and its worker got, sorted.
fn deliveries(job: &mut Job) -> [String; 2] {
    job.type_in("end\n");
    ["trainer got:", "worker got:"].map(|who| {
        let line = job.expect(who);
        let mut names: Vec<&str> = line.split(' ').collect();
        names.sort_unstable();
        names.join(" ")
    })
}

fn send_each(send: impl Fn(&Job, Signal)) -> [String; 2] {
    let mut job = Job::start(&[WRAPPER, "python3", TRAINER]);
    job.expect("ready");
    for (signal, name) in ALL {
        send(&job, signal);
        assert_eq!(job.expect("wrapper handled"), name);
    }
    deliveries(&mut job)
}

const EACH_ONCE: &str = "SIGHUP SIGINT SIGTERM SIGUSR1 SIGUSR2";

#[test]
fn a_signal_to_us_reaches_the_trainer_once_and_not_its_worker() {
    assert_eq!(send_each(Job::signal), [EACH_ONCE, ""]);
}

#[test]
fn a_signal_to_our_group_is_not_sent_again() {
    assert_eq!(send_each(Job::signal_group), [EACH_ONCE, EACH_ONCE]);
}

#[test]
fn a_signal_to_us_right_after_one_to_the_group_is_forwarded() {
    let mut job = Job::start(&[WRAPPER, "python3", TRAINER]);
    let trainer = job.expect("ready");
    job.signal_group(Signal::USR1);
    job.expect("wrapper handled");
    wait_until("the trainer has taken the first", || {
        state_of(&trainer) == Some('S')
    });
    job.signal(Signal::USR1);
    job.expect("wrapper handled");
    assert_eq!(deliveries(&mut job), ["SIGUSR1 SIGUSR1", "SIGUSR1"]);
}

#[test]
fn a_trainer_that_left_our_group_still_gets_the_groups_signal() {
    let mut job = Job::start(&[WRAPPER, "setsid", "python3", TRAINER]);
    job.expect("ready");
    job.signal_group(Signal::TERM);
    job.expect("wrapper handled");
    assert_eq!(deliveries(&mut job), ["SIGTERM", ""]);
}

#[test]
fn ctrl_c_reaches_the_trainer_once_and_does_not_reach_a_tool() {
    let folder = tempfile::tempdir().unwrap();
    let (started, go) = (folder.path().join("started"), folder.path().join("go"));
    let tool = format!("TOOL=: >{started:?}; until [ -e {go:?} ]; do sleep 0.05; done");
    let mut job = Job::on_terminal(&["env", &tool, WRAPPER, "python3", TRAINER]);
    job.expect("ready");
    wait_until("the tool runs", || started.exists());
    job.type_in("\x03");
    job.expect("wrapper handled SIGINT");
    assert_eq!(deliveries(&mut job), ["SIGINT", "SIGINT"]);
    std::fs::write(go, "").unwrap();
    assert_eq!(job.expect("tool ended with"), "0");
}

#[test]
fn ctrl_z_stops_the_job_and_fg_lets_the_trainer_read_the_terminal_again() {
    let script = r#""$0" python3 "$1"; echo shell is back; read _; fg"#;
    let mut job = Job::on_terminal(&["sh", "-mc", script, WRAPPER, TRAINER]);
    let trainer = job.expect("ready");
    job.type_in("\x1a");
    job.expect("shell is back");
    wait_until("the trainer is stopped", || state_of(&trainer) == Some('T'));
    job.type_in("\nhello\n");
    assert_eq!(job.expect("read:"), "hello");
    assert_eq!(job.expect("wrapper ends with"), "0");
}

#[test]
fn a_signal_that_nohup_ignores_stays_ignored() {
    let mut job = Job::start(&["nohup", WRAPPER, "python3", TRAINER]);
    job.expect("ready");
    job.signal_group(Signal::HUP);
    job.signal(Signal::USR2);
    assert_eq!(job.expect("wrapper handled"), "SIGUSR2");
    assert_eq!(deliveries(&mut job), ["SIGUSR2", ""]);
    assert_eq!(job.count("SIGHUP"), 0);
}

#[test]
fn the_status_is_the_trainers_or_128_plus_its_signal() {
    for (script, status) in [("exit 0", 0), ("exit 7", 7), ("kill -9 $$", 137)] {
        assert_eq!(
            Job::start(&[WRAPPER, "sh", "-c", script]).status(),
            Some(status)
        );
    }
    let mut job = Job::start(&[WRAPPER, "sh", "-c", "echo ready; exec sleep 600"]);
    job.expect("ready");
    job.signal(Signal::TERM);
    assert_eq!(job.status(), Some(143));
}
