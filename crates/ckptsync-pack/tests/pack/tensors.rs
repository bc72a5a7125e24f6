//! Where the tensors in a file are.

use std::io::{Cursor, Write};

use ckptsync_pack::{Geometry, RegionName};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::hostile::mutate;
use crate::samples::{noise, text};

/// The name and the length of each region. They must cover the file.
fn regions(file: &[u8]) -> Option<Vec<(String, u64)>> {
    let regions = Geometry::default().regions(Cursor::new(file), file.len() as u64)?;
    let mut end = 0;
    for chunk in regions
        .iter()
        .flat_map(|it| Geometry::default().chunks_of(it))
    {
        assert!(chunk.start == end && chunk.end > end);
        end = chunk.end;
    }
    assert_eq!(end, file.len() as u64);
    let describe = |name| match name {
        RegionName::Start => String::new(),
        RegionName::Tensor(name) => name,
        RegionName::After(name) => format!("after {name}"),
    };
    let regions = regions.into_iter();
    Some(Vec::from_iter(regions.map(|it| {
        (describe(it.name), it.range.end - it.range.start)
    })))
}

fn safetensors(tensors: &[(&str, u64, u64)], data: usize) -> Vec<u8> {
    let entry = |(name, start, end): &(&str, u64, u64)| {
        format!(r#","{name}":{{"dtype":"U8","data_offsets":[{start},{end}]}}"#)
    };
    let entries: String = tensors.iter().map(entry).collect();
    let header = format!(
        "{:300}",
        format!(r#"{{"__metadata__":{{"format":"pt"}}{entries}}}"#)
    );
    [&300u64.to_le_bytes(), header.as_bytes(), &noise(1, data)].concat()
}

fn archive(folder: &str, method: CompressionMethod) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    let options = SimpleFileOptions::default().compression_method(method);
    for (name, length) in [("data.pkl", 100), ("data/0", 9000), ("data/1", 300_000)] {
        archive
            .start_file(format!("{folder}/{name}"), options)
            .unwrap();
        archive.write_all(&text(length)).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[test]
fn the_tensors_of_a_safetensors_file_are_found_and_small_ones_go_with_the_gaps() {
    let file = safetensors(
        &[("b", 5010, 600_000), ("bias", 5000, 5010), ("a", 0, 5000)],
        600_000,
    );
    let expected = [("", 308), ("a", 5000), ("after a", 10), ("b", 594_990)];
    assert_eq!(
        regions(&file).unwrap(),
        expected.map(|(name, size)| (name.to_owned(), size))
    );
}

#[test]
fn the_members_of_an_archive_have_the_same_names_whatever_the_file_is_called() {
    for folder in ["step_9", "step_10"] {
        let mut regions = regions(&archive(folder, CompressionMethod::Stored)).unwrap();
        regions.retain(|(name, _)| name.len() == 1);
        assert_eq!(regions, [("0".into(), 9000), ("1".into(), 300_000)]);
    }
}

#[test]
fn a_file_that_is_not_mostly_whole_and_separate_tensors_has_no_regions() {
    let whole = archive("model", CompressionMethod::Stored);
    for file in [
        noise(1, 100_000),
        archive("model", CompressionMethod::Deflated),
        whole.repeat(3),
        whole[..200_000].to_vec(),
        safetensors(&[("a", 0, 9000), ("b", 4000, 9000)], 9000),
        safetensors(&[("a", 0, 9001)], 9000),
        safetensors(&[("a", 0, u64::MAX)], 9000),
        safetensors(&[("a", 0, 5000)], 50_000),
    ] {
        assert_eq!(regions(&file), None);
    }
}

#[test]
fn the_regions_of_a_changed_file_still_cover_it() {
    let (mut random, mut found) = (fastrand::Rng::with_seed(4), 0);
    let zip = archive("model", CompressionMethod::Stored);
    let tensors = safetensors(&[("a", 0, 5000), ("b", 5000, 10_000)], 10_000);
    for _ in 0..500 {
        let (body, directory) = zip.split_at(zip.len() - 200);
        let changed = [body, &mutate(&mut random, directory)].concat();
        found += usize::from(regions(&changed).is_some());
        found += usize::from(regions(&mutate(&mut random, &tensors)).is_some());
    }
    assert!((100..900).contains(&found), "{found}");
}
