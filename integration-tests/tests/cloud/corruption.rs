//! Request bodies are not signed, so only a checksum can detect bytes that the network corrupted.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use ckptsync_core::{ErrorKind, UploadPart};
use ckptsync_object_store::{GcsConfig, S3Checksum};

use crate::servers::{EMULATOR, MINIO, key, names, open, s3_config};

/// This byte never occurs in a request line or a header.
const BYTE_TO_CORRUPT: u8 = 0xff;

/// Starts a relay that flips a bit of each [`BYTE_TO_CORRUPT`] byte on its way to the server.
fn corrupting_relay(server_port: u16) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut server = TcpStream::connect(("127.0.0.1", server_port)).unwrap();
            let mut back = (server.try_clone().unwrap(), client.try_clone().unwrap());
            thread::spawn(move || io::copy(&mut back.0, &mut back.1));
            thread::spawn(move || {
                let mut buffer = [0; 4096];
                while let Ok(length @ 1..) = client.read(&mut buffer) {
                    let flip = |&byte| byte ^ u8::from(byte == BYTE_TO_CORRUPT);
                    server.write_all(&buffer[..length].iter().map(flip).collect::<Vec<_>>())?;
                }
                io::Result::Ok(())
            });
        }
    });
    endpoint
}

#[tokio::test]
async fn s3_refuses_a_flipped_bit_before_and_after_the_server_has_shown_its_checksums() {
    for (checksum, prefix) in [(S3Checksum::Auto, "flip"), (S3Checksum::Md5, "flip-md5")] {
        let relay = corrupting_relay(MINIO.port());
        let config = s3_config().with_endpoint(relay).with_checksum(checksum);
        let storage = open(config, &MINIO.uri(prefix)).await;
        let (bad, body) = (key("bad"), || vec![1, BYTE_TO_CORRUPT, 3].into());

        let first = storage.put(&bad, body()).await.unwrap_err();
        storage.put(&key("good"), "1".into()).await.unwrap();
        let later = storage.put(&bad, body()).await.unwrap_err();
        let upload = storage.start_multipart(&bad).await.unwrap();
        let part = storage.put_part(&bad, &upload, UploadPart::new(0, 0), body());
        for error in [first, later, part.await.unwrap_err()] {
            assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
            assert!(error.to_string().ends_with("corrupted in transit"));
        }
        assert_eq!(names(&*storage).await.unwrap(), ["good"]);
    }
}

#[tokio::test]
async fn a_flipped_bit_on_the_way_to_the_emulator_fails_the_write() {
    let relay = corrupting_relay(EMULATOR.port());
    let config = GcsConfig::default().with_env([("STORAGE_EMULATOR_HOST", relay)]);
    let storage = open(config, &EMULATOR.uri("flip")).await;
    let error = storage.put(&key("a"), vec![BYTE_TO_CORRUPT].into()).await;
    assert_eq!(error.unwrap_err().kind(), ErrorKind::Unavailable);
}
