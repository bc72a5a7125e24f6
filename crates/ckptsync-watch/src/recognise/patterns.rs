//! The patterns in which layouts are written. They are not globs, because a glob has no way to say
//! "a number".

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, SeqAccess, Visitor};

const STEP: &str = "{step}";
/// Matching takes longer with each `*`, by a factor of up to the name's length.
const MOST_STARS: usize = 4;

/// Whether `name` fits `pattern`, in which `*` is any text, `?` one digit, and `#` or `{step}` a
/// number.
pub(crate) fn matches(pattern: &str, name: &str) -> bool {
    fit(pattern, name).is_some()
}

pub(crate) fn matches_any(patterns: &[impl AsRef<str>], name: &str) -> bool {
    patterns.iter().any(|it| matches(it.as_ref(), name))
}

/// Returns `None` unless `name` fits `pattern`, and otherwise the digits that `{step}` stands for.
pub(super) fn fit<'a>(pattern: &str, name: &'a str) -> Option<Option<&'a [u8]>> {
    fn fit_rest<'a>(pattern: &[u8], name: &'a [u8]) -> Option<Option<&'a [u8]>> {
        let number = || {
            let digits = name.iter().take_while(|byte| byte.is_ascii_digit()).count();
            (digits > 0).then(|| name.split_at(digits))
        };
        if let [b'{', b's', b't', b'e', b'p', b'}', rest @ ..] = pattern {
            let (step, after) = number()?;
            return fit_rest(rest, after).map(|_| Some(step));
        }
        match pattern {
            [] => name.is_empty().then_some(None),
            [b'*', rest @ ..] => (0..=name.len()).find_map(|skip| fit_rest(rest, &name[skip..])),
            [b'#', rest @ ..] => fit_rest(rest, number()?.1),
            [b'?', rest @ ..] => number().and_then(|_| fit_rest(rest, &name[1..])),
            [byte, rest @ ..] => match name {
                [first, after @ ..] if first == byte => fit_rest(rest, after),
                _ => None,
            },
        }
    }
    // Most names differ in their last letter. Checking that first avoids trying every position for a
    // `*`.
    let (pattern, name) = (pattern.as_bytes(), name.as_bytes());
    match (pattern, name) {
        ([.., b'*' | b'#' | b'?' | b'}'], _) => fit_rest(pattern, name),
        ([.., ours], [.., theirs]) if ours != theirs => None,
        _ => fit_rest(pattern, name),
    }
}

/// Whether the names that fit `pattern` have a number.
pub(super) fn is_numbered(pattern: &str) -> bool {
    pattern.contains(['#', '?', '{'])
}

/// The value of a layout's key: one pattern for a name, or a list of them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Patterns(pub Vec<String>);

impl Patterns {
    pub fn matches(&self, name: &str) -> bool {
        matches_any(&self.0, name)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

fn fault_of(pattern: &str) -> Option<&'static str> {
    let rest = pattern.replacen(STEP, "#", 1);
    Some(if pattern.is_empty() {
        "is empty"
    } else if pattern.contains(['/', '\\']) {
        "must be a single name, without folders"
    } else if rest.contains(['{', '}', '[', ']']) {
        "may use only `*`, `?`, `#` and one `{step}`"
    } else if rest.contains("##") || rest.contains("#?") {
        "matches nothing, because `#` takes a whole number; use `?` for one digit"
    } else if pattern.matches('*').count() > MOST_STARS {
        "has more than four `*`"
    } else {
        return None;
    })
}

impl<'de> Deserialize<'de> for Patterns {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct OneOrMany;

        impl<'de> Visitor<'de> for OneOrMany {
            type Value = Patterns;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a pattern in quotes, or a list of them")
            }

            fn visit_str<E: de::Error>(self, pattern: &str) -> Result<Patterns, E> {
                let name = pattern.trim_end_matches('/');
                match fault_of(name) {
                    Some(fault) => Err(E::custom(format!("the pattern {pattern:?} {fault}"))),
                    None => Ok(Patterns(vec![name.to_owned()])),
                }
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Patterns, A::Error> {
                let mut all = Vec::new();
                while let Some(Patterns(more)) = list.next_element()? {
                    all.extend(more);
                }
                Ok(Patterns(all))
            }
        }

        deserializer.deserialize_any(OneOrMany)
    }
}
