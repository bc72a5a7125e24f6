//! Turns a template into a shell script.
//!
//! A path is never written into the script. It is passed in an environment variable, and its
//! placeholder becomes a reference to that variable, which the shell expands but does not parse.

use std::fmt;
use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Result};
use ckptsync_process::Tool;

use crate::programs;
use crate::redact::redact;
use crate::shell::{self, Quotes, Token};

const SHELL: &str = "/bin/sh";
const MAX_BYTES: usize = 16 << 10;
/// Escaping a path for each nested shell can make it four times as long.
const MAX_SHELLS: usize = 4;
const CHECK_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Placeholder {
    Source,
    Target,
}

impl Placeholder {
    pub(crate) const BOTH: [Self; 2] = [Self::Source, Self::Target];

    fn text(self) -> &'static str {
        match self {
            Self::Source => "{source}",
            Self::Target => "{target}",
        }
    }
}

/// One use of a placeholder.
struct Slot {
    placeholder: Placeholder,
    /// The quotes around it in each nested shell, outermost first. Empty if it is in a comment.
    quotes: Vec<Quotes>,
}

pub(crate) struct Template {
    name: &'static str,
    shown: String,
    script: String,
    slots: Vec<Slot>,
    programs: Vec<String>,
}

impl Template {
    /// Parses the template called `name`, which must contain exactly the placeholders in `wanted`.
    pub(crate) fn new(name: &'static str, text: &str, wanted: &[Placeholder]) -> Result<Self> {
        if text.len() > MAX_BYTES || text.contains('\0') {
            return Err(invalid_template(name, "it must be at most 16 KiB of text"));
        }
        let (tokens, mut slots) = tokenize(&text.replace("\r\n", "\n"));
        find_quotes(&tokens, &mut slots, 0)
            .ok_or_else(|| invalid_template(name, "it nests too many shells"))?;
        check_placeholders(name, &slots, wanted)?;
        let piece = |token: &Token| match *token {
            Token::Char(character) => character.to_string(),
            Token::Slot(index) => {
                let quotes = slots[index].quotes.first().copied().unwrap_or_default();
                quotes.around(&format!("\"${}\"", variable(index)))
            }
        };
        Ok(Self {
            name,
            shown: redact(text),
            script: tokens.iter().map(piece).collect(),
            programs: programs::needed(&shell::parse(&tokens)),
            slots,
        })
    }

    /// Has the shell check the script's syntax and look up its programs, without running them.
    pub(crate) async fn check_with_shell(&self) -> Result<()> {
        let shell = || Tool::new(SHELL, CHECK_TIMEOUT);
        let parsed = shell().args(["-n", "-c", "--", &self.script]).run().await?;
        if parsed.status() != 0 {
            return Err(invalid_template(self.name, parsed.stderr()));
        }
        let look_up =
            r#"for name; do command -v -- "$name" || { printf %s "$name" >&2; exit 1; }; done"#;
        let found = shell()
            .args(["-c", look_up, "sh"])
            .args(&self.programs)
            .run()
            .await?;
        if found.status() != 0 {
            let program = found.stderr();
            return Err(invalid_template(
                self.name,
                &format!("the program {program:?} was not found"),
            )
            .with_hint(format!("install {program}, or give its full path")));
        }
        Ok(())
    }

    /// Builds the command that runs the template for these paths.
    pub(crate) fn tool(&self, source: &str, target: &str, timeout: Duration) -> Tool {
        let tool = Tool::new(SHELL, timeout).args(["-c", "--", &self.script]);
        let tool = tool.named(format!("`{}`", self.shown));
        self.slots
            .iter()
            .enumerate()
            .fold(tool, |tool, (index, slot)| {
                let path = match slot.placeholder {
                    Placeholder::Source => source,
                    Placeholder::Target => target,
                };
                let inner_shells = slot.quotes.iter().skip(1).rev();
                let value = inner_shells.fold(path.to_owned(), |text, quotes| quotes.escape(&text));
                tool.env(variable(index), value)
            })
    }
}

impl fmt::Debug for Template {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shown.fmt(formatter)
    }
}

fn variable(slot: usize) -> String {
    format!("CKPTSYNC_PATH_{slot}")
}

fn tokenize(mut text: &str) -> (Vec<Token>, Vec<Slot>) {
    let (mut tokens, mut slots) = (Vec::new(), Vec::new());
    while let Some(character) = text.chars().next() {
        let here = Placeholder::BOTH
            .into_iter()
            .find(|placeholder| text.starts_with(placeholder.text()));
        // `${target}` is the shell's own variable, and `\{target}` is escaped.
        match here.filter(|_| !matches!(tokens.last(), Some(Token::Char('$' | '\\')))) {
            Some(placeholder) => {
                tokens.push(Token::Slot(slots.len()));
                slots.push(Slot {
                    placeholder,
                    quotes: Vec::new(),
                });
                text = &text[placeholder.text().len()..];
            }
            None => {
                tokens.push(Token::Char(character));
                text = &text[character.len_utf8()..];
            }
        }
    }
    (tokens, slots)
}

/// Records the quotes around each slot. Returns `None` if the shells are nested too deeply.
fn find_quotes(tokens: &[Token], slots: &mut [Slot], depth: usize) -> Option<()> {
    if depth == MAX_SHELLS {
        return None;
    }
    let script = shell::parse(tokens);
    for (index, quotes) in script.slots {
        slots[index].quotes.push(quotes);
    }
    let mut inner_scripts = script.commands.iter().filter_map(programs::inner_script);
    inner_scripts.try_for_each(|inner| find_quotes(&inner, slots, depth + 1))
}

fn check_placeholders(name: &str, slots: &[Slot], wanted: &[Placeholder]) -> Result<()> {
    let is_used = |placeholder| {
        slots
            .iter()
            .any(|slot| slot.placeholder == placeholder && !slot.quotes.is_empty())
    };
    let missing = wanted.iter().filter(|&&placeholder| !is_used(placeholder));
    let missing: Vec<&str> = missing.map(|placeholder| placeholder.text()).collect();
    let reason = if !missing.is_empty() {
        format!("it lacks {}", missing.join(" and "))
    } else if is_used(Placeholder::Source) && !wanted.contains(&Placeholder::Source) {
        "it has a {source}, but a delete template takes only {target}".to_owned()
    } else {
        return Ok(());
    };
    let example = match wanted {
        [_] => "rclone purge {target}",
        _ => "rclone copy --checksum {source} {target}",
    };
    Err(invalid_template(name, &reason).with_hint(format!("write it like `{example}`")))
}

fn invalid_template(name: &str, reason: &str) -> Error {
    Error::new(
        ErrorKind::Invalid,
        format!("cannot use the {name} template: {reason}"),
    )
}
