//! Builds rsync filter rules, whose patterns differ from the globs of `.gitignore`.

use ckptsync_core::{Error, ErrorKind, Key, Result};

const MAX_PATTERNS: usize = 1024;

/// Returns rules that let a transfer into `folder` delete `name` and everything below it, but
/// nothing else.
pub(crate) fn delete_only_rules(folder: &Key, name: &str) -> [String; 2] {
    let deletable = format!("--filter=R {}/{}/***", anchor(folder), escape(name));
    [deletable, "--filter=P *".to_owned()]
}

/// Returns rules that keep a transfer into `folder` from deleting anything that `globs` match.
pub(crate) fn protect_rules(folder: &Key, globs: &[String]) -> Result<Vec<String>> {
    let mut patterns = Vec::new();
    for glob in globs {
        let glob = glob.trim_end_matches('/');
        let start = if glob.contains('/') { "/" } else { "/**/" };
        let rooted = format!(
            "{start}{}",
            glob.trim_start_matches("./").trim_start_matches('/')
        );
        if expand("", &rooted, &mut patterns).is_none() {
            let message = format!(
                "cannot use {glob:?}: together with the other globs, it expands to more than {MAX_PATTERNS} alternatives"
            );
            return Err(Error::new(ErrorKind::Invalid, message));
        }
    }
    let rules = |pattern: &String| {
        let pattern = format!("{}{pattern}", anchor(folder));
        [
            format!("--filter=P {}", unescape_if_literal(&pattern)),
            format!("--filter=P {pattern}/**"),
        ]
    };
    Ok(patterns.iter().flat_map(rules).collect())
}

/// Expands `{a,b}`, which rsync does not support, and `/**/`, which in rsync matches only one or
/// more folders.
fn expand(done: &str, rest: &str, patterns: &mut Vec<String>) -> Option<()> {
    let Some((start, end, choices)) = first_choice(rest) else {
        patterns.push(format!("{done}{rest}"));
        return (patterns.len() <= MAX_PATTERNS).then_some(());
    };
    let (done, after) = (format!("{done}{}", &rest[..start]), &rest[end..]);
    if choices.is_empty() {
        expand(&format!("{done}/**"), after, patterns)?;
        return expand(&done, after, patterns);
    }
    choices
        .iter()
        .try_for_each(|choice| expand(&done, &format!("{choice}{after}"), patterns))
}

/// Finds the first `{…}`, or the first `/**` that is followed by `/`. Returns its start, its end
/// and its alternatives, of which `/**` has none.
fn first_choice(glob: &str) -> Option<(usize, usize, Vec<&str>)> {
    let (mut depth, mut cuts) = (0, Vec::new());
    let mut characters = glob.char_indices();
    while let Some((index, character)) = characters.next() {
        match (character, depth) {
            ('\\', _) => drop(characters.next()),
            ('[', _) => drop(characters.by_ref().skip(1).find(|&(_, next)| next == ']')),
            ('/', 0) if glob[index..].starts_with("/**/") => {
                return Some((index, index + 3, Vec::new()));
            }
            ('{', 0) | (',', 1) => {
                cuts.push(index);
                depth = 1;
            }
            ('}', 1) => {
                cuts.push(index);
                let choices = cuts.windows(2).map(|cut| &glob[cut[0] + 1..cut[1]]);
                return Some((cuts[0], index + 1, choices.collect()));
            }
            ('{', _) => depth += 1,
            ('}', 2..) => depth -= 1,
            _ => {}
        }
    }
    None
}

/// In a pattern without a wildcard, rsync treats a backslash as an ordinary character.
fn unescape_if_literal(pattern: &str) -> String {
    if pattern.contains(['*', '?', '[']) {
        return pattern.to_owned();
    }
    let mut characters = pattern.chars();
    std::iter::from_fn(|| {
        characters.next().and_then(|next| {
            if next == '\\' {
                characters.next()
            } else {
                Some(next)
            }
        })
    })
    .collect()
}

fn anchor(folder: &Key) -> String {
    if folder.is_root() {
        String::new()
    } else {
        format!("/{}", escape(folder.as_str()))
    }
}

fn escape(name: &str) -> String {
    let escape = |name: String, special: &char| name.replace(*special, &format!("\\{special}"));
    ['\\', '*', '?', '['].iter().fold(name.to_owned(), escape)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn alternatives_and_optional_folders_are_expanded() {
        let mut patterns = Vec::new();
        expand("", r"/a/**/*.{b,c{d,e}}[{]\{", &mut patterns).unwrap();
        let endings = [r"b[{]\{", r"cd[{]\{", r"ce[{]\{"];
        let expected =
            ["/a/**/*.", "/a/*."].map(|start| endings.map(|end| format!("{start}{end}")));
        assert_eq!(patterns, expected.concat());
    }

    #[test]
    fn too_many_choices_are_refused() {
        assert!(protect_rules(&Key::root(), &["{a,b}".repeat(64)]).is_err());
    }
}
