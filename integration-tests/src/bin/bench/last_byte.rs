//! How long after its last byte a save of several shards is safe.

use std::fs::{self, File};
use std::io::Write;
use std::thread::sleep;
use std::time::{Duration, Instant};

use integration_tests::{Machine, Minio, Run, digests, random_bytes};

use crate::Bench;
use crate::measure::Series;
use crate::namespace::BandwidthLimit;
use crate::report::{Report, Target};
use crate::tool::{self, ToolConfig, URI};

const SHARDS: u32 = 8;
/// Each shard is written over one second, in this many pieces of 1 MiB. The link needs 9 s for all.
const PIECES: u32 = 128;

pub fn measure(bench: &Bench, report: &mut Report) {
    let (minio, rounds) = (&bench.minio, bench.rounds.unwrap_or(3));
    let measure = |seconds: fn(&Minio) -> f64| -> Series {
        let round = |_| {
            tool::empty_store(minio);
            rustix::fs::sync();
            seconds(minio)
        };
        (0..rounds).map(round).collect()
    };
    let (ours, s5cmd) = (measure(until_saved), measure(until_s5cmd_ends));
    report.table(
        ["Tool", "From the last byte until it is stored, s"],
        [("ckptsync run", &ours), ("s5cmd", &s5cmd)].map(|(name, it)| [name.into(), it.summary()]),
    );
    report.targets([Target {
        what: "Over s5cmd's".to_owned(),
        measured: ours.median() / s5cmd.median(),
        at_most: 0.4,
    }]);
}

fn until_saved(minio: &Minio) -> f64 {
    let machine = Machine::new().connected_to(minio);
    let mut run = machine.ckptsync(["run", "out", URI, "--marker=DONE", "--"]);
    let job = run
        .args(["sh", "-c", "echo started; exec sleep 86400"])
        .start();
    job.wait_for_output("started");
    let seconds = {
        let _limit = BandwidthLimit::to_one_gigabit();
        let ended = save(&machine, "out/checkpoint-1");
        job.wait_for_output("saved checkpoint-1 ");
        ended.elapsed().as_secs_f64()
    };
    machine.ckptsync(["restore", URI, "copy"]).succeeds();
    let [saved, restored] = ["out", "copy"].map(|it| digests(&machine.path(it)));
    assert!(saved == restored, "the restored files differ");
    seconds
}

fn until_s5cmd_ends(minio: &Minio) -> f64 {
    let (config, endpoint) = (ToolConfig::s5cmd("s5cmd", "cp"), minio.endpoint());
    let (machine, _limit) = (
        config.machine(minio, &endpoint),
        BandwidthLimit::to_one_gigabit(),
    );
    let ended = save(&machine, "checkpoint-1");
    config.command(&machine, &endpoint, &config.save).succeeds();
    ended.elapsed().as_secs_f64()
}

/// Writes the shards one after another, and returns when the last byte was written.
fn save(machine: &Machine, folder: &str) -> Instant {
    let (folder, piece) = (machine.path(folder), random_bytes(1, 1 << 20));
    fs::create_dir_all(&folder).expect("a new folder");
    let start = Instant::now();
    for shard in 0..SHARDS {
        let mut file = File::create(folder.join(format!("shard-{shard}.dat"))).expect("a new file");
        for number in 1..=PIECES {
            let due = Duration::from_secs(1) * (shard * PIECES + number) / PIECES;
            sleep(due.saturating_sub(start.elapsed()));
            file.write_all(&piece).expect("room for the checkpoint");
        }
    }
    fs::write(folder.join("DONE"), "").expect("a new file");
    Instant::now()
}
