//! Takes the numbers out of JSON, or says what is wrong with it.

use std::path::Path;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::{LONGEST_NAME, Metrics, text};
use crate::formats::json;

/// Parsed JSON takes many times as much memory as its text, so larger objects are skipped.
pub(super) const OBJECT_LIMIT: u64 = 4 << 20;

/// The values in a file: one, or those of a list, or one from each line.
pub(super) fn read(path: &Path) -> Result<Vec<Value>, String> {
    if path.metadata().is_ok_and(|file| file.len() > OBJECT_LIMIT) {
        return Ok(Vec::new());
    }
    let text = text::read(path, 0, OBJECT_LIMIT)?;
    Ok(match parse(&text)? {
        Some(Value::Array(values)) => values,
        Some(value) => vec![value],
        None => {
            let lines = text.lines().filter(|line| !line.trim().is_empty());
            let values = lines.map_while(|line| json::parse(line.as_bytes()));
            values.collect()
        }
    })
}

/// The numbers in a file that has to hold one JSON object, or else what is wrong with it.
pub fn read_metrics_object(path: &Path) -> Result<Metrics, String> {
    if path.metadata().is_ok_and(|file| file.len() > OBJECT_LIMIT) {
        return Err(format!("it is larger than {} MiB", OBJECT_LIMIT >> 20));
    }
    match parse(&text::read(path, 0, OBJECT_LIMIT)?)? {
        Some(object @ Value::Object(_)) => Ok(numbers(&object)),
        _ => Err(r#"it is not one whole JSON object, such as {"accuracy": 0.9}"#.to_owned()),
    }
}

/// Returns `None` if the text has another shape than `T`, or is still being written.
pub(super) fn parse<T: DeserializeOwned>(text: &str) -> Result<Option<T>, String> {
    match json::parse(text.as_bytes()) {
        Some(value) => Ok(Some(value)),
        None => syntax_error(text).map_or(Ok(None), Err),
    }
}

fn syntax_error(text: &str) -> Option<String> {
    // Python's bare words are not errors. Numbers of the same length keep the columns right.
    let text = text.replace("NaN", "0.0").replace("Infinity", "0.000000");
    // serde_json reports a text that stops within a word, such as `[Na`, as malformed.
    let text = match text.trim_start().starts_with(['{', '[']) {
        true => text.trim_end_matches(|end: char| end.is_alphanumeric() || "+-.".contains(end)),
        false => &text,
    };
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let error = values.find_map(Result::err).filter(|it| !it.is_eof())?;

    let line = error.line();
    let lines_before = text.split_inclusive('\n').take(line.saturating_sub(1));
    let offset = lines_before.map(str::len).sum::<usize>() + error.column().saturating_sub(1);
    let (before, rest) = text.split_at_checked(offset).unwrap_or_default();
    let culprit = match rest.chars().next() {
        Some('/' | '#') => "a comment",
        Some('\'') => "single quotes",
        Some('}' | ']') if before.trim_end().ends_with(',') => "a trailing comma",
        _ => return Some(format!("it is not valid JSON ({error})")),
    };
    Some(format!("JSON does not allow {culprit} (line {line})"))
}

/// The numbers in an object, also those written as text. Nested names are joined with `/`.
pub(super) fn numbers(object: &Value) -> Metrics {
    let mut metrics = Metrics::new();
    add_numbers(&mut metrics, "", object);
    metrics
}

fn add_numbers(metrics: &mut Metrics, prefix: &str, object: &Value) {
    for (name, value) in object.as_object().into_iter().flatten() {
        let name = format!("{prefix}{name}");
        if let Some(number) = json::as_number(value).or_else(|| value.as_str()?.trim().parse().ok())
        {
            metrics.insert(name, number);
        } else if name.len() < LONGEST_NAME {
            add_numbers(metrics, &format!("{name}/"), value);
        }
    }
}
