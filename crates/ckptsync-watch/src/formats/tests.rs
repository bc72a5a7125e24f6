#[path = "../../tests/watch/samples.rs"]
pub(crate) mod samples;

use std::io::Cursor;

use super::integrity::CUT_SHORT;
use super::source::number;
use super::*;

const STATE: &str = r#"{"global_step": 2, "best_model_checkpoint": "o/checkpoint-1", "metrics": {"a": 1},
  "log_history": [{"step": 2, "loss": NaN, "low": -Infinity, "lr": -1.5e-3, "text": "a\"}NaN\u00e9", "on": true}]}"#;

pub(crate) fn whole_files() -> [(&'static str, Vec<u8>); 5] {
    [
        ("a.pt", samples::torch("weights")),
        ("a.keras", samples::zip(&[("config.json", b"{}")])),
        ("a.safetensors", samples::safetensors()),
        ("a.h5", samples::hdf5()),
        ("a.json", STATE.into()),
    ]
}

pub(crate) fn checked(name: &str, bytes: &[u8]) -> Integrity {
    check(name, true, &mut Cursor::new(bytes)).unwrap()
}

#[test]
fn a_file_cut_at_any_byte_is_torn() {
    for (name, bytes) in whole_files() {
        assert_eq!(checked(name, &bytes), Integrity::Whole, "{name}");
        // A file cannot be recognised as safetensors before its ninth byte.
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
    // Saving twice to one open file appends a second archive, which is not a fault.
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
