//! Finds out which programs and nested shells a template runs.

use crate::shell::{Command, Script, Token, Word};

const SHELLS: [&str; 5] = ["sh", "bash", "dash", "ksh", "zsh"];

/// Programs and keywords that are followed by another command.
const WRAPPERS: [&str; 13] = [
    "env", "exec", "nice", "sshpass", "sudo", "time", "timeout", "if", "then", "else", "do", "!",
    "{",
];

/// After one of these words, only running the script can tell which programs it needs.
const ENDS_STATIC_ANALYSIS: [&str; 14] = [
    ".", "source", "eval", "export", "cd", "alias", "module", "exit", "if", "case", "for", "while",
    "until", "{",
];

/// The programs that `script` is sure to need.
pub(crate) fn needed(script: &Script) -> Vec<String> {
    let mut programs = Vec::new();
    for command in &script.commands {
        let words: Vec<String> = command.words.iter().map(Word::text).collect();
        let ends_analysis = |word: &String| word.starts_with("PATH=") || word.contains("<<");
        let program = words.iter().find(|word| !word.contains('='));
        if !command.has_simple_terminator
            || words.iter().any(ends_analysis)
            || program.is_some_and(|program| ENDS_STATIC_ANALYSIS.contains(&program.as_str()))
        {
            break;
        }
        let is_literal = |word: &&String| !word.contains(['$', '~', '<', '>', '*', '?']);
        programs.extend(program.filter(is_literal).cloned());
    }
    programs
}

/// The script that `command` passes to another shell, as `ssh`, `eval` and `sh -c` do.
pub(crate) fn inner_script(command: &Command) -> Option<Vec<Token>> {
    let texts: Vec<String> = command.words.iter().map(Word::text).collect();
    let name = |index: usize| texts[index].rsplit('/').next().unwrap_or_default();
    let first = texts.iter().position(|word| !word.contains('='))?;
    let last = if WRAPPERS.contains(&name(first)) {
        texts.len() - 1
    } else {
        first
    };
    // In `rsync -e ssh`, the word `ssh` is only the value of an option.
    let mut heads = (first..=last).take_while(|&index| name(index) != "rsync");
    if let Some(head) = heads.find(|&index| matches!(name(index), "ssh" | "eval")) {
        let words = command.words[head + 1..].iter();
        return Some(
            words
                .map(|word| word.0.clone())
                .collect::<Vec<_>>()
                .join(&Token::Char(' ')),
        );
    }
    let shell = (first..texts.len()).find(|&index| SHELLS.contains(&name(index)))?;
    let is_dash_c =
        |word: &String| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
    let option = shell + texts[shell..].iter().position(is_dash_c)?;
    command.words.get(option + 1).map(|word| word.0.clone())
}
