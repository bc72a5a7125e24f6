//! What the trainers of several nodes write. Every launch uses the same names for other bytes, so
//! that a mix of two launches shows.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

pub const MOST_NODES: u32 = 4;
pub const LAUNCHES: u64 = 4;
pub const SAVES: u64 = 3;

/// One start of a job on all its nodes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Launch {
    pub number: u64,
    pub nodes: u32,
    pub shape: Shape,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    AllWriteShards,
    OnlyNode0Writes,
    OneFileSystem,
}

const SHAPES: [Shape; 3] = [
    Shape::AllWriteShards,
    Shape::OnlyNode0Writes,
    Shape::OneFileSystem,
];

/// The disks of all nodes of all launches, which all schedules share and none changes.
static DISKS: LazyLock<PathBuf> = LazyLock::new(|| {
    let root = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("simulation-nodes");
    for number in 0..LAUNCHES {
        for (rank, save) in (0..MOST_NODES).flat_map(|rank| (0..SAVES).map(move |it| (rank, it))) {
            for (path, bytes) in part(number, rank, save)
                .into_iter()
                .chain([late(number, rank, save)])
            {
                let path = root.join(format!("{number}/{rank}/{path}"));
                if fs::read(&path).ok().as_ref() != Some(&bytes) {
                    fs::create_dir_all(path.parent().unwrap()).unwrap();
                    fs::write(path, bytes).unwrap();
                }
            }
        }
    }
    root
});

pub fn name(save: u64) -> String {
    format!("sharded-{save}")
}

/// A shard in two parts, a file that is the same on all nodes, and one that differs under one path.
pub fn part(launch: u64, rank: u32, save: u64) -> Vec<(String, Vec<u8>)> {
    let mut rng = fastrand::Rng::with_seed(u64::from(rank));
    let mut shard: Vec<u8> = (0..1100).map(|_| rng.u8(..)).collect();
    shard.extend(format!("{launch} {save}").bytes());
    let files = [
        (format!("shard-{rank}"), shard),
        ("config".to_owned(), format!("{launch} {save}").into()),
        ("rng".to_owned(), format!("{launch} {rank} {save}").into()),
    ];
    let below = |(path, bytes)| (format!("{}/{path}", name(save)), bytes);
    files.map(below).into()
}

/// A file that a node adds after the commit.
pub fn late(launch: u64, rank: u32, save: u64) -> (String, Vec<u8>) {
    let bytes = format!("late {launch} {rank} {save}").into();
    (format!("{}/late-{rank}", name(save)), bytes)
}

impl Launch {
    pub fn random(number: u64, rng: &mut fastrand::Rng) -> Self {
        Self {
            number,
            nodes: rng.u32(2..=MOST_NODES),
            shape: SHAPES[rng.usize(..8).saturating_sub(5)],
        }
    }

    /// Node 0's token, which tells a node in whose launch its trainer runs.
    pub fn token(self) -> u64 {
        (self.number * 10 + u64::from(self.nodes)) * 10 + self.shape as u64
    }

    pub fn of_token(token: u64) -> Self {
        Self {
            number: token / 100,
            nodes: (token / 10 % 10) as u32,
            shape: SHAPES[token as usize % 10],
        }
    }

    pub fn disk(self, rank: u32) -> PathBuf {
        DISKS.join(format!("{}/{rank}", self.number))
    }

    pub fn writers(self) -> u32 {
        match self.shape {
            Shape::AllWriteShards => self.nodes,
            _ => 1,
        }
    }

    /// The files of one save as the store must have them, and those that may have been added.
    pub fn stored(self, save: u64) -> [BTreeMap<String, Vec<u8>>; 2] {
        let mut files = BTreeMap::new();
        for rank in 0..self.writers() {
            for (path, bytes) in part(self.number, rank, save) {
                let conflicts = files.get(&path).is_some_and(|first| *first != bytes);
                let suffix = conflicts.then(|| format!(".node-{rank}"));
                files.insert(path + &suffix.unwrap_or_default(), bytes);
            }
        }
        let late = (0..self.writers()).map(|rank| late(self.number, rank, save));
        [files, late.collect()]
    }
}

/// Which launch and save a checkpoint belongs to, going by its `origin` and its name.
pub fn identify(origin: &str, name: &str) -> Option<(Launch, u64)> {
    let save = name.strip_prefix("sharded-")?.parse().ok()?;
    Some((Launch::of_token(origin.parse().ok()?), save))
}

/// Returns a message unless `found`, a set of paths with their hashes, holds exactly the files of
/// one save.
pub fn fault(launch: Launch, save: u64, found: &BTreeSet<(String, String)>) -> Option<String> {
    let [needed, optional] = launch.stored(save).map(|files| {
        let hashed = |(path, bytes): (String, Vec<u8>)| (path, blake3::hash(&bytes).to_string());
        files.into_iter().map(hashed).collect::<BTreeSet<_>>()
    });
    let mut unexpected = found
        .difference(&needed)
        .filter(|it| !optional.contains(*it));
    let mixed = (unexpected.next()).map(|(path, _)| format!("has {path} of another save"));
    mixed.or_else(|| Some(format!("has no {}", needed.difference(found).next()?.0)))
}
