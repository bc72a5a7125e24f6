//! Publishing weights on a link of 1 Gbit/s: from the start of a save until a follower has them.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use integration_tests::{Job, Machine, Minio, Run};

use crate::Bench;
use crate::comparison::{Comparison, Figure};
use crate::counting_proxy::CountingProxy;
use crate::measure::{Series, warm_memory};
use crate::medium::Medium;
use crate::namespace::BandwidthLimit;
use crate::report::{Report, Target};
use crate::series::{self, CheckpointSeries};
use crate::tool::{ToolConfig, URI, empty_store};

const SERIES: CheckpointSeries = CheckpointSeries::Sparse;
const POLL_FLAGS: [&[&str]; 2] = [&[], &["--poll", "0.02"]];
/// The follower's command reads the clock itself, because watching its output would add a delay.
const COMMAND: &str = r#"echo "$(date +%s%N) $CKPTSYNC_RESUME""#;
const UP_AND_DOWN: Figure = |trip| trip.save.wall_seconds + trip.restore.wall_seconds;

pub fn measure(bench: &Bench, report: &mut Report) {
    let saves = bench.rounds.unwrap_or(7).min(series::LONGEST - 1);
    for &medium in &bench.media {
        let (minio, checkpoint) = (medium.minio(), SERIES.checkpoint(2, medium));
        let ours = POLL_FLAGS.map(|flags| {
            let name = format!("`{}`", [&["follow"], flags].concat().join(" "));
            (name, delays(&minio, medium, flags, saves))
        });
        let comparison = Comparison {
            limits_bandwidth: true,
            ..Comparison::new(&minio, &checkpoint)
        };
        let peers = comparison.run(bench, vec![ToolConfig::s5cmd("s5cmd", "cp")], 2);
        let s5cmd = peers.named("s5cmd").map(|s5cmd| s5cmd.series(UP_AND_DOWN));

        report.text(format!("{checkpoint}, on {medium}, for {saves} saves."));
        let rows = ours
            .iter()
            .map(|(name, seconds)| [format!("ckptsync, delta, {name}"), seconds.summary()]);
        let peer_row = s5cmd
            .iter()
            .map(|seconds| ["s5cmd, up and then down".to_owned(), seconds.summary()]);
        report.table(
            ["Tool", "Until the reader has the weights, s"],
            rows.chain(peer_row),
        );
        report.figures(ours.iter().filter_map(|(name, seconds)| {
            Some(Target {
                what: format!("With {name}, over s5cmd's time"),
                measured: seconds.median() / s5cmd.as_ref()?.median(),
                at_most: 0.1,
            })
        }));
        peers.note_commands(report);
    }

    let (fetched, raw) = fetched_bytes(bench.fastest_medium());
    report.text(format!(
        "For the second checkpoint the follower fetched {:.0} kB, which is {:.4} of its raw size.",
        fetched as f64 / 1e3,
        fetched as f64 / raw as f64
    ));
    let save = ToolConfig::delta().save_of("checkpoint-$N");
    for flags in POLL_FLAGS {
        let follow = follow_arguments(flags).join(" ");
        report.commands(format!("ckptsync {follow} COMMAND &\nckptsync {save}\n"));
    }
}

fn delays(minio: &Minio, medium: Medium, flags: &[&str], saves: u32) -> Series {
    let pipeline = Pipeline::start(minio, medium, &minio.endpoint(), flags);
    let limit = BandwidthLimit::to_one_gigabit();
    let seconds = (2..=saves + 1)
        .map(|number| pipeline.publish(number))
        .collect();
    drop((limit, pipeline));
    empty_store(minio);
    seconds
}

/// The bytes that the follower fetches for the second checkpoint, and that checkpoint's size. This
/// is a pass of its own, because a proxy would send each byte over the limited link twice.
fn fetched_bytes(medium: Medium) -> (u64, u64) {
    let minio = medium.minio();
    let proxy = CountingProxy::start(minio.port());
    let pipeline = Pipeline::start(&minio, medium, &proxy.endpoint(), &[]);
    let before = proxy.downloaded();
    pipeline.publish(2);
    (
        proxy.downloaded() - before,
        SERIES.checkpoint(2, Medium::Disk).bytes,
    )
}

fn follow_arguments<'a>(flags: &[&'a str]) -> Vec<&'a str> {
    [&["follow", URI, "model"], flags, &["--"]].concat()
}

/// A machine that saves, and another on which `follow` runs.
struct Pipeline {
    // This comes first, so that it is stopped before its machine is deleted.
    follow: Job,
    follower: Machine,
    trainer: Machine,
    medium: Medium,
    endpoint: String,
}

impl Pipeline {
    /// Returns when the follower has the first checkpoint.
    fn start(minio: &Minio, medium: Medium, follower_endpoint: &str, flags: &[&str]) -> Self {
        let follower = medium.machine().connected_to(&minio.at(follower_endpoint));
        let mut follow = follower.ckptsync(follow_arguments(flags));
        let pipeline = Self {
            follow: follow.args(["sh", "-c", COMMAND]).start(),
            follower,
            trainer: medium.machine().connected_to(minio),
            medium,
            endpoint: minio.endpoint(),
        };
        pipeline.publish(1);
        pipeline
    }

    /// The seconds from the start of the save until the follower's command starts.
    fn publish(&self, number: u32) -> f64 {
        let (config, name) = (ToolConfig::delta(), series::name(number));
        let checkpoint = SERIES.checkpoint(number, self.medium);
        checkpoint.move_to(&self.trainer, &name);
        // A random wait of up to two default polls keeps the saves out of step with them.
        sleep(Duration::from_millis(fastrand::u64(..1500)));
        rustix::fs::sync();
        warm_memory(checkpoint.bytes);

        let mut save = config.command(&self.trainer, &self.endpoint, &config.save_of(&name));
        let start = SystemTime::now();
        save.succeeds();
        self.follow.wait_for_output(&format!("/{name}\n"));

        let printed = self.follow.stdout();
        let line = printed.lines().last().and_then(|line| line.split_once(' '));
        let (nanoseconds, folder) = line.expect("a time and a path");
        let arrival = UNIX_EPOCH + Duration::from_nanos(nanoseconds.parse().expect("a time"));
        checkpoint.assert_restored(&self.follower.path(folder), "follow");
        if number > 1 {
            fs::remove_dir_all(self.trainer.path(series::name(number - 1)))
                .expect("a folder of ours");
        }
        let delay = arrival.duration_since(start).expect("a steady clock");
        eprintln!("{name} arrived after {delay:.3?}");
        delay.as_secs_f64()
    }
}
