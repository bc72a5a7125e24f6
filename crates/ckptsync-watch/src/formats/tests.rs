#[path = "../../tests/watch/samples.rs"]
mod samples;

use std::io::Cursor;

use ckptsync_core::Key;

use super::*;
use crate::frameworks::FRAMEWORKS;
use crate::{Scores, metrics};

const STATE: &str = r#"{"global_step": 2, "best_model_checkpoint": "o/checkpoint-1", "metrics": {"a": 1},
  "log_history": [{"step": 2, "loss": NaN, "low": -Infinity, "lr": -1.5e-3, "text": "a\"}NaN\u00e9", "on": true}]}"#;

fn whole_files() -> [(&'static str, Vec<u8>); 5] {
    [
        ("a.pt", samples::torch("weights")),
        ("a.keras", samples::zip(&[("config.json", b"{}")])),
        ("a.safetensors", samples::safetensors()),
        ("a.h5", samples::hdf5()),
        ("a.json", STATE.into()),
    ]
}

fn checked(name: &str, bytes: &[u8]) -> Integrity {
    check(name, &mut Cursor::new(bytes)).unwrap()
}

#[test]
fn a_file_cut_at_any_byte_is_torn() {
    for (name, bytes) in whole_files() {
        assert_eq!(checked(name, &bytes), Integrity::Whole, "{name}");
        // Before its ninth byte, nothing tells that a file is safetensors.
        let shortest = if name == "a.safetensors" { 9 } else { 0 };
        for length in shortest..bytes.len() {
            let integrity = checked(name, &bytes[..length]);
            assert!(
                matches!(integrity, Integrity::Torn(_)),
                "{name} cut at {length}: {integrity:?}"
            );
        }
    }
}

#[test]
fn a_torch_save_that_raised_is_torn_although_its_zip_is_valid() {
    let failed = samples::zip(&[
        ("archive/version", b"3"),
        ("archive/.data/serialization_id", b"1"),
    ]);
    for name in ["last.pt", "optimizer.bin"] {
        assert!(
            matches!(checked(name, &failed), Integrity::Torn(_)),
            "{name}"
        );
    }
}

#[test]
fn a_zip_cut_where_an_archive_within_it_ends_is_not_whole() {
    let inner = samples::torch("inner");
    let outer = samples::zip(&[("a/data.pkl", &inner)]);
    let inner_end = 30 + "a/data.pkl".len() + inner.len();
    assert!(matches!(
        checked("a.pt", &outer[..inner_end]),
        Integrity::Torn(_)
    ));
    // Two saves to one open file are no fault.
    assert_eq!(
        checked("a.pt", &[&inner[..], &inner].concat()),
        Integrity::Unknown
    );
}

#[test]
fn a_zip64_directory_is_found() {
    let small = samples::torch("weights");
    let (body, end) = small.split_at(small.len() - 22);
    let field = |at| number(end, at, 4).unwrap().to_le_bytes();
    let end_64 = [b"PK\x06\x06", &[0; 36][..], &field(12), &field(16)].concat();
    let locator = [b"PK\x06\x07", &[0; 16][..]].concat();
    let large = [body, &end_64, &locator, b"PK\x05\x06", &[0xff; 16], &[0; 2]].concat();
    assert_eq!(checked("a.pt", &large), Integrity::Whole);
}

#[test]
fn an_hdf5_file_that_grew_past_its_superblock_was_not_closed() {
    let grown = [samples::hdf5(), vec![1; 100]].concat();
    assert!(matches!(checked("a.h5", &grown), Integrity::Torn(_)));
}

#[test]
fn other_contents_under_a_known_extension_are_not_judged() {
    for (name, _) in whole_files() {
        assert_eq!(
            checked(name, b"\x80\x02 an old torch.save"),
            Integrity::Unknown,
            "{name}"
        );
    }
}

#[test]
fn json_of_any_depth_is_read_without_overflowing_the_stack() {
    let deep = "[".repeat(200_000);
    assert_eq!(checked("a.json", deep.as_bytes()), CUT_SHORT);
    assert_eq!(json::parse::<serde_json::Value>(deep.as_bytes()), None);
}

/// `CKPTSYNC_MUTATIONS=1000000` makes this a longer hunt.
#[test]
fn no_mutation_of_a_file_or_a_name_makes_a_reader_fail() {
    let rounds = std::env::var("CKPTSYNC_MUTATIONS").map_or(3000, |text| text.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(7);
    let name = (
        "a.json",
        "v_0/epoch=1-val/loss=-0.5e3-00001-of-00002.ckpt".into(),
    );
    let originals: Vec<_> = whole_files().into_iter().chain([name]).collect();
    let mut verdicts = [0; 3];
    for _ in 0..rounds {
        let (name, original) = &originals[random.usize(..originals.len())];
        let mut bytes = original.clone();
        for _ in 0..random.usize(1..5) {
            let start = random.usize(..=bytes.len());
            let end = bytes.len().min(start + random.usize(..9));
            let replacement = match random.u8(..4) {
                0 => vec![0xff; end - start],
                1 => vec![0; end - start],
                2 => (start..end).map(|_| random.u8(..)).collect(),
                _ => original
                    .iter()
                    .copied()
                    .skip(random.usize(..original.len()))
                    .take(12)
                    .collect(),
            };
            bytes.splice(start..end, replacement);
        }
        verdicts[match checked(name, &bytes) {
            Integrity::Whole => 0,
            Integrity::Torn(_) => 1,
            Integrity::Unknown => 2,
        }] += 1;
        for file in FRAMEWORKS.iter().flat_map(|row| row.metrics) {
            Scores::default().add_file(file, &bytes, &Key::root(), Some(2));
        }
        let text = String::from_utf8_lossy(&bytes);
        assert!(metrics::in_name(&text).len() <= text.matches('=').count());
        assert!(names::folder_step(&text).is_none_or(|step| names::step(&text) == Some(step)));
        assert!(names::shard_count(&text).is_none() || text.contains("-of-"));
    }
    assert!(
        verdicts.iter().all(|count| *count > rounds / 20),
        "{verdicts:?}"
    );
}
