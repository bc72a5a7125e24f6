//! How the cost of a sweep grows with the number of its trials.

use std::thread::{scope, sleep};
use std::time::Duration;

use integration_tests::{Machine, Minio, Run, digests, random_bytes};

use crate::Bench;
use crate::counting_proxy::CountingProxy;
use crate::report::Report;
use crate::trees::peak_mib;

const TRIALS: [u64; 3] = [25, 100, 400];
const AT_ONCE: u64 = 8;
const SAVES: u64 = 3;
const SAVE_SIZE: usize = 64 << 10;
const SAVE_INTERVAL: Duration = Duration::from_secs(1);

pub fn measure(bench: &Bench, report: &mut Report) {
    let rows = TRIALS.map(|trials| sweep(&bench.minio, trials));
    let header = [
        "Trials",
        "Requests of `run`",
        "Peak of `run`, MiB",
        "Requests of `restore --all`",
    ];
    report.table(header, rows);
}

fn sweep(minio: &Minio, trials: u64) -> [String; 4] {
    let (proxy, uri) = (
        CountingProxy::start(minio.port()),
        minio.uri(&format!("sweep-{}", fastrand::u64(..))),
    );
    let new_machine = || Machine::new().connected_to(&minio.at(&proxy.endpoint()));
    let requests = || proxy.other_requests() + proxy.mirrored();
    let machine = new_machine();
    let command = ["--", "sh", "-c", "mkfifo end; echo started; exec cat end"];
    let run = ["run", "dir", &uri, "--keep=1", "--marker=DONE"];
    let job = machine.ckptsync([&run[..], &command].concat()).start();
    job.wait_for_output("started\n");
    scope(|threads| {
        for worker in 0..AT_ONCE {
            let (machine, own) = (&machine, (worker..trials).step_by(AT_ONCE as usize));
            threads.spawn(move || own.for_each(|trial| train(machine, trial)));
        }
    });
    let peak = peak_mib(&job);
    machine.write("end", "");
    job.wait().assert_success();

    let (saving, fresh) = (requests(), new_machine());
    fresh.ckptsync(["restore", &uri, "dir", "--all"]).succeeds();
    let mut expected = digests(&machine.path("dir"));
    expected
        .retain(|path, _| !path.contains("/step_") || path.contains(&format!("/step_{SAVES}/")));
    assert!(
        digests(&fresh.path("dir")) == expected,
        "the restored trials differ"
    );
    [
        trials.to_string(),
        saving.to_string(),
        format!("{peak:.0}"),
        (requests() - saving).to_string(),
    ]
}

fn train(machine: &Machine, trial: u64) {
    for step in 1..=SAVES {
        sleep(SAVE_INTERVAL);
        let write =
            |name: &str, bytes: &[u8]| machine.write(format!("dir/trial_{trial}/{name}"), bytes);
        write(
            "train.log",
            "one more step\n".repeat(step as usize).as_bytes(),
        );
        write(
            &format!("step_{step}/state.dat"),
            &random_bytes(trial * SAVES + step, SAVE_SIZE),
        );
        write(&format!("step_{step}/DONE"), b"");
    }
}
