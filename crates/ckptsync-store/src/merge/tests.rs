use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// Maps each path to a number that stands for the file's bytes. All files have the same size.
type Disk = BTreeMap<u8, u8>;

fn path(number: u8) -> Key {
    Key::new(format!("file-{number}")).unwrap()
}

fn hash(bytes: u8) -> Hash {
    Hash::from_bytes([bytes; 32])
}

fn offered(path: Key, kind: Kind) -> Offered {
    Offered {
        path,
        kind,
        mode: 0o644,
        mtime_ns: 0,
        companion: false,
    }
}

fn offers(base: Vec<StoredEntry>, by_rank: impl Iterator<Item = Vec<Offered>>) -> Offers {
    let by_rank: BTreeMap<_, _> = (0..).zip(by_rank).collect();
    Offers {
        nodes: by_rank.len() as u32,
        base,
        trees: BTreeMap::new(),
        earlier_trees: None,
        is_same_job: true,
        by_rank,
        hashes: HashMap::new(),
    }
}

/// Goes through a commit: the nodes offer, hash what they are asked to, and send what they are told to.
fn commit(base: Vec<StoredEntry>, disks: &[Disk], version: &str) -> Vec<StoredEntry> {
    let offer =
        |disk: &Disk| Vec::from_iter(disk.keys().map(|&it| offered(path(it), Kind::File(1))));
    let mut offers = offers(base, disks.iter().map(offer));
    let files = (0..).zip(disks).flat_map(|(rank, disk)| {
        let of_this_rank = move |(&number, &bytes)| (rank, path(number), hash(bytes));
        disk.iter().map(of_this_rank)
    });
    let (paths, ranks) = offers.to_compare();
    for (rank, path, hash) in files.clone() {
        if ranks.contains(&rank) && paths.contains(&path) {
            offers.hashes.insert((rank, path), hash);
        }
    }
    let version = version.parse().unwrap();
    let mut merged = offers.merge(version).unwrap();
    let mut sent = HashMap::new();
    for (rank, path, hash) in files.filter(|(rank, ..)| merged.sending.contains(rank)) {
        if let Some(name) = merged.senders.name_for(rank, &path) {
            assert_eq!(sent.insert(name, hash), None, "two nodes send to one key");
        }
    }
    for entry in &mut merged.entries {
        if let Content::File(file) = &mut entry.content
            && file.data == version
        {
            file.hash = sent.remove(&entry.path).expect("a sender");
        }
    }
    assert!(sent.is_empty(), "sent and not listed: {sent:?}");
    merged.entries
}

fn bytes_of(entries: &[StoredEntry], rank: u32, path: &Key) -> Vec<Hash> {
    let own = entries
        .iter()
        .filter(|it| it.ranks.contains(rank) && it.path_in_dir() == path);
    own.map(|entry| entry.file().unwrap().hash).collect()
}

fn disks() -> impl Strategy<Value = Vec<Disk>> {
    vec(btree_map(0..3u8, 1..4u8, 0..3), 4)
}

const FIRST: &str = "000001-0000001000-00000000";

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn each_node_finds_its_bytes_and_equal_ones_are_stored_once(disks in disks()) {
        let entries = commit(Vec::new(), &disks, FIRST);
        for (rank, disk) in (0..).zip(&disks) {
            for (&number, &bytes) in disk {
                prop_assert_eq!(bytes_of(&entries, rank, &path(number)), [hash(bytes)]);
            }
        }
        let different: BTreeSet<_> = disks.iter().flatten().collect();
        prop_assert_eq!(entries.len(), different.len());
    }

    #[test]
    fn late_files_replace_their_nodes_copy_and_those_of_node_0_replace_equal_copies_too(mut disks in disks(), late in disks()) {
        let first = commit(Vec::new(), &disks, FIRST);
        let entries = commit(first, &late, &format!("{FIRST}.000001-000001"));
        prop_assert!(entries.windows(2).all(|pair| pair[0].path < pair[1].path));
        let mut replaced = disks[0].clone();
        replaced.retain(|number, _| late[0].contains_key(number));
        for ((rank, disk), late) in (0..).zip(&mut disks).zip(late) {
            disk.retain(|number, bytes| replaced.get(number) != Some(bytes));
            disk.extend(late);
            for (&number, &bytes) in &*disk {
                prop_assert_eq!(bytes_of(&entries, rank, &path(number)), [hash(bytes)]);
            }
        }
    }
}

#[test]
fn a_folder_on_one_node_that_is_a_file_on_another_is_refused() {
    let kinds = [Kind::Folder, Kind::File(1)];
    let by_rank = kinds.into_iter().map(|kind| vec![offered(path(0), kind)]);
    let merged = offers(Vec::new(), by_rank).merge(FIRST.parse().unwrap());
    let error = merged.err().unwrap().to_string();
    assert!(
        error.starts_with("file-0 is a folder on one node"),
        "{error}"
    );
}
