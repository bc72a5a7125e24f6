//! JSON as Python writes it, with bare `NaN` and `Infinity`.

use std::io::{self, Read, Seek};

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::integrity::{CUT_SHORT, Integrity};
use super::source::Source;

/// Larger files are not parsed. A `trainer_state.json` of a million log entries is smaller.
pub(crate) const SIZE_LIMIT: u64 = 256 << 20;

/// The bare words that Python writes, and their values. Before parsing, each is turned into a
/// string that begins with a NUL, which no real metric's text does.
const BARE_WORDS: [(&str, f64); 3] = [
    ("NaN", f64::NAN),
    ("Infinity", f64::INFINITY),
    ("-Infinity", f64::NEG_INFINITY),
];

pub(super) fn check(source: &mut Source<impl Read + Seek>) -> io::Result<Integrity> {
    if source.size > SIZE_LIMIT {
        return Ok(Integrity::Unknown);
    }
    let text = quote_bare_words(&source.read(0, SIZE_LIMIT)?);
    // Some `.json` files hold one value on each line.
    let values = serde_json::Deserializer::from_slice(&text).into_iter::<IgnoredAny>();
    let mut integrity = CUT_SHORT;
    for value in values {
        match value {
            Ok(_) => integrity = Integrity::Whole,
            Err(fault) if fault.is_eof() || ends_within_a_word(&text) => return Ok(CUT_SHORT),
            Err(_) => return Ok(Integrity::Unknown),
        }
    }
    Ok(integrity)
}

/// Whether the text is cut off within a number or a bare word. serde_json reports `[1.`, `[-` and
/// `[Na` as malformed, not as truncated.
fn ends_within_a_word(text: &[u8]) -> bool {
    let text = text.trim_ascii();
    matches!(text.first(), Some(b'{' | b'[')) && !matches!(text.last(), Some(b'}' | b']'))
}

pub(crate) fn parse<T: DeserializeOwned>(text: &[u8]) -> Option<T> {
    serde_json::from_slice(&quote_bare_words(text)).ok()
}

/// The number in a value that came from [`parse`].
pub(crate) fn as_number(value: &Value) -> Option<f64> {
    let Value::String(text) = value else {
        return value.as_f64();
    };
    let word = text.strip_prefix('\0')?;
    let mut words = BARE_WORDS.iter();
    words.find_map(|(known, number)| (*known == word).then_some(*number))
}

fn quote_bare_words(text: &[u8]) -> Vec<u8> {
    let mut quoted = Vec::with_capacity(text.len());
    let (mut rest, mut in_string) = (text, false);
    while let [first, ..] = rest {
        let mut length = 1;
        match first {
            b'"' => in_string = !in_string,
            b'\\' if in_string => length = rest.len().min(2),
            b'N' | b'I' | b'-' if !in_string => {
                let mut words = BARE_WORDS.iter().map(|(word, _)| word.as_bytes());
                if let Some(word) = words.find(|word| rest.starts_with(word)) {
                    quoted.extend([br#""\u0000"#, word, b"\""].concat());
                    rest = &rest[word.len()..];
                    continue;
                }
            }
            _ => {}
        }
        quoted.extend_from_slice(&rest[..length]);
        rest = &rest[length..];
    }
    quoted
}
