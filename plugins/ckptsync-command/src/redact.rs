//! Hides secrets in templates. Errors show the template, and people do write passwords into
//! templates.

const SECRET_NAMES: [&str; 7] = [
    "pass",
    "secret",
    "token",
    "key",
    "sig",
    "credential",
    "delegation",
];
const BEFORE_A_SECRET: [&str; 4] = ["-u", "--user", "bearer", "basic"];

/// Returns `command` on one line, with the values that look like secrets hidden.
pub(crate) fn redact(command: &str) -> String {
    let mut shown = Vec::new();
    let mut is_secret = false;
    let mut words = command.split_whitespace();
    while let Some(word) = words.next() {
        let visible = if is_secret {
            Some(0)
        } else {
            start_of_secret(word)
        };
        let Some(visible) = visible else {
            is_secret = precedes_secret(word);
            shown.push(word.to_owned());
            continue;
        };
        is_secret = false;
        shown.push(format!("{}***", &word[..visible]));
        let hidden = &word[visible..];
        let opens =
            |quote: &char| hidden.starts_with(*quote) && hidden.matches(*quote).count() == 1;
        if let Some(quote) = ['"', '\''].into_iter().find(opens) {
            words.find(|word| word.contains(quote));
        }
    }
    shown.join(" ")
}

fn is_secret_name(text: &str) -> bool {
    let text = text.to_lowercase();
    SECRET_NAMES.iter().any(|name| text.contains(name))
}

fn precedes_secret(word: &str) -> bool {
    let is_label = (word.starts_with('-') && !word.contains('=')) || word.ends_with(':');
    (is_label && is_secret_name(word)) || BEFORE_A_SECRET.contains(&word.to_lowercase().as_str())
}

/// Where the secret starts in `PASSWORD=…` or `https://user:…@host`.
fn start_of_secret(word: &str) -> Option<usize> {
    let mut values = word.match_indices('=').map(|(index, _)| index + 1);
    values
        .find(|&value| is_secret_name(&word[..value]))
        .or_else(|| {
            let login = word.find("://")? + 3;
            let colon = word[login..].split_once('@')?.0.find(':')?;
            Some(login + colon + 1)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_left_out_and_the_rest_stays() {
        for (command, shown) in [
            ("cp -a {source}/.\n {target}", "cp -a {source}/. {target}"),
            (
                "AWS_SECRET_ACCESS_KEY=abc aws s3",
                "AWS_SECRET_ACCESS_KEY=*** aws s3",
            ),
            (
                "tool --password 'a b c' {source}",
                "tool --password *** {source}",
            ),
            (
                "curl -u me:abc https://me:abc@host/x",
                "curl -u *** https://me:***",
            ),
            (
                "curl -H 'Authorization: Bearer abc' x",
                "curl -H 'Authorization: Bearer *** x",
            ),
        ] {
            assert_eq!(redact(command), shown);
        }
    }
}
