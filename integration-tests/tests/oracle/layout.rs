//! The trainers' names and file formats. The checkpoints are those of Hugging Face's Trainer.

use std::time::Duration;

use fastrand::Rng;

use crate::state::{Entry, State};

/// The value of `--settle`.
pub const SETTLE: Duration = Duration::from_millis(200);
/// The weights with a fixed name.
pub const LAST: &str = "last.pt";
/// The suffix of a file that is renamed once it has been written.
pub const TEMPORARY: &str = ".tmp";
/// The name that the jobs pass to `--exclude`.
pub const EXCLUDED: &str = "scratch.cache";
/// Files with these names grow by appends, and no others do.
pub const LOGS: [&str; 4] = [
    "train.log",
    "train.log.1",
    "metrics.csv",
    "events.out.tfevents.1767225600.host",
];
/// On rsync and templates, a file above this size takes another way to the store.
pub const LARGE: usize = 1 << 20;

/// The files of a checkpoint, in the order in which they are written.
const CHECKPOINT_FILES: [&str; 4] = [
    "config.json",
    "model.safetensors",
    "optimizer.pt",
    "trainer_state.json",
];
const ZIP_END: &[u8] = b"PK\x05\x06";
const ZIP_END_SIZE: usize = 22;

pub fn is_log(path: &str) -> bool {
    LOGS.contains(&path.rsplit('/').next().unwrap_or(path))
}

/// Whether `path` has a name that no tree holds.
pub fn is_never_stored(path: &str) -> bool {
    path.ends_with(TEMPORARY) || path == EXCLUDED
}

pub fn checkpoint_name(step: u64) -> String {
    format!("checkpoint-{step}")
}

/// The step of the checkpoint that `path` is or belongs to.
pub fn step_of(path: &str) -> Option<u64> {
    let rest = path.strip_prefix("checkpoint-")?;
    rest.split('/').next()?.parse().ok()
}

/// Whether the checkpoint has been written to its end, and none of it has been deleted.
pub fn is_finished(state: &State, step: u64) -> bool {
    let name = checkpoint_name(step);
    let [files @ .., marker] =
        CHECKPOINT_FILES.map(|file| state.get(&format!("{name}/{file}")).and_then(Entry::bytes));
    files.iter().all(Option::is_some) && marker.is_some_and(|json| json.ends_with(b"}"))
}

/// Whether [`LAST`] is there, and has not been written to its end.
pub fn last_is_torn(state: &State) -> bool {
    state.get(LAST).and_then(Entry::bytes).is_some_and(|zip| {
        let end = zip.len().checked_sub(ZIP_END_SIZE);
        !end.is_some_and(|end| zip[end..].starts_with(ZIP_END))
    })
}

/// The paths and contents of a new checkpoint's files, in the order in which they are written.
pub fn checkpoint(step: u64, rng: &mut Rng) -> impl Iterator<Item = (String, Vec<u8>)> + use<> {
    let seed = rng.u32(..);
    let contents = [
        br#"{"model_type": "gpt2"}"#.to_vec(),
        safetensors(rng),
        torch_file(rng),
        format!(r#"{{"global_step": {step}, "seed": {seed}, "log_history": []}}"#).into_bytes(),
    ];
    let paths = CHECKPOINT_FILES.map(|file| format!("{}/{file}", checkpoint_name(step)));
    paths.into_iter().zip(contents)
}

/// A zip file with the one member that `torch.save` always writes. Its CRC is left at zero.
pub fn torch_file(rng: &mut Rng) -> Vec<u8> {
    let (name, data) = (b"archive/data.pkl".as_slice(), text(600, rng));
    let size = (data.len() as u32).to_le_bytes();
    let name_length = (name.len() as u16).to_le_bytes();
    // The member's header and its entry in the directory share these fields.
    let fields = [&[20, 0][..], &[0; 12], &size, &size, &name_length, &[0; 2]].concat();
    let member = [b"PK\x03\x04", &fields[..], name, &data].concat();
    let directory = [b"PK\x01\x02\x14\0", &fields[..], &[0; 14], name].concat();
    let extent = [directory.len(), member.len()].map(|length| (length as u32).to_le_bytes());
    let counts = [0, 0, 0, 0, 1, 0, 1, 0];
    let end = [ZIP_END, &counts, extent.as_flattened(), &[0; 2]].concat();
    [member, directory, end].concat()
}

fn safetensors(rng: &mut Rng) -> Vec<u8> {
    let header = br#"{"w":{"dtype":"U8","shape":[800],"data_offsets":[0,800]}}"#;
    let length = (header.len() as u64).to_le_bytes();
    [&length[..], header, &text(800, rng)].concat()
}

/// Lines of text, none of which repeats.
pub fn text(size: usize, rng: &mut Rng) -> Vec<u8> {
    let mut text = Vec::new();
    while text.len() < size {
        text.extend_from_slice(format!("{:016x} {:.<100}\n", rng.u64(..), "").as_bytes());
    }
    text.truncate(size);
    text
}
