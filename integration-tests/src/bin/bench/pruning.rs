//! Whether a deduplicating store frees space over many saves, of which two are kept.

use std::fs::{self, File};
use std::io::{Read, copy};
use std::os::unix::fs::FileExt;

use integration_tests::{Machine, Run, digests, random_bytes};

use crate::Bench;
use crate::measure::MIB;
use crate::report::{Report, Target};
use crate::tool::{RESTIC_REPOSITORY, Tool, ToolConfig, empty_store, stored_bytes};
use crate::workload::Training;

const SAVES: u64 = 50;
const SIZE: u64 = 64 << 20;
/// Each save rewrites some blocks, so that every pack becomes unneeded a little at a time.
const BLOCK: u64 = 1 << 20;
const BLOCKS_CHANGED: usize = 6;
const WEIGHTS: &str = "checkpoint-1/weights";

pub fn keep_two(bench: &Bench, report: &mut Report) {
    let mut packed = ToolConfig::packed();
    packed.save += " --keep 2";
    let (mut rows, mut targets) = (Vec::new(), Vec::new());
    for config in bench.chosen(vec![packed, ToolConfig::restic()]) {
        let kept = store_after(bench, &config, 1) as f64;
        let live = store_after(bench, &config, SAVES - 1) as f64;
        let [kept_mib, live_mib] = [kept, live].map(|bytes| format!("{:.1}", bytes / MIB));
        rows.push([
            config.name.clone(),
            kept_mib,
            live_mib,
            format!("{:.2}", kept / live),
        ]);
        report.commands(config.script());
        if config.tool == Tool::Ckptsync {
            targets.push(Target {
                what: "The store over its live bytes".to_owned(),
                measured: kept / live,
                at_most: 1.3,
            });
        } else {
            report.commands(format!("restic {}\n", forget()));
        }
    }

    let blocks = SIZE / BLOCK;
    report.text(format!(
        "{SAVES} saves of {blocks} MiB of bf16 weights, of which {BLOCKS_CHANGED} random MiB change \
         before each save. \"Live\" is the size of a new store with only the last two. restic \
         prunes once, at the end."
    ));
    report.table(["Tool", "Store MiB", "Live MiB", "Ratio"], rows);
    report.targets(targets);
}

fn forget() -> String {
    format!("{RESTIC_REPOSITORY} forget --keep-last 2 --prune")
}

/// The size of a store into which every checkpoint from number `first` onwards was saved.
fn store_after(bench: &Bench, config: &ToolConfig, first: u64) -> u64 {
    let (minio, endpoint) = (&bench.minio, bench.minio.endpoint());
    let machine = config.machine(minio, &endpoint);
    let run = |action: &str| drop(config.command(&machine, &endpoint, action).succeeds());
    config.init.iter().for_each(|init| run(init));
    let weights = first_weights(&machine);
    let mut rng = fastrand::Rng::with_seed(bench.seed);
    for number in 1..=SAVES {
        for _ in 0..BLOCKS_CHANGED {
            flip_low_bits(&weights, rng.u64(..SIZE / BLOCK) * BLOCK, rng.u64(..));
        }
        if number >= first {
            run(&config.save);
        }
    }
    if config.tool == Tool::Restic {
        run(&forget());
    }
    let stored = stored_bytes(minio);
    run(&config.restore);
    let [saved, restored] =
        ["checkpoint-1", "out/checkpoint-1"].map(|at| digests(&machine.path(at)));
    assert!(
        saved == restored,
        "{} restored the wrong bytes",
        config.name
    );
    empty_store(minio);
    eprintln!("{}, saves {first} to {SAVES}: {stored} bytes", config.name);
    stored
}

fn first_weights(machine: &Machine) -> File {
    let model = File::open(Training::Bf16.folder(4).join("model.safetensors"));
    fs::create_dir(machine.path("checkpoint-1")).expect("an empty machine");
    let mut weights = File::create_new(machine.path(WEIGHTS)).expect("a new file");
    copy(&mut model.expect("the model").take(SIZE), &mut weights).expect("room for the weights");
    weights
}

/// Flips the lowest bit of one number in every 512 bytes, which leaves the block as compressible as
/// it was.
fn flip_low_bits(weights: &File, offset: u64, seed: u64) {
    let mut block = vec![0; BLOCK as usize];
    weights
        .read_exact_at(&mut block, offset)
        .expect("a whole block");
    for (slice, noise) in block
        .chunks_mut(512)
        .zip(random_bytes(seed, BLOCK as usize / 512))
    {
        slice[usize::from(noise) * 2] ^= 1;
    }
    weights
        .write_all_at(&block, offset)
        .expect("a file of ours");
}
