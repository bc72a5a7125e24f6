//! A trainer as a script, with one command on each line.
//!
//! | Command | Meaning |
//! |---|---|
//! | `begin STEP [TRIAL]` | What follows belongs to this save. STEP is `-` if no name gives one. |
//! | `end RESUME` | The save is complete, and the trainer would resume from this path. RESUME is `-` for an export. Later writes are a further part, without which the save is still whole. |
//! | `write [FOLDER/] NAME...` | Writes files in place, each in the format that its name suggests. |
//! | `export [FOLDER/] NAME...` | The same for weights alone, which are much smaller. |
//! | `text PATH TEXT` | Writes a file of the save with this text. |
//! | `log PATH [LINE]` | Appends to a file that is part of no save. |
//! | `other PATH` | Writes such a file from its start. |
//! | `point PATH TEXT`, `link PATH TARGET` | Writes a pointer. `$DIR` stands for DIR. |
//! | `rename`, `copy` or `hardlink FROM TO`, `delete PATH...` | As in a shell. |
//! | `train` | A minute passes. |
//! | `exit` | The trainer exits with 0. |

use std::collections::{BTreeMap, BTreeSet};

use crate::samples;

const STATE_BYTES: usize = 4000;
const WEIGHTS_BYTES: usize = 1000;

/// Paths with their contents. Those of a link are its target.
pub type Files = BTreeMap<String, Vec<u8>>;

#[derive(Debug)]
pub enum Operation {
    Write(String, Vec<u8>),
    Log(String, String),
    Point(String, String),
    Link(String, String),
    HardLink(String, String),
    Rename(String, String),
    Delete(String),
    Train { is_between_saves: bool },
    Exit,
}

/// Files that are of use only together.
#[derive(Clone, Default)]
pub struct Save {
    pub step: Option<u64>,
    pub trial: String,
    pub files: Files,
    pub resume: Option<String>,
    /// How many operations have been played when it is complete.
    pub complete_at: usize,
    /// How many times the trainer had trained by then.
    pub round: usize,
}

#[derive(Default)]
pub struct Script {
    pub operations: Vec<Operation>,
    /// In the order in which they are complete.
    pub saves: Vec<Save>,
    pub pointers: BTreeSet<String>,
    /// The files that are part of no save.
    pub others: BTreeSet<String>,
    /// The saves that have begun, the current one last.
    unfinished: Vec<Save>,
    written: Files,
    round: usize,
}

impl Script {
    pub fn parse(text: &str) -> Self {
        let mut script = Self::default();
        for line in text.lines().map(str::trim).filter(|it| !it.is_empty()) {
            script.add(line);
        }
        script
    }

    fn add(&mut self, line: &str) {
        let (command, rest) = line.split_once(' ').unwrap_or((line, ""));
        let (first, second) = rest.split_once(' ').unwrap_or((rest, ""));
        let (path, other) = (first.to_owned(), second.to_owned());
        let operation = match command {
            "begin" => return self.begin(first.parse().ok(), other),
            "end" => return self.end(Some(path).filter(|it| it != "-")),
            "write" => return self.write_all(rest, STATE_BYTES),
            "export" => return self.write_all(rest, WEIGHTS_BYTES),
            "text" => return self.write(path, other.into_bytes()),
            "copy" => return self.write(other, self.written[first].clone()),
            "delete" => {
                let paths = rest.split(' ').map(str::to_owned);
                return self.operations.extend(paths.map(Operation::Delete));
            }
            "log" => Operation::Log(path, other),
            "other" => Operation::Write(path, contents(first, self.operations.len(), 100)),
            "point" => Operation::Point(path, other),
            "link" => Operation::Link(path, other),
            "hardlink" => {
                self.record(other.clone(), self.written[first].clone());
                Operation::HardLink(path, other)
            }
            "rename" => {
                let bytes = self.current().files.remove(first).unwrap();
                self.record(other.clone(), bytes);
                Operation::Rename(path, other)
            }
            "train" => Operation::Train {
                is_between_saves: self.unfinished.iter().all(|it| it.files.is_empty()),
            },
            "exit" => Operation::Exit,
            _ => panic!("unknown command: {line}"),
        };
        match command {
            "log" | "other" => _ = self.others.insert(first.to_owned()),
            "point" | "link" => _ = self.pointers.insert(first.to_owned()),
            "train" => self.round += 1,
            _ => {}
        }
        self.operations.push(operation);
    }

    fn current(&mut self) -> &mut Save {
        self.unfinished.last_mut().expect("a save has begun")
    }

    fn begin(&mut self, step: Option<u64>, trial: String) {
        let mut unfinished = self.unfinished.iter();
        let save = match unfinished.position(|it| it.step == step && it.trial == trial) {
            Some(index) => self.unfinished.remove(index),
            None => Save {
                step,
                trial,
                ..Save::default()
            },
        };
        self.unfinished.push(save);
    }

    fn end(&mut self, resume: Option<String>) {
        let save = Save {
            resume,
            complete_at: self.operations.len(),
            round: self.round,
            ..self.current().clone()
        };
        self.current().files.clear();
        self.saves.push(save);
    }

    fn write_all(&mut self, words: &str, size: usize) {
        let with_folder = words.split_once("/ ");
        let (folder, names) = with_folder.map_or((String::new(), words), |(folder, names)| {
            (format!("{folder}/"), names)
        });
        for name in names.split(' ') {
            let bytes = contents(name, self.operations.len(), size);
            self.write(format!("{folder}{name}"), bytes);
        }
    }

    fn write(&mut self, path: String, bytes: Vec<u8>) {
        self.record(path.clone(), bytes.clone());
        self.operations.push(Operation::Write(path, bytes));
    }

    fn record(&mut self, path: String, bytes: Vec<u8>) {
        self.written.insert(path.clone(), bytes.clone());
        self.current().files.insert(path, bytes);
    }
}

/// Bytes that no other `serial` gives. Pickles, `.distcp` shards and the like have no structure that
/// shows whether they are whole.
fn contents(name: &str, serial: usize, size: usize) -> Vec<u8> {
    let tag = format!("{serial:04}");
    let data = tag.repeat(size / tag.len());
    match name.trim_end_matches(".tmp").rsplit('.').next().unwrap() {
        "pt" | "pth" | "ckpt" | "bin" | "tar" | "zip" | "keras" => samples::torch(&data),
        "safetensors" => samples::safetensors_of(data.as_bytes()),
        "h5" => {
            let mut file = samples::hdf5();
            file[196..].copy_from_slice(tag.as_bytes());
            file
        }
        "json" => format!(r#"{{"id": "{tag}"}}"#).into_bytes(),
        "py" | "yaml" | "txt" => format!("# {tag}\n").into_bytes(),
        _ => [b"\x80\x04", data.as_bytes()].concat(),
    }
}
