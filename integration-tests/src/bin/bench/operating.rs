//! How long a person waits for `status`, and a follower for a checkpoint.

use std::thread::sleep;
use std::time::{Duration, Instant};

use integration_tests::{Machine, Minio, Run, SteadyTrainer};

use crate::Bench;
use crate::distant_proxy::DistantProxy;
use crate::measure::{Series, sample};
use crate::report::{Report, Target};

const RUNS: usize = 100;

pub fn measure(bench: &Bench, report: &mut Report) {
    let (minio, rounds) = (&bench.minio, bench.rounds.unwrap_or(5));
    let proxy = DistantProxy::start(minio.port());
    let distant = || Machine::new().connected_to(&minio.at(&proxy.endpoint()));
    let status = status_seconds(minio, &distant(), rounds);
    let delay = follow_seconds(minio, &distant(), 4 * rounds);
    let target = |what: &str, measured| Target {
        what: what.to_owned(),
        measured,
        at_most: 2.0,
    };
    report.figures([
        target(
            &format!("`status` of {RUNS} runs, median s"),
            status.median(),
        ),
        target(
            "From a commit to the command of `follow`, median s",
            delay.median(),
        ),
        target("The same, slowest s", delay.max()),
    ]);
}

fn status_seconds(minio: &Minio, laptop: &Machine, rounds: u32) -> Series {
    let machine = Machine::new().connected_to(minio);
    for steps in 1..=3 {
        let trainer = SteadyTrainer::new(1 << 10, steps);
        machine
            .ckptsync(trainer.under_ckptsync("store", &[]))
            .succeeds();
    }
    for run in 0..RUNS {
        let uri = minio.uri(&format!("runs/run-{run}"));
        machine.ckptsync(["sync", "store", &uri]).succeeds();
    }
    let status = || laptop.ckptsync(["status", &minio.uri("runs")]);
    assert_eq!(status().succeeds().stdout.matches("finished").count(), RUNS);
    (0..rounds).map(|_| sample(status()).wall_seconds).collect()
}

fn follow_seconds(minio: &Minio, evaluator: &Machine, saves: u32) -> Series {
    let (machine, uri) = (Machine::new().connected_to(minio), minio.uri("followed"));
    let run = [
        "run",
        "out",
        &uri,
        "--marker=DONE",
        "--keep=2",
        "--",
        "sleep",
        "86400",
    ];
    let run = machine.ckptsync(run).start();
    let evaluate =
        r#"echo '{"accuracy": 1}' > "$CKPTSYNC_METRICS"; echo "got ${CKPTSYNC_RESUME##*/}""#;
    let follow = ["follow", &uri, "eval", "--", "sh", "-c", evaluate];
    let follow = evaluator.ckptsync(follow).start();
    let deliver = |step| {
        // A random time, so that the commit is not in step with the polling.
        sleep(Duration::from_millis(fastrand::u64(2000..3000)));
        machine.write(format!("out/step_{step}/state.dat"), [0; 1 << 20]);
        machine.write(format!("out/step_{step}/DONE"), "");
        run.wait_for_output(&format!("saved step_{step} "));
        let committed = Instant::now();
        follow.wait_for_output(&format!("got step_{step}\n"));
        committed.elapsed().as_secs_f64()
    };
    (1..=saves).map(deliver).collect()
}
