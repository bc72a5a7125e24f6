//! The patterns in which the table of frameworks is written. They are not globs, because a glob has
//! no way to say "a number".

/// Whether `name` fits `pattern`, in which `*` is any text, `#` a number and `?` one digit.
pub(crate) fn matches(pattern: &str, name: &str) -> bool {
    fn fits(pattern: &[u8], name: &[u8]) -> bool {
        let digits = || name.iter().take_while(|byte| byte.is_ascii_digit()).count();
        match pattern {
            [] => name.is_empty(),
            [b'*', rest @ ..] => (0..=name.len()).any(|skip| fits(rest, &name[skip..])),
            [b'#', rest @ ..] => digits() > 0 && fits(rest, &name[digits()..]),
            [b'?', rest @ ..] => digits() > 0 && fits(rest, &name[1..]),
            [byte, rest @ ..] => name.first() == Some(byte) && fits(rest, &name[1..]),
        }
    }
    // Most names differ in their ending. Checking that first avoids trying every position for a
    // `*`.
    let end = pattern.rsplit(['*', '#', '?']).next().unwrap_or_default();
    name.ends_with(end) && fits(pattern.as_bytes(), name.as_bytes())
}

pub(crate) fn matches_any(patterns: &[&str], name: &str) -> bool {
    patterns.iter().any(|pattern| matches(pattern, name))
}
