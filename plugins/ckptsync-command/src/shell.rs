//! Parses just enough of the shell's grammar to tell which quotes surround a placeholder, and which
//! words make up each command.

/// A piece of a script.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Token {
    Char(char),
    /// A placeholder, identified by its index among the template's placeholders.
    Slot(usize),
}

/// The quotes around a placeholder.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Quotes {
    #[default]
    None,
    Single,
    Double,
}

impl Quotes {
    /// Returns shell code that evaluates to exactly `text` when it is placed inside these quotes.
    pub(crate) fn escape(self, text: &str) -> String {
        self.around(&format!("'{}'", text.replace('\'', r"'\''")))
    }

    /// Closes these quotes before `script`, and opens them again after it.
    pub(crate) fn around(self, script: &str) -> String {
        match self {
            Self::None => script.to_owned(),
            Self::Single => format!("'{script}'"),
            Self::Double => format!("\"{script}\""),
        }
    }
}

/// A word with its quotes removed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Word(pub(crate) Vec<Token>);

impl Word {
    /// Its text, with `$` in place of each placeholder.
    pub(crate) fn text(&self) -> String {
        let shown = |token: &Token| match token {
            Token::Char(character) => *character,
            Token::Slot(_) => '$',
        };
        self.0.iter().map(shown).collect()
    }
}

/// A program and its arguments.
#[derive(Debug)]
pub(crate) struct Command {
    pub(crate) words: Vec<Word>,
    /// Whether the command ends with `;`, `&&`, `|`, a line break or the end of the script.
    pub(crate) has_simple_terminator: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Script {
    pub(crate) commands: Vec<Command>,
    pub(crate) slots: Vec<(usize, Quotes)>,
}

/// The script itself, or a `$(…)` or `` `…` `` in it, where quoting starts afresh.
#[derive(Default)]
struct Level {
    closer: Option<char>,
    quotes: Quotes,
    words: Vec<Word>,
    word: Option<Word>,
}

#[derive(Default)]
struct Parser {
    script: Script,
    level: Level,
    outer: Vec<Level>,
}

/// Parses any text without failing. Syntax errors are left for `sh -n` to find.
pub(crate) fn parse(tokens: &[Token]) -> Script {
    let mut parser = Parser::default();
    let mut rest = tokens;
    while !rest.is_empty() {
        rest = &rest[parser.step(rest)..];
    }
    parser.end_command(true);
    parser.script
}

impl Parser {
    /// Parses the start of `rest`, and returns the number of tokens that it consumed.
    fn step(&mut self, rest: &[Token]) -> usize {
        let next = match rest.get(1) {
            Some(Token::Char(next)) => Some(*next),
            _ => None,
        };
        let character = match rest[0] {
            Token::Char(character) => character,
            Token::Slot(slot) => {
                self.script.slots.push((slot, self.level.quotes));
                self.word().0.push(rest[0]);
                return 1;
            }
        };
        match (self.level.quotes, character, next) {
            (Quotes::Single, '\'', _) | (Quotes::Double, '"', _) => {
                self.level.quotes = Quotes::None
            }
            (Quotes::Single, ..) => self.push(character),
            (_, '\\', Some('\n')) => return 2,
            (Quotes::None, '\\', Some(escaped))
            | (_, '\\', Some(escaped @ ('$' | '`' | '"' | '\\'))) => {
                self.push(escaped);
                return 2;
            }
            (_, '$', Some('(')) => {
                self.enter(')');
                return 2;
            }
            (Quotes::None, ..) if self.level.closer == Some(character) => self.leave(),
            (_, '`', _) => self.enter('`'),
            (Quotes::Double, ..) => self.push(character),
            (Quotes::None, ..) => return self.unquoted(character, next, rest),
        }
        1
    }

    fn unquoted(&mut self, character: char, next: Option<char>, rest: &[Token]) -> usize {
        match (character, next) {
            ('\'', _) => self.open(Quotes::Single),
            ('"', _) => self.open(Quotes::Double),
            ('#', _) if self.level.word.is_none() => {
                return rest
                    .iter()
                    .take_while(|&&token| token != Token::Char('\n'))
                    .count();
            }
            ('>' | '<', Some(second @ ('&' | '|'))) => {
                self.push(character);
                self.push(second);
                return 2;
            }
            ('|', Some('|')) => {
                self.end_command(false);
                return 2;
            }
            (';' | '&' | '|' | '\n', _) => self.end_command(true),
            ('(', _) => {
                self.end_command(false);
                self.enter(')');
            }
            (' ' | '\t', _) => self.end_word(),
            _ => self.push(character),
        }
        1
    }

    fn word(&mut self) -> &mut Word {
        self.level.word.get_or_insert_default()
    }

    fn push(&mut self, character: char) {
        self.word().0.push(Token::Char(character));
    }

    fn open(&mut self, quotes: Quotes) {
        self.word();
        self.level.quotes = quotes;
    }

    fn enter(&mut self, closer: char) {
        self.push('$');
        self.outer.push(std::mem::take(&mut self.level));
        self.level.closer = Some(closer);
    }

    fn leave(&mut self) {
        self.end_command(true);
        self.level = self.outer.pop().unwrap_or_default();
    }

    fn end_word(&mut self) {
        self.level.words.extend(self.level.word.take());
    }

    fn end_command(&mut self, has_simple_terminator: bool) {
        self.end_word();
        let words = std::mem::take(&mut self.level.words);
        // An empty command is kept if it marks where a subshell or an arithmetic expression begins.
        if !words.is_empty() || !has_simple_terminator {
            self.script.commands.push(Command {
                words,
                has_simple_terminator,
            });
        }
    }
}
