use std::fs;
use std::io::{Cursor, Write};
use std::path::Path;

use ckptsync::{Archive, Backend, ErrorKind, Job, Key, default_registry};
use tempfile::tempdir;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::zips::{archive, lines_of, shell, zip};

async fn assert_refused(archive: Archive, cause: &str) {
    let error = shell("true").archive(archive).run().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
    assert!(error.to_string().contains(cause), "{error}");
}

#[tokio::test]
async fn a_job_runs_in_a_fresh_folder_that_is_first_in_pythonpath_and_is_deleted_afterwards() {
    let script = "#!/bin/sh\npwd; echo $PYTHONPATH; cat a/b/link; test ! -x data/é.txt";
    let entries = [
        ("./run.sh", script),
        ("data\\é.txt", "text"),
        ("a/b/link", "-> ../../data/é.txt"),
    ];
    let job = Job::new("./run.sh").env("PYTHONPATH", "/mine:/too");
    let (end, lines) = lines_of(job.archive(archive(&entries))).await.unwrap();
    assert!(end.success(), "{lines:?}");
    assert_eq!(
        lines[1..],
        [format!("{}:/mine:/too", lines[0]), "text".to_owned()]
    );
    assert!(!Path::new(&lines[0]).parent().unwrap().exists());
}

#[tokio::test]
async fn an_archive_may_be_a_path_or_an_object() {
    let (dir, bytes) = (tempdir().unwrap(), zip(&[("a", "found")]));
    let path = dir.path().join("job.zip");
    fs::write(&path, &bytes).unwrap();
    let registry = default_registry();
    let bucket = registry.open(&"memory://archives".parse().unwrap()).await;
    let Ok(Backend::Storage(bucket)) = bucket else {
        panic!("{bucket:?}")
    };
    bucket
        .put(&Key::new("code/job.zip").unwrap(), bytes.into())
        .await
        .unwrap();

    let at = |uri: &str| {
        let archive = Archive::from_location(uri.parse().unwrap());
        lines_of(shell("cat a").registry(registry.clone()).archive(archive))
    };
    for uri in [path.to_str().unwrap(), "memory://archives/code/job.zip"] {
        assert_eq!(at(uri).await.unwrap().1, ["found"]);
    }
    let error = at("memory://archives/code/typo.zip").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
    assert!(error.to_string().contains("code/typo.zip"), "{error}");
}

#[tokio::test]
async fn an_entry_that_leads_out_of_the_folder_is_refused() {
    let outside = tempdir().unwrap();
    let file = format!("{}/file", outside.path().display());
    for name in [
        &file,
        &format!("../../../../..{file}"),
        "a/../../x",
        "..\\x",
    ] {
        assert_refused(archive(&[(name, "")]), "leads out of the folder").await;
    }
    let link = format!("-> {}", outside.path().display());
    assert_refused(archive(&[("link", &link)]), "may lead out").await;
    assert_refused(archive(&[("a/link", "-> ../..")]), "may lead out").await;
    assert_refused(
        archive(&[("a/up", "-> .."), ("b", "-> a/up/..")]),
        "may lead out",
    )
    .await;
    assert_refused(
        archive(&[("link", &link), ("link/file", "")]),
        "may lead out",
    )
    .await;
    assert_refused(
        archive(&[("here", "-> ."), ("here/up", "-> ..")]),
        "clashes",
    )
    .await;
    assert_eq!(fs::read_dir(&outside).unwrap().count(), 0);
}

#[tokio::test]
async fn a_zip_that_is_truncated_or_damaged_is_refused() {
    let whole = zip(&[("a", &"0123456789".repeat(100)), ("b", "b")]);
    for length in [0, 3, whole.len() / 2, whole.len() - 1] {
        assert_refused(Archive::from_bytes(&whole[..length]), "truncated").await;
    }
    let mut damaged = whole;
    damaged[36] ^= 0xff;
    assert_refused(Archive::from_bytes(damaged), "its entry a").await;
}

/// A zip with one uncompressed entry, preceded by the bytes `start`.
fn uncompressed_zip(start: &[u8], content: &[u8]) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    file.write_all(start).unwrap();
    let mut writer = ZipWriter::new(file);
    let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    writer.start_file("model.pt", stored).unwrap();
    writer.write_all(content).unwrap();
    writer.finish().unwrap().into_inner()
}

#[tokio::test]
async fn a_truncated_zip_is_not_mistaken_for_a_zip_inside_it() {
    for start in ["", "#!/usr/bin/env python3\n"] {
        let whole = uncompressed_zip(start.as_bytes(), &zip(&[("data.pkl", "inner")]));
        for length in 0..whole.len() {
            assert_refused(Archive::from_bytes(&whole[..length]), "truncated").await;
        }
        let job = shell("ls").archive(Archive::from_bytes(whole));
        assert_eq!(lines_of(job).await.unwrap().1, ["model.pt"]);
    }
}

#[tokio::test]
async fn a_large_truncated_zip_is_not_reported_as_having_too_many_entries() {
    let whole = uncompressed_zip(b"", &vec![7; 3 << 20]);
    let cut = Archive::from_bytes(&whole[..2 << 20]).with_max_entries(10);
    assert_refused(cut, "truncated").await;
}

#[tokio::test]
async fn a_zip_may_reach_its_limits_but_not_exceed_them() {
    let three = archive(&[("a", "12345"), ("folder/b", "67890")]);
    let at_the_limits = three.clone().with_max_bytes(10).with_max_entries(3);
    assert!(
        shell("true")
            .archive(at_the_limits)
            .run()
            .await
            .unwrap()
            .success()
    );
    assert_refused(three.clone().with_max_bytes(9), "more than 9 bytes").await;
    assert_refused(three.with_max_entries(2), "more than 2 entries").await;
    assert_refused(archive(&[(&"a/".repeat(101), "")]), "100 parts").await;
}

#[tokio::test]
async fn a_huge_index_is_not_read_to_its_end() {
    let names: Vec<String> = (0..40).map(|n| format!("{n:060000}")).collect();
    let entries: Vec<_> = names.iter().map(|name| (name.as_str(), "")).collect();
    assert_refused(
        archive(&entries).with_max_entries(10),
        "more than 10 entries",
    )
    .await;
}

#[tokio::test]
async fn a_zip_that_understates_its_size_is_stopped() {
    let mut bytes = zip(&[("a", &"0".repeat(1 << 20))]);
    let index = bytes
        .windows(4)
        .rposition(|mark| mark == b"PK\x01\x02")
        .unwrap();
    for size in [22, index + 24] {
        bytes[size..size + 4].copy_from_slice(&10_u32.to_le_bytes());
    }
    assert_refused(
        Archive::from_bytes(bytes).with_max_bytes(1000),
        "cannot unpack",
    )
    .await;
}

#[tokio::test]
async fn the_error_names_a_program_that_is_missing_or_needs_a_leading_dot_slash() {
    for (program, cause) in [("./typo.sh", "no such file"), ("run.sh", "not in PATH")] {
        let job = Job::new(program).archive(archive(&[("run.sh", "")]));
        let error = job.run().await.unwrap_err().to_string();
        assert!(error.contains(program) && error.contains(cause), "{error}");
    }
}
