//! Seeded mutations of a manifest, with the checksum recomputed so that they reach the later
//! checks. `CKPTSYNC_MUTATIONS` sets how many.

use std::path::Component;

use super::Manifest;

const VERSION: &str = "000001-0000001000-0000000a";
const PIECES: [&str; 14] = [
    "..",
    "/",
    "\"",
    "\\u0000",
    "\\ud800",
    "[",
    "{",
    "}",
    ",",
    "null",
    "-",
    "1e999",
    "99999999999999999999",
    "symlink",
];

fn body() -> Vec<u8> {
    let (rest, hash) = (r#""mode":420,"mtime_ns":1"#, "ab".repeat(32));
    format!(
        r#""format":1,"requires":[],"version":"{VERSION}","by":"writer","created":"2026-01-01T00:00:00Z",
        "name":"c","step":1,"metrics":{{"a":"NaN","b":0.5}},"best":"b","origin":null,"entries":[
        {{"path":"c","kind":"folder",{rest}}},
        {{"path":"c/w","kind":"file",{rest},"size":3,"blake3":"{hash}","data":"{VERSION}"}},
        {{"path":"l","kind":"symlink",{rest},"target":"c","companion":true}}]}}"#
    )
    .into_bytes()
}

#[test]
fn a_mutated_manifest_is_refused_or_stays_inside_its_folder_and_reads_back() {
    let count = std::env::var("CKPTSYNC_MUTATIONS").map_or(5000, |text| text.parse().unwrap());
    let (mut rng, version, mut accepted) =
        (fastrand::Rng::with_seed(1), VERSION.parse().unwrap(), 0);
    for _ in 0..count {
        let mut rest = body();
        for _ in 0..rng.usize(1..3) {
            let start = rng.usize(..rest.len());
            let end = rest.len().min(start + rng.usize(..4));
            let piece = match rng.u8(..3) {
                0 => vec![rng.u8(..)],
                1 => PIECES[rng.usize(..PIECES.len())].into(),
                _ => rest[rng.usize(..=start)..start].to_vec(),
            };
            rest.splice(start..end, piece);
        }
        let line = format!("{{\"checksum\":\"{}\",\n", blake3::hash(&rest));
        let Ok(manifest) = Manifest::decode(&[line.as_bytes(), &rest].concat(), version) else {
            continue;
        };
        accepted += 1;
        for entry in &manifest.entries {
            let path: &std::path::Path = entry.path.as_ref();
            assert!(
                path.components()
                    .all(|part| matches!(part, Component::Normal(_))),
                "{path:?}"
            );
        }
        let again = Manifest::decode(&manifest.encode().unwrap(), version).unwrap();
        assert_eq!(again.entries, manifest.entries);
    }
    assert!(
        accepted > count / 100,
        "only {accepted} got past the parser"
    );
}
