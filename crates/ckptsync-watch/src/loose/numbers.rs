//! The parts of a loose file's path that differ from one save to the next.

use ckptsync_core::Key;

use crate::recognise::names;

/// Fewer hexadecimal digits than this may well be a word and a number, as in `face12`.
const SHORTEST_HASH: usize = 8;
const UUID: [usize; 5] = [8, 4, 4, 4, 12];

/// `path` with `#` in place of each number and each hash.
pub(crate) fn masked(path: &Key) -> String {
    names::mask_numbers(&replace_hashes(path.as_str(), "0"))
}

/// The number that counts the saves: the first in the path below `trial`, unless it is a run's.
pub(crate) fn number_in(path: &Key, trial: &Key) -> Option<u64> {
    let below = path.strip_prefix(trial)?;
    below.as_str().split('/').find_map(number_of)
}

/// The number in one name, if it may count saves. The digits of a hash do not.
pub(crate) fn number_of(name: &str) -> Option<u64> {
    let name = &replace_hashes(name, "x");
    names::step(name).or_else(|| names::counter(name).filter(|_| !names::suggests_run(name)))
}

fn replace_hashes(text: &str, with: &str) -> String {
    let is_hex = |word: &str| word.bytes().all(|it| it.is_ascii_hexdigit());
    let (mut replaced, mut rest) = (String::new(), text);
    while let Some(start) = rest.find(|it: char| it.is_ascii_alphanumeric()) {
        replaced += &rest[..start];
        rest = &rest[start..];
        let words = || rest.split(|it: char| !it.is_ascii_alphanumeric());
        let word = words().next().unwrap_or_default();
        let is_uuid = words()
            .take(UUID.len())
            .map(|it| is_hex(it).then_some(it.len()))
            .eq(UUID.map(Some))
            && rest
                .get(..36)
                .is_some_and(|it| it.matches('-').count() == 4);
        let is_hash = word.len() >= SHORTEST_HASH
            && is_hex(word)
            && word.contains(|it: char| it.is_ascii_digit())
            && word.contains(|it: char| it.is_ascii_alphabetic());
        replaced += if is_uuid || is_hash { with } else { word };
        rest = &rest[if is_uuid { 36 } else { word.len() }..];
    }
    replaced + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hash_is_masked_like_a_number_but_is_no_step() {
        for (path, mask, number) in [
            ("objects/7ad2f85a90.bin", "objects/#.bin", None),
            ("1b4e28ba-2fa1-11d2-883f-0016d3cca427/é", "#/é", None),
            ("snap-00000020-7ad2f85a", "snap-#-#", Some(20)),
            ("deadbeef/face12", "deadbeef/face#", None),
        ] {
            let path = Key::new(path).unwrap();
            assert_eq!(masked(&path), mask);
            assert_eq!(number_in(&path, &Key::root()), number, "{path}");
        }
    }
}
