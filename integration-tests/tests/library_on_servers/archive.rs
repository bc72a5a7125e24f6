//! `run --archive` with the zip on MinIO.

use std::fs;

use integration_tests::{Machine, Minio, Run, random_bytes};

#[test]
fn an_archive_comes_from_the_bucket_and_a_bad_one_leaves_nothing() {
    let minio = Minio::start();
    let machine = Machine::new().connected_to(&minio);
    machine.write("weights", random_bytes(1, 20 << 20));
    let pack = "import zipfile; zipfile.ZipFile('job.zip', 'w').write('weights')";
    machine.command("python3").args(["-c", pack]).succeeds();
    let whole = fs::read(machine.path("job.zip")).unwrap();
    machine.write("cut.zip", &whole[..1 << 20]);
    let mut upload = machine.command("s5cmd");
    upload
        .args(["cp", "*.zip", &format!("{}/", minio.uri("code"))])
        .succeeds();

    let run = |zip: &str| {
        let (store, zip) = (minio.uri("run"), minio.uri(zip));
        let mut command = machine.ckptsync(["run", "out", &store, "--archive", &zip, "--"]);
        command
            .args(["cmp", "weights"])
            .arg(machine.path("weights"));
        command
    };
    for (zip, cause) in [("code/cut.zip", "truncated"), ("code/typo.zip", "typo.zip")] {
        let output = run(zip).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(1) && stderr.contains(cause),
            "{stderr}"
        );
    }
    assert!(minio.keys("run/").is_empty());
    run("code/job.zip").succeeds();
    let temporary = machine.home().with_file_name("tmp");
    assert_eq!(fs::read_dir(temporary).unwrap().count(), 0);
}
