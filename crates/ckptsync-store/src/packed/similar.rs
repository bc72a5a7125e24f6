//! Chooses, for a file of one checkpoint, the file of an earlier one that is likely to be its last state.
//!
//! A wrong choice costs only bytes, because every chunk that is taken from that file is checked.

use std::cmp::Reverse;

use ckptsync_core::Key;

/// A file is compared with at most this many others, which bounds the time for very many files.
const MOST_COMPARED: usize = 4096;

pub(crate) struct Candidates<T>(Vec<Candidate<T>>);

struct Candidate<T> {
    size: u64,
    words: Vec<Vec<u8>>,
    age: usize,
    value: T,
}

impl<T> Candidates<T> {
    /// Takes the path and the size of each file, from the newest to the oldest.
    pub(crate) fn new(files: impl IntoIterator<Item = (Key, u64, T)>) -> Self {
        let candidate = |(age, (path, size, value))| Candidate {
            size,
            words: words(&path),
            age,
            value,
        };
        let mut candidates = Vec::from_iter(files.into_iter().enumerate().map(candidate));
        candidates.sort_by_key(|it| it.size);
        Self(candidates)
    }

    /// Among the files of about this size, the newest of those with the most similar path.
    pub(crate) fn closest(&self, path: &Key, size: u64) -> Option<&T> {
        let smaller = self.0.partition_point(|it| it.size < size - size / 8);
        let near = self.0[smaller..].iter().take(MOST_COMPARED);
        let near = near.take_while(|it| it.size <= size.saturating_add(size / 8));
        let words = words(path);
        let closest = near.max_by_key(|it| (similarity(&words, &it.words), Reverse(it.age)));
        closest.map(|it| &it.value)
    }
}

/// The position of the first of `names` that have the most words in common with the start of `path`.
pub(super) fn longest_common_start<'a>(
    path: &Key,
    names: impl Iterator<Item = &'a Key>,
) -> Option<usize> {
    let own = words(path);
    let common = |(_, name): &(usize, &Key)| Reverse(similarity(&own, &words(name)).0);
    names
        .enumerate()
        .min_by_key(common)
        .map(|(position, _)| position)
}

/// The numbers in `path`, its slashes, and the text between those.
fn words(path: &Key) -> Vec<Vec<u8>> {
    let kind = |byte: &u8| (byte.is_ascii_digit(), *byte == b'/');
    let words = path.as_str().as_bytes().chunk_by(|a, b| kind(a) == kind(b));
    words.map(<[u8]>::to_vec).collect()
}

/// A trial is named before its step, and a shard after it. So a common start counts most, and then the
/// words that are equal when counted from the end.
fn similarity(a: &[Vec<u8>], b: &[Vec<u8>]) -> (usize, usize) {
    let start = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    let from_the_end = a.iter().rev().zip(b.iter().rev());
    (start, from_the_end.filter(|(a, b)| a == b).count())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn closest<'a>(path: &str, newest_first: &[&'a str]) -> &'a str {
        let files = newest_first.iter();
        let candidates = Candidates::new(files.map(|&it| (Key::new(it).unwrap(), 800, it)));
        candidates.closest(&Key::new(path).unwrap(), 800).unwrap()
    }

    #[test]
    fn a_file_follows_the_same_shard_of_the_same_trial() {
        let cases: [(&str, &[&str], usize); 6] = [
            (
                "ckpt-120/model.pt",
                &["ckpt-90/model.pt", "ckpt-12/model.pt"],
                0,
            ),
            (
                "ckpt-8/m-2-of-2.st",
                &["ckpt-4/m-1-of-2.st", "ckpt-4/m-2-of-2.st"],
                1,
            ),
            (
                "t3/ckpt_2/model.pt",
                &["t4/ckpt_2/model.pt", "t3/ckpt_1/model.pt"],
                1,
            ),
            (
                "s100/model_100.pt",
                &["s90/ema_90.pt", "s90/model_90.pt"],
                1,
            ),
            ("m_100_rank1.pt", &["m_90_rank0.pt", "m_90_rank1.pt"], 1),
            ("final/model.pt", &["ckpt-9/ema.pt", "ckpt-9/model.pt"], 1),
        ];
        for (path, earlier, expected) in cases {
            assert_eq!(closest(path, earlier), earlier[expected], "{path}");
        }
    }

    #[test]
    fn a_file_of_a_very_different_size_is_no_candidate() {
        let path = Key::new("model.pt").unwrap();
        let candidates = Candidates::new([(path.clone(), 800, ())]);
        assert!(candidates.closest(&path, 850).is_some());
        assert!(candidates.closest(&path, 400).is_none());
        assert!(candidates.closest(&path, 1600).is_none());
    }
}
