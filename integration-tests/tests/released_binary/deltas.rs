//! Stores with deltas, or with packs that this version has thinned, in the hands of a release that
//! knows neither.

use std::fs;

use integration_tests::{Machine, Run, digests, random_bytes};

use crate::version::Version;

const WITHOUT_DELTAS: Version = Version::Released("0.1.0");
const MIB: usize = 1 << 20;

fn ckptsync(machine: &Machine, version: Version, words: &str) -> std::process::Command {
    let mut command = machine.command(version.binary());
    command.args(words.split(' '));
    command
}

#[test]
fn a_release_refuses_a_store_with_deltas_and_changes_nothing() {
    let (machine, mut weights) = (Machine::new(), random_bytes(1, MIB));
    for step in 1..=3 {
        weights
            .iter_mut()
            .step_by(999)
            .for_each(|it| *it = it.wrapping_add(1));
        machine.write(format!("step-{step}/weights"), &weights);
        let save = format!("save step-{step} store --layout delta --keep 2");
        ckptsync(&machine, Version::Current, &save).succeeds();
    }
    let before = digests(&machine.path("store"));
    for words in [
        "restore store old",
        "verify store",
        "prune store --keep 1",
        "save step-1 store --layout packed --keep 1",
        "run old store --keep 1 -- true",
    ] {
        let refused = ckptsync(&machine, WITHOUT_DELTAS, words).start().wait();
        let is_told = format!("{refused}").contains("\"delta\"");
        assert!(!refused.status.success() && is_told, "{refused}");
        assert_eq!(digests(&machine.path("store")), before, "{words}");
    }
    ckptsync(&machine, Version::Current, "restore store out").succeeds();
    assert!(fs::read(machine.path("out/step-3/weights")).unwrap() == weights);
}

#[test]
fn each_version_reads_and_thins_a_pack_that_the_other_has_thinned() {
    let (machine, weights) = (Machine::new(), random_bytes(1, 8 * MIB - MIB / 8));
    let turns = [Version::Current, WITHOUT_DELTAS].repeat(2);
    for (step, writer) in turns.into_iter().enumerate() {
        let kept = &weights[..weights.len() >> step];
        machine.write(format!("step-{step}/weights"), kept);
        let save = format!("save step-{step} store --layout packed --keep 1");
        ckptsync(&machine, writer, &save).succeeds();
        let is_thinned = |key: &String| key.matches('.').count() == 2;
        assert_eq!(
            digests(&machine.path("store/packs")).keys().any(is_thinned),
            step > 0
        );
        for reader in [Version::Current, WITHOUT_DELTAS] {
            ckptsync(&machine, reader, "restore store out").succeeds();
            assert!(fs::read(machine.path(format!("out/step-{step}/weights"))).unwrap() == kept);
            fs::remove_dir_all(machine.path("out")).unwrap();
        }
    }
}
