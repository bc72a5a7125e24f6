//! Every command with `--layout packed`, on every backend.

use std::fs;

use integration_tests::{
    FakeGcs, Machine, Minio, RsyncDaemon, Run, Sshd, SteadyTrainer, WebDav, digests, first_step,
    random_bytes,
};
use tempfile::tempdir;

use crate::backend::Backend;

const PACKED: [&str; 2] = ["--layout", "packed"];
const MIB: usize = 1 << 20;

fn save(machine: &Machine, name: &str, uri: &str, weights: &[u8]) {
    machine.write(format!("{name}/weights"), weights);
    machine
        .ckptsync(["save", name, uri])
        .args(PACKED)
        .succeeds();
}

/// The names of the checkpoint's objects in `packs/` that have this ending.
fn objects_of(backend: &Backend, id: &str, ending: &str) -> Vec<String> {
    let folder = format!("packs/{id}/");
    let mut keys = backend.objects();
    keys.retain(|key| key.starts_with(&folder) && key.ends_with(ending));
    let names = keys.iter().filter_map(|key| key.rsplit('/').next());
    names.map(str::to_owned).collect()
}

fn shares_chunks_and_frees_space(backend: &Backend) {
    let uri = backend.uri();
    let first = random_bytes(1, 12 * MIB);
    // The second file repeats half of the first pack, at an offset that is not aligned.
    let second = [&random_bytes(2, 1001), &first[2 * MIB..6 * MIB]].concat();
    save(&backend.new_machine(), "step-1", &uri, &first);
    save(&backend.new_machine(), "step-2", &uri, &second);

    let reader = backend.new_machine();
    let id = &reader.checkpoints(&uri)[0].id;
    assert_eq!(objects_of(backend, id, ".pack"), ["0.pack", "1.pack"]);
    reader
        .ckptsync(["restore", &uri, "out", "--step", "1"])
        .succeeds();
    assert!(fs::read(reader.path("out/step-1/weights")).unwrap() == first);

    reader.ckptsync(["prune", &uri, "--keep", "1"]).succeeds();
    let [thinned] = &objects_of(backend, id, "")[..] else {
        panic!("{:#?}", backend.objects());
    };
    let size: usize = thinned.split('.').nth(1).unwrap().parse().unwrap();
    assert!((3 * MIB..4 * MIB + MIB / 100).contains(&size), "{thinned}");
    reader.ckptsync(["verify", &uri]).succeeds();
    reader
        .ckptsync(["restore", &uri, "out", "--threads", "1"])
        .succeeds();
    assert!(fs::read(reader.path("out/step-2/weights")).unwrap() == second);

    reader.write("step-3/weights", "plain");
    reader
        .ckptsync(["save", "step-3", &uri, "--keep", "1"])
        .succeeds();
    backend.assert_holds_exactly(&[3], &["weights"]);
}

fn a_job_resumes_on_an_empty_machine(backend: &Backend) {
    let uri = format!("{}-run", backend.uri());
    let options = [&PACKED[..], &["--keep", "2"]].concat();
    let trainer = SteadyTrainer::new(MIB as u64, 0);
    for (from, steps) in [(0, 2), (2, 4)] {
        let run = SteadyTrainer { steps, ..trainer }.under_ckptsync(&uri, &options);
        let finished = backend.new_machine().ckptsync(run).succeeds();
        assert_eq!(first_step(&finished.stdout), Some(from), "{finished}");
    }
    let reader = backend.new_machine();
    let kept = reader.checkpoints(&uri);
    assert_eq!(kept.len(), 2);
    assert!(
        kept.iter().all(|it| it.uri.contains("commits/")),
        "{kept:?}"
    );
    assert_eq!(trainer.resumes_from(&reader, &uri), 4);
}

fn every_command_works(backend: Backend) {
    shares_chunks_and_frees_space(&backend);
    a_job_resumes_on_an_empty_machine(&backend);
}

#[test]
fn every_command_works_in_a_local_folder() {
    every_command_works(Backend::Local(tempdir().unwrap()));
}

#[test]
fn every_command_works_on_s3() {
    every_command_works(Backend::S3(Minio::start()));
}

#[test]
fn every_command_works_on_gcs() {
    every_command_works(Backend::Gcs(FakeGcs::start()));
}

#[test]
fn every_command_works_on_webdav() {
    every_command_works(Backend::WebDav(WebDav::start()));
}

#[test]
fn every_command_works_on_sftp() {
    every_command_works(Backend::Sftp(Sshd::start()));
}

#[test]
fn a_sidecar_packs_what_it_finds() {
    let backend = Backend::Local(tempdir().unwrap());
    let (uri, machine) = (backend.uri(), backend.new_machine());
    let job = machine
        .ckptsync(["watch", "out", &uri])
        .args(PACKED)
        .start();
    let trainer = SteadyTrainer::new(MIB as u64, 1);
    trainer.command(&machine).succeeds();
    job.wait_for_output("saved checkpoint-1 ");
    job.kill();
    assert!(!backend.objects().iter().any(|key| key.starts_with("data/")));
    assert_eq!(trainer.resumes_from(&backend.new_machine(), &uri), 1);
}

#[test]
fn verify_names_each_checkpoint_that_uses_a_damaged_pack_and_the_next_save_is_intact() {
    let (machine, weights) = (Machine::new(), random_bytes(1, MIB));
    save(&machine, "step-1", "store", &random_bytes(2, MIB));
    save(&machine, "step-2", "store", &weights);
    save(&machine, "step-3", "store", &weights);
    let folder = machine.path(format!(
        "store/packs/{}",
        machine.checkpoints("store")[1].id
    ));
    let pack = digests(&folder)
        .into_keys()
        .find(|it| it.ends_with(".pack"));
    let pack = folder.join(pack.unwrap());
    let mut bytes = fs::read(&pack).unwrap();
    bytes[MIB / 2] ^= 1;
    fs::write(&pack, bytes).unwrap();

    let checked = machine.ckptsync(["verify", "store"]).fails();
    let is_named = |name: &str| {
        let mut lines = checked.stdout.lines().chain(checked.stderr.lines());
        lines.any(|line| line.contains(name) && line.contains("0.pack"))
    };
    let named = ["step-1", "step-2", "step-3"].map(is_named);
    assert_eq!(named, [false, true, true], "{checked}");

    save(&machine, "step-4", "store", &weights);
    machine.ckptsync(["restore", "store", "out"]).succeeds();
    assert!(fs::read(machine.path("out/step-4/weights")).unwrap() == weights);
}

#[test]
fn a_backend_that_moves_only_folders_refuses_before_the_command_starts() {
    for backend in [
        Backend::RsyncDaemon(RsyncDaemon::start()),
        Backend::Template(tempdir().unwrap()),
    ] {
        let machine = backend.new_machine();
        let mut run = machine.ckptsync(["run", "out", &backend.uri()]);
        let refused = run.args(PACKED).args(["--", "touch", "started"]).fails();
        assert!(refused.stderr.contains("only whole folders"), "{refused}");
        assert!(!machine.path("started").exists());
    }
}
