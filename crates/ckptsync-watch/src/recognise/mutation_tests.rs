//! Feeds damaged files and names to everything that reads them.

use super::{Table, names};
use crate::formats::Integrity;
use crate::formats::tests::{checked, whole_files};

/// Set `CKPTSYNC_MUTATIONS=1000000` to try more mutations.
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
        let text = String::from_utf8_lossy(&bytes);
        let row = Table::default().of_file(&text);
        assert!(
            row.and_then(|it| it.numbering(&text)).is_none() || names::last_number(&text).is_some()
        );
        assert!(names::counter(&text).is_none() || names::last_number(&text).is_some());
        assert!(names::folder_step(&text).is_none_or(|step| names::step(&text) == Some(step)));
        assert!(names::shard_count(&text).is_none() || text.contains("-of-"));
    }
    assert!(
        verdicts.iter().all(|count| *count > rounds / 20),
        "{verdicts:?}"
    );
}
