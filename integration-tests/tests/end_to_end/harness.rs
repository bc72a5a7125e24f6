//! Tests of the test servers and helpers themselves, which use clients other than ckptsync.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use integration_tests::{
    FakeGcs, Machine, Minio, Proxy, RsyncDaemon, Run, Sshd, WebDav, wait_until,
};

fn keeps_its_port_and_data_across_a_kill(mut minio: Minio) {
    let machine = Machine::new().connected_to(&minio);
    machine.write("a", "bytes");
    machine
        .command("rclone")
        .args(["copy", "a", "minio:checkpoints/kept"])
        .succeeds();
    minio.kill();
    assert!(TcpStream::connect(("127.0.0.1", minio.port())).is_err());
    minio.start_again();
    assert_eq!(Vec::from_iter(minio.keys("")), ["kept/a"]);
}

#[tokio::test]
async fn minio_keeps_its_port_and_data_across_a_kill() {
    keeps_its_port_and_data_across_a_kill(Minio::start());
}

#[test]
fn minio_as_a_child_process_keeps_its_port_and_data_across_a_kill() {
    keeps_its_port_and_data_across_a_kill(Minio::start_as_process());
}

#[test]
fn fake_gcs_starts_with_an_empty_bucket_and_ends_on_drop() {
    let gcs = FakeGcs::start();
    let port = gcs.port();
    assert!(gcs.keys("").is_empty());
    drop(gcs);
    assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
}

#[test]
fn sshd_serves_rsync_and_sftp_from_its_own_folder() {
    let sshd = Sshd::start();
    let machine = Machine::new().connected_to(&sshd);
    machine.write("a", "bytes");
    machine.write("batch", "get sent fetched\n");
    machine
        .command("rsync")
        .args(["a", &sshd.rsync_uri("sent")])
        .succeeds();
    assert_eq!(fs::read(sshd.root().join("sent")).unwrap(), b"bytes");
    let mut sftp = machine.command("sftp");
    sftp.arg("-S")
        .arg(sshd.ssh_program())
        .args(["-b", "batch", "127.0.0.1"])
        .succeeds();
    assert_eq!(fs::read(machine.path("fetched")).unwrap(), b"bytes");
}

#[test]
fn the_rsync_daemon_accepts_only_its_own_password() {
    let daemon = RsyncDaemon::start();
    let machine = Machine::new().connected_to(&daemon);
    machine.write("a", "bytes");
    let mut rsync = machine.command("rsync");
    rsync.args(["a", &daemon.uri("sent")]).succeeds();
    assert_eq!(fs::read(daemon.root().join("sent")).unwrap(), b"bytes");
    assert!(
        rsync
            .env("RSYNC_PASSWORD", "wrong")
            .fails()
            .stderr
            .contains("auth failed")
    );
}

#[test]
fn the_webdav_server_serves_its_folder() {
    let dav = WebDav::start();
    fs::write(dav.root().join("a"), "bytes").unwrap();
    let machine = Machine::new();
    let password = machine
        .command("rclone")
        .args(["obscure", dav.password()])
        .succeeds()
        .stdout;
    let mut rclone = machine.command("rclone");
    rclone.args(["cat", ":webdav:a", "--webdav-url", &dav.endpoint()]);
    rclone.args([
        "--webdav-user",
        WebDav::USER,
        &format!("--webdav-pass={}", password.trim()),
    ]);
    assert_eq!(rclone.succeeds().stdout, "bytes");
}

#[test]
fn the_proxy_throttles_stalls_and_resets() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = Proxy::start(listener.local_addr().unwrap().port());
    proxy.throttle(10_000);
    let mut client = TcpStream::connect(("127.0.0.1", proxy.port())).unwrap();
    let (mut server, _) = listener.accept().unwrap();

    let start = Instant::now();
    proxy.stall_after(2000);
    client.write_all(&[7; 2000]).unwrap();
    server.read_exact(&mut [0; 2000]).unwrap();
    assert!(start.elapsed() >= Duration::from_millis(200));

    wait_until("the proxy stalls", || proxy.is_stalled());
    client.write_all(b"held").unwrap();
    server
        .set_read_timeout(Some(Duration::from_millis(100)))
        .unwrap();
    assert_eq!(
        server.read(&mut [0]).unwrap_err().kind(),
        ErrorKind::WouldBlock
    );

    proxy.reset_connections();
    assert_eq!(
        client.read(&mut [0]).unwrap_err().kind(),
        ErrorKind::ConnectionReset
    );
    assert_eq!(proxy.uploaded(), 2000);
}

#[test]
fn killing_a_job_reaches_descendants_in_other_sessions() {
    let machine = Machine::new();
    let script = "setsid sh -c 'echo started; exec sleep 600' & wait";
    let job = machine.command("sh").args(["-c", script]).start();
    job.wait_for_output("started");
    let [sleeper] = job.descendants()[..] else {
        panic!("expected one descendant")
    };
    job.kill();
    let stat = fs::read_to_string(format!("/proc/{}/stat", sleeper.as_raw_nonzero()));
    assert!(stat.ok().is_none_or(|stat| stat.contains(") Z ")));
}
