//! The report's Markdown.

use std::env;
use std::fs;
use std::path::PathBuf;
use std::thread::available_parallelism;

use integration_tests::{Machine, Run, tools};

use crate::contender::Tool;

/// Prints the hardware and the version of each program.
pub fn print_setup(tools: &[Tool]) {
    let machine = Machine::new();
    let output_of =
        |program: PathBuf, args: &[&str]| machine.command(program).args(args).succeeds().stdout;
    let version_of = |program, argument| {
        let text = output_of(program, &[argument]);
        text.lines().next().unwrap_or_default().to_owned()
    };
    let disk = output_of("df".into(), &["--output=fstype", "."]);

    println!("## Set-up\n");
    let cores = available_parallelism().map_or(0, usize::from);
    println!(
        "- CPU: {}, {cores} cores",
        proc_field("cpuinfo", "model name")
    );
    println!("- Memory: {}", proc_field("meminfo", "MemTotal"));
    println!("- System: {}", version_of("uname".into(), "-srm"));
    println!(
        "- Disk: {}, at {}",
        disk.lines().last().unwrap_or_default(),
        env::temp_dir().display()
    );
    let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
    println!(
        "- Load average at the start: {}",
        load.split(' ').next().unwrap_or_default()
    );
    println!(
        "- Server: {}",
        version_of(tools::program("minio"), "--version")
    );
    for tool in tools {
        let argument = if *tool == Tool::S5cmd {
            "version"
        } else {
            "--version"
        };
        println!(
            "- {}: {}",
            tool.name(),
            version_of(tool.program(), argument)
        );
    }
}

fn proc_field(file: &str, name: &str) -> String {
    let text = fs::read_to_string(format!("/proc/{file}")).unwrap_or_default();
    let value = text
        .lines()
        .find_map(|line| Some(line.strip_prefix(name)?.split_once(':')?.1));
    value.unwrap_or("unknown").trim().to_owned()
}

pub fn print_table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    println!("\n| {} |\n|{}", header.join(" | "), "---|".repeat(N));
    for row in rows {
        println!("| {} |", row.join(" | "));
    }
}

/// A figure that should not exceed a limit.
pub struct Target {
    pub what: String,
    pub measured: f64,
    pub at_most: f64,
}

pub fn print_targets(targets: &[Target]) {
    if targets.is_empty() {
        return;
    }
    let rows = targets.iter().map(
        |Target {
             what,
             measured,
             at_most,
         }| {
            let verdict = if measured <= at_most {
                "met"
            } else {
                "**missed**"
            };
            [
                what.clone(),
                format!("{measured:.2}"),
                at_most.to_string(),
                verdict.to_owned(),
            ]
        },
    );
    print_table(["ckptsync", "Measured", "Target, at most", ""], rows);
}
