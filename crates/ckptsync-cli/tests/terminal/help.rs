use std::path::Path;
use std::process::Command;
use std::{env, fs};

use crate::Machine;

/// The top-level help, followed by the help of each command.
fn all_help(machine: &Machine) -> Vec<(String, String)> {
    let help = |command: &str| {
        machine
            .ckptsync(&format!("{command} --help"))
            .with_status(0)
            .stdout
    };
    let top = help("");
    let listed = top.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = listed.take_while(|line| !line.is_empty());
    let names = names.filter_map(|line| line[2..].split(' ').next());
    let names = names.filter(|name| !["", "help"].contains(name));
    let commands = names.map(|name| (name.to_owned(), help(name)));
    [("ckptsync".to_owned(), top.clone())]
        .into_iter()
        .chain(commands)
        .collect()
}

#[test]
fn every_help_matches_its_snapshot() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/terminal/help");
    let all = all_help(&Machine::new());
    for (command, help) in &all {
        let file = folder.join(format!("{command}.txt"));
        let help: String = help
            .lines()
            .flat_map(|line| [line.trim_end(), "\n"])
            .collect();
        if env::var_os("UPDATE_SNAPSHOTS").is_some() {
            fs::write(&file, &help).unwrap();
        }
        let snapshot = fs::read_to_string(&file).unwrap_or_default();
        assert!(
            help == snapshot,
            "{file:?} differs; if that is meant, set UPDATE_SNAPSHOTS=1:\n{help}"
        );
    }
    assert_eq!(fs::read_dir(folder).unwrap().count(), all.len());
}

#[test]
fn every_help_has_examples_whose_arguments_are_accepted() {
    let machine = Machine::new();
    for (command, help) in all_help(&machine) {
        let (_, examples) = help.split_once("Examples:\n").expect(&command);
        for example in examples
            .lines()
            .filter_map(|line| line.strip_prefix("  ckptsync "))
        {
            let example = example.split(['|', '>']).next().unwrap();
            // Each of these variables makes the command fail after it has parsed its arguments, and
            // before it opens any store.
            let mut command = machine.command("");
            command
                .args(shlex::split(example).unwrap())
                .env("CKPTSYNC_TIMEOUT", "bad")
                .env("CKPTSYNC_CONFIG", "absent");
            machine
                .spawn(&mut command)
                .end()
                .says("cannot use CKPTSYNC_TIMEOUT");
        }
    }
}

#[test]
fn bash_completes_a_flag_and_its_values() {
    let machine = Machine::new();
    let script = machine.ckptsync("completions bash").with_status(0).stdout;
    let complete = |before: &str, word: &str| {
        let ask = format!(
            "COMP_WORDS=(ckptsync save {before} {word}); COMP_CWORD=3\n\
             _ckptsync ckptsync {word} {before}; echo ${{COMPREPLY[@]}}"
        );
        machine.write("ask", format!("{script}\n{ask}"));
        let output = Command::new("bash")
            .arg(machine.path("ask"))
            .output()
            .unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    assert_eq!(complete("-q", "--kee"), "--keep --keep-every\n");
    assert_eq!(complete("--layout", "pa"), "packed\n");
}
