//! Whether a deduplicating store gives space back, over many saves that keep two.

use std::fs::{self, File};
use std::io::{Read, copy};
use std::os::unix::fs::FileExt;

use integration_tests::{Machine, Run, digests, random_bytes};

use crate::Bench;
use crate::contender::{Contender, RESTIC_REPOSITORY, Tool, empty_store, stored_bytes};
use crate::measure::MIB;
use crate::report::{Report, Target};
use crate::workload::Training;

const SAVES: u64 = 50;
const SIZE: u64 = 64 << 20;
/// Each save rewrites some blocks, so that every pack dies a little at a time.
const BLOCK: u64 = 1 << 20;
const BLOCKS_CHANGED: usize = 6;
const WEIGHTS: &str = "checkpoint-1/weights";

pub fn keep_two(bench: &Bench, report: &mut Report) {
    let mut packed = Contender::packed();
    packed.save += " --keep 2";
    let (mut rows, mut targets) = (Vec::new(), Vec::new());
    for contender in bench.chosen(vec![packed, Contender::restic()]) {
        let kept = store_after(bench, &contender, 1) as f64;
        let live = store_after(bench, &contender, SAVES - 1) as f64;
        let [kept_mib, live_mib] = [kept, live].map(|bytes| format!("{:.1}", bytes / MIB));
        rows.push([
            contender.name.clone(),
            kept_mib,
            live_mib,
            format!("{:.2}", kept / live),
        ]);
        report.commands(contender.script());
        if contender.tool == Tool::Ckptsync {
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
        "{SAVES} saves of {blocks} MiB of bf16 weights; before each, {BLOCKS_CHANGED} random MiB \
         change. \"Live\" is a new store with only the last two. restic prunes once, at the end."
    ));
    report.table(["Tool", "Store MiB", "Live MiB", "Ratio"], rows);
    report.targets(targets);
}

fn forget() -> String {
    format!("{RESTIC_REPOSITORY} forget --keep-last 2 --prune")
}

/// The size of a store that was given every checkpoint from number `first` on.
fn store_after(bench: &Bench, contender: &Contender, first: u64) -> u64 {
    let (minio, endpoint) = (&bench.minio, bench.minio.endpoint());
    let machine = contender.machine(minio, &endpoint);
    let run = |action: &str| drop(contender.command(&machine, &endpoint, action).succeeds());
    contender.init.iter().for_each(|init| run(init));
    let weights = first_weights(&machine);
    let mut luck = fastrand::Rng::with_seed(bench.seed);
    for number in 1..=SAVES {
        for _ in 0..BLOCKS_CHANGED {
            nudge(&weights, luck.u64(..SIZE / BLOCK) * BLOCK, luck.u64(..));
        }
        if number >= first {
            run(&contender.save);
        }
    }
    if contender.tool == Tool::Restic {
        run(&forget());
    }
    let stored = stored_bytes(minio);
    run(&contender.restore);
    let [saved, restored] =
        ["checkpoint-1", "out/checkpoint-1"].map(|at| digests(&machine.path(at)));
    assert!(saved == restored, "{} restored other bytes", contender.name);
    empty_store(minio);
    eprintln!(
        "{}, saves {first} to {SAVES}: {stored} bytes",
        contender.name
    );
    stored
}

fn first_weights(machine: &Machine) -> File {
    let model = File::open(Training::Bf16.folder(4).join("model.safetensors"));
    fs::create_dir(machine.path("checkpoint-1")).expect("an empty machine");
    let mut weights = File::create_new(machine.path(WEIGHTS)).expect("a new file");
    copy(&mut model.expect("the model").take(SIZE), &mut weights).expect("room for the weights");
    weights
}

/// Changes the last bit of a number here and there, which leaves the block as compressible as it was.
fn nudge(weights: &File, offset: u64, seed: u64) {
    let mut block = vec![0; BLOCK as usize];
    weights
        .read_exact_at(&mut block, offset)
        .expect("a whole block");
    for (stretch, noise) in block
        .chunks_mut(512)
        .zip(random_bytes(seed, BLOCK as usize / 512))
    {
        stretch[usize::from(noise) * 2] ^= 1;
    }
    weights
        .write_all_at(&block, offset)
        .expect("a file of ours");
}
